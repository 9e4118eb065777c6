"""The data behind a report's figures: small, plain values taken from a trained head and test features."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from hypmetric.geometry import expmap0, horopca
from hypmetric.geometry.numerics import with_norms_of
from hypmetric.geometry.spaces import Space
from hypmetric.heads.base import Head
from hypmetric.heads.scores import Scores

DISK_CLASSES, DISK_QUERIES = 5, 15
MOST_COLOURS = 20


class Sample(NamedTuple):
    """A seeded sample of the test split: ``Q`` queries of ``P`` classes."""

    points: Tensor  # [Q, n], as prepared
    labels: Tensor  # [Q], class numbers
    classes: Tensor  # [P], class numbers
    support: Tensor | None  # [P, S, n], as prepared. In classification the stored classes serve.
    ways: int  # How many classes a query chooses among.
    names: list[str]  # By class number
    hierarchy: Tensor  # [levels, all classes], each one's node


def plain(values: Tensor) -> Any:
    """Return a tensor as nested lists of numbers with four decimals."""
    return values.double().round(decimals=4).tolist()


def tsne(points: Tensor, space: Space) -> Any:
    """Return the t-SNE of points ``[N, d]`` under the distance of their space, as ``N`` pairs of coordinates."""
    from sklearn.manifold import TSNE

    method = TSNE(
        perplexity=min(30, (len(points) - 1) / 3), metric="precomputed", init="random", max_iter=500, random_state=0
    )
    return plain(torch.from_numpy(method.fit_transform(space.distances(points, points).numpy())))


def curvature_by_tree_distance(
    curvature: Tensor, labels: Tensor, classes: Tensor, hierarchy: Tensor
) -> list[dict[str, Any]]:
    """Return the quantiles of ``curvature [Q, P]``, by how many levels apart each pair's two classes are.

    ``labels [Q]`` and ``classes [P]`` are class numbers, and ``hierarchy`` is ``[levels, classes]``.
    """
    apart = (hierarchy[:, labels, None] != hierarchy[:, None, classes]).sum(0)
    quantiles = torch.tensor([0.05, 0.25, 0.5, 0.75, 0.95])
    groups = {int(steps): curvature[(apart == steps) & curvature.isfinite()] for steps in apart.unique()}
    return [
        {"steps": steps, "pairs": len(values), "quantiles": plain(values.quantile(quantiles))}
        for steps, values in groups.items()
        if len(values)
    ]


def embeddings(head: Head, points: Tensor) -> Tensor:
    """Return prepared features ``[N, n]`` as points ``[N, d]`` of the head's ``embedding_space``."""
    return head.in_learned_space(head.to_own_space(points)).flatten(1)


def _centres(space: Space, sample: Sample, queries: Tensor) -> Tensor:
    """Return the midpoint of each class's embedded ``queries``, ``[P, d]``."""
    return torch.stack([space.midpoint(queries[sample.labels == number]) for number in sample.classes])


def _class_points(head: Head, sample: Sample, queries: Tensor) -> Tensor:
    """Return one point ``[P, d]`` for each class: its prototype, or else the midpoint of its embedded ``queries``."""
    space = head.embedding_space
    if sample.support is not None:
        return torch.stack([space.midpoint(embeddings(head, examples)) for examples in sample.support])
    stored = head.stored_prototypes(queries.shape[1])
    if stored is not None:
        return head.in_learned_space(stored[sample.classes].mean(1))
    return _centres(space, sample, queries)


def few_classes(sample: Sample) -> tuple[Tensor, dict[str, Any]]:
    """Choose some queries of the first few classes. Return their rows, and their ``labels`` among the ``classes``."""
    shown = sample.classes[:DISK_CLASSES]
    members = [(sample.labels == number).nonzero()[:DISK_QUERIES, 0] for number in shown]
    labels = [index for index, rows in enumerate(members) for _ in rows]
    return torch.cat(members), {"classes": [sample.names[number] for number in shown], "labels": labels}


def _scores(head: Head, sample: Sample, rows: Tensor) -> tuple[Scores, Tensor]:
    """Return the head's scores for some queries, and the classes that it chose among: in episodes, the first few."""
    if sample.support is None:
        return head.classify(sample.points[rows]), torch.arange(len(sample.names))
    support, queries = head.to_own_space(sample.support[: sample.ways]), head.to_own_space(sample.points[rows])
    scores = head.scores(queries[None], head.summarize(support[None]))
    return Scores(*(field if field is None else field[0] for field in scores)), sample.classes[: sample.ways]  # type: ignore[arg-type]


def in_two_dimensions(space: Space, prototypes: Tensor, queries: Tensor) -> tuple[Tensor, Tensor]:
    """Flatten a few prototypes ``[P, d]`` and queries ``[Q, d]``, by HoroPCA in a ball and else by PCA.

    In a wide space most of a query's length is at right angles to all these prototypes, and decides nothing among them.
    It would fill the picture, so each query is first turned into their span.
    """
    prototypes, queries = space.as_vectors(prototypes), space.as_vectors(queries)
    span = torch.linalg.qr(prototypes.mT).Q
    points = torch.cat([prototypes @ span, with_norms_of(queries, queries @ span)])
    if space.is_hyperbolic:
        # Further steps would send two classes to the boundary, and heap the others up in one place.
        flat = horopca(expmap0(points, space.curvature), space.curvature, steps=0)
    else:
        centred = points - points.mean(0)
        flat = centred @ torch.linalg.svd(centred, full_matrices=False).Vh[:2].mT
    return flat[: len(prototypes)], flat[len(prototypes) :]


def flattened_space(head: Head, sample: Sample, queries: Tensor) -> dict[str, Any]:
    """Return a few classes of the embedded ``queries`` in two dimensions, with the head's answers."""
    space, (rows, legend) = head.embedding_space, few_classes(sample._replace(classes=sample.classes[: sample.ways]))
    count = len(legend["classes"])
    anchors, flat = in_two_dimensions(space, _class_points(head, sample, queries)[:count], queries[rows])
    scores, among = _scores(head, sample, rows)
    columns = (sample.classes[:count, None] == among).int().argmax(1)
    answers = {"points": plain(flat), "predicted": scores.logits[:, columns].argmax(-1).tolist()}
    return legend | {"euclidean": not space.is_hyperbolic, "prototypes": plain(anchors), "before": answers}


def whole_space(head: Head, sample: Sample, queries: Tensor, node_names: list[dict[int, str]]) -> dict[str, Any]:
    """Return a space of one or two dimensions as it is, with each point's node at a level that has few enough."""
    space, nodes = head.embedding_space, sample.hierarchy
    fitting = [level for level, some in enumerate(nodes) if len(some[sample.classes].unique()) <= MOST_COLOURS]
    above = [level for level in fitting if level < len(nodes) - 1 and len(nodes[level, sample.classes].unique()) > 1]
    level = max(above or fitting, default=0)  # Siblings share a colour, so that the picture shows the tree.
    centres = _class_points(head, sample, queries) if sample.support is None else _centres(space, sample, queries)

    def drawn(points: Tensor) -> Any:
        points = space.in_ball(points) * space.curvature**0.5 if space.is_hyperbolic else points
        return plain(pad(points, (0, 2 - points.shape[1])))

    return {
        "curvature": float(space.curvature),
        "points": drawn(queries),
        "nodes": nodes[level, sample.labels].tolist(),
        "prototypes": drawn(centres),
        "prototype_nodes": nodes[level, sample.classes].tolist(),
        "names": node_names[level],
    }


def reported_curvatures(head: Head, sample: Sample) -> list[dict[str, Any]]:
    """Return ``curvature_by_tree_distance`` for the curvatures in a head's own ``Scores``, if it gives any."""
    rows = torch.isin(sample.labels, sample.classes[: sample.ways]).nonzero()[:, 0]
    scores, among = _scores(head, sample, rows)
    if scores.curvature is None:
        return []
    return curvature_by_tree_distance(scores.curvature.float(), sample.labels[rows], among, sample.hierarchy)
