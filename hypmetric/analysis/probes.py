"""The data behind a report's figures: small, plain values taken from a trained head and test features."""

from typing import Any

import torch
from torch import Tensor

from hypmetric.geometry import distance, expmap0, horopca, logmap0
from hypmetric.heads.adaptive import AdaptiveHead


def plain(values: Tensor) -> Any:
    """Nested lists with four decimals."""
    return values.double().round(decimals=4).tolist()


def _factor(name: str, queries: dict[str, Tensor], prototypes: dict[str, Tensor]) -> Tensor:
    """One factor of the pairs (query i, prototype i), ``[N, k, n]``."""
    return torch.stack([side[name] for side in (queries, prototypes) if name in side]).sum(0)


def disk(head: AdaptiveHead, queries: Tensor, prototypes: Tensor) -> dict[str, Any]:
    """Queries ``[Q, n]`` and prototypes ``[P, n]`` in the unit disk, before and after adaptation.

    No one space holds all adapted pairs. So "after" keeps the prototypes where they are, and moves each
    hard query so that its distances to them change as nearly as possible as adaptation changed them.
    """
    c = head.distance.base_curvature
    flat = horopca(expmap0(torch.cat([prototypes, queries]), c), c)
    anchors, before = flat[: len(prototypes)], flat[len(prototypes) :]
    scores = head.compare(queries, prototypes)
    assert scores.fixed is not None
    assert scores.hard is not None
    change = (head.distance(queries, prototypes) - scores.fixed) * c**0.5  # In the units of the unit disk.
    # What a query's distances all gain alike decides nothing, so it is left out.
    wanted = distance(before[:, None], anchors, 1.0) + change - change.mean(1, keepdim=True)
    with torch.enable_grad():
        moved = logmap0(before, 1.0).requires_grad_()
        optimizer = torch.optim.Adam([moved], 0.01)
        for _ in range(200):
            optimizer.zero_grad()
            (distance(expmap0(moved, 1.0)[:, None], anchors, 1.0) - wanted).square().sum().backward()
            optimizer.step()
    return {
        "prototypes": plain(anchors),
        "before": {"points": plain(before), "predicted": scores.fixed.argmin(-1).tolist()},
        "after": {
            "points": plain(torch.where(scores.hard[:, None], expmap0(moved.detach(), 1.0), before)),
            "predicted": scores.logits.argmax(-1).tolist(),
        },
    }


def embedding(points: Tensor) -> Any:
    """t-SNE of ``[N, n]`` → ``[N, 2]``."""
    from sklearn.manifold import TSNE

    tsne = TSNE(perplexity=min(30, (len(points) - 1) / 3), init="random", max_iter=500, random_state=0)
    return plain(torch.from_numpy(tsne.fit_transform(points.numpy())))


def curvature_by_tree_distance(
    curvature: Tensor, labels: Tensor, classes: Tensor, hierarchy: Tensor
) -> list[dict[str, Any]]:
    """Quartiles of ``curvature [Q, P]`` by how many levels apart the query's class and the prototype's are.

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


def low_rank_error(head: AdaptiveHead, queries: Tensor, prototypes: Tensor) -> list[dict[str, float]]:
    """``|M ⊗ x - M' ⊗ x|`` at ``c = 1`` (Theorem 4.2), where ``M'`` keeps the top ranks of ``M - I``.

    The pairs are (``queries [N, n]``, ``prototypes [N, n]``) row by row. Rank 0 is the fixed distance.
    """
    ours, theirs = head.distance.terms(queries, query=True), head.distance.terms(prototypes, query=False)
    (qa, ra), (qb, rb) = (torch.linalg.qr(_factor(name, ours, theirs).mT) for name in "ab")
    left, values, right = torch.linalg.svd(ra @ rb.mT)  # Of A Bᵀ, without forming it.
    x = ours["point"]
    steps = (qa @ left) * (values * (right @ qb.mT @ x[..., None])[..., 0])[:, None]  # [N, n, k], by rank
    start = x if head.distance.residual else torch.zeros_like(x)
    images = expmap0(torch.cat([start[..., None], steps], -1).cumsum(-1).mT, 1.0)
    errors = (images - images[:, -1:]).norm(dim=-1)
    return [
        {"rank": rank, "mean": float(error.mean()), "worst": float(error.max())} for rank, error in enumerate(errors.mT)
    ]
