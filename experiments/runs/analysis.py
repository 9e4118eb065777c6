"""Taking from a tested head what its report will draw, so that the report needs neither data nor weights."""

import base64
import io
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hypmetric.datamodules.cutting import by_class
from hypmetric.datamodules.modules import Data
from hypmetric.files.storage import digest
from hypmetric.geometry import relative_delta
from hypmetric.geometry.hyperbolicity import relative_delta_in
from hypmetric.geometry.spaces import Space
from hypmetric.heads.base import Head
from hypmetric.runtime.loading import Indices
from hypmetric.scoring import mistakes, probes
from hypmetric.scoring.memory import TensorMemory
from hypmetric.selection.table import HEADS
from hypmetric.tasks.head_task import HeadTask

SAMPLE = 1000  # Test images behind the figures.
MOST_CLASSES = 100
FEWEST = 8  # Fewer points show no structure.


@torch.no_grad()
def head_memory(task: HeadTask, data: Data) -> float:
    """Return the megabytes of the head's weights and of its work on one episode, or on 256 images."""
    s, head = data.settings, task.head
    count = s.ways * (s.shots + s.queries) if data.episodic else 256
    rows = np.resize(np.random.default_rng(0).permutation(data.splits.rows["test"]), count)
    points = head.preparation(task.features(rows).to(task.device))
    with TensorMemory() as memory:
        if data.episodic:
            index = torch.arange(count, device=task.device).view(1, s.ways, -1)
            head.episodes(points, index[..., : s.shots], index[..., s.shots :].flatten(1))
        else:
            head.classify(points)
    return float(memory.peak + sum(parameter.nbytes for parameter in head.parameters())) / 2**20


def _sample(task: HeadTask, data: Data) -> tuple[probes.Sample, Indices, Tensor]:
    """Draw the sample. Also return its queries' rows in the corpus and their features as encoded."""
    random, test = np.random.default_rng(0), data.splits.rows["test"]
    groups = [random.permutation(test[members]) for members in by_class(data.splits.labels("test"))]
    groups = [groups[index] for index in random.permutation(len(groups))[:MOST_CLASSES]]
    shots, support = data.settings.shots if data.episodic else 0, None
    rows = np.concatenate([rows[shots : shots + SAMPLE // len(groups)] for rows in groups])
    if data.episodic:
        examples = task.features(np.concatenate([rows[:shots] for rows in groups]))
        support = task.head.preparation(examples).unflatten(0, (-1, shots))
    features, labels = task.features(rows), torch.from_numpy(data.corpus.labels)
    sample = probes.Sample(
        points=task.head.preparation(features),
        labels=labels[rows],
        classes=labels[[int(rows[0]) for rows in groups]],
        support=support,
        ways=data.settings.ways if data.episodic else len(groups),
        names=data.corpus.classes,
        hierarchy=data.splits.hierarchy().levels,
    )
    return sample, rows, features


def _thumbnail(data: Data, row: int) -> str | None:
    if data.corpus.holds_features:
        return None
    image, file = data.corpus.image(row, 128), io.BytesIO()
    image.thumbnail((128, 128))
    image.save(file, "PNG", icc_profile=None)
    return base64.b64encode(file.getvalue()).decode()


def _mistakes(task: HeadTask, data: Data, control: str) -> dict[str, Any]:
    queries, test = data.by_class(task.tested)
    columns = queries, test.labels, test.by_head[task.settings.head], test.by_head[control]
    rows, truth, predicted, rival = (column[test.known] for column in columns)
    names = data.corpus.classes
    wrong = [] if data.holds_features() else mistakes.wrong_images(truth, predicted, rows, names)
    return {
        "classes": mistakes.by_class(truth, predicted, rival, names),
        "confusions": mistakes.confusions(truth, predicted, names),
        "wrong": [case | _shown(data, case["row"]) for case in wrong],
    }


def _shown(data: Data, row: int) -> dict[str, str | None]:
    return {"name": data.corpus.name(row).removeprefix(f"{data.corpus.root}/"), "image": _thumbnail(data, row)}


def _node_names(data: Data, hierarchy: Tensor) -> list[dict[int, str]]:
    """Return the name of each node at each level. One that has only a number is called by its first classes."""
    corpus, levels = data.corpus, []
    for nodes in hierarchy.tolist():
        members: dict[int, list[str]] = {}
        for node, name in zip(nodes, corpus.classes, strict=True):
            members.setdefault(node, []).append(name)
        levels.append({node: _shared_name(names, corpus.found.ancestors) for node, names in members.items()})
    return levels


def _shared_name(classes: list[str], above: dict[str, tuple[str, ...]]) -> str:
    paths = zip(*(above.get(name, ()) for name in classes), strict=False)
    shared = [level[0] for level in paths if len(set(level)) == 1 and not level[0].isdigit()]
    return shared[-1] if shared and len(classes) > 1 else ", ".join(classes[:4])


def paired_record(task: HeadTask, data: Data, best_control: str) -> dict[str, Any]:
    """Return the head's and a control's accuracy on each episode or image, and a hash of what those are.

    With these, a report pairs the run with others.
    """
    queries, hits = data.by_class(task.tested)[0], task.tested.hits()
    drawn = [data.test_seed, data.settings.shots] if data.episodic else []
    units = digest(data.corpus.fingerprint_of(queries.flatten().numpy()[:SAMPLE]), len(queries), drawn)
    heads = {"hits": task.settings.head, "control_hits": best_control}
    return {"units": units} | {key: [round(share, 5) for share in hits[name].tolist()] for key, name in heads.items()}


def _of_the_space(head: Head, sample: probes.Sample, features: Tensor, data: Data) -> dict[str, Any]:
    """Return what describes the head's own space: its δ-hyperbolicity, its t-SNE and its disk."""
    space, points = head.embedding_space, probes.embeddings(head, sample.points)
    if not space.holds(points):
        outside = f"The head's embeddings lie outside the ball of curvature {space.curvature:g}, so they are not drawn."
        return {"notes": [f"{outside} If they are tangent vectors, declare Space(c, tangent=True)."]}
    found: dict[str, Any] = {}
    node_names = _node_names(data, sample.hierarchy)
    if len(points) >= FEWEST:
        deltas = {"encoded": relative_delta(features), "prepared": relative_delta(sample.points)}
        if head.has_own_space or space.is_hyperbolic:
            deltas["embedded"] = relative_delta_in(space, points)
        found["delta"] = {"sample": min(500, len(points)), **{name: probes.plain(one) for name, one in deltas.items()}}
    if len(points) >= FEWEST and points.shape[1] > 1:
        found["tsne"] = {
            "points": probes.tsne(points, space if head.has_own_space else Space()),
            "levels": sample.hierarchy[:, sample.labels].tolist(),
            "names": node_names,
            "embedded": head.has_own_space,
        }
    if points.shape[1] <= 2:
        found["whole_space"] = probes.whole_space(head, sample, points, node_names)
    return found


@torch.no_grad()
def collect_analysis(task: HeadTask, data: Data, best_control: str) -> dict[str, Any]:
    """Return the contents of ``analysis.json``."""
    head, method = task.cpu().head.eval(), HEADS.get(task.settings.head)
    sample, rows, features = _sample(task, data)
    analysis = {"format": 1, **_mistakes(task, data, best_control), **_of_the_space(head, sample, features, data)}
    if method is None:
        analysis["tree"] = probes.reported_curvatures(head, sample)
    elif method.figures is not None:
        analysis |= method.figures(head, sample)
    has_no_picture = not analysis.keys() & {"disk", "whole_space", "notes"}
    if has_no_picture and len(sample.classes) > 1 and not head.needs_images:
        analysis["disk"] = probes.flattened_space(head, sample, probes.embeddings(head, sample.points))
    for case in analysis.get("hard_cases", ()):
        case.update(_shown(data, int(rows[case.pop("query")])))
    return analysis
