"""Taking from a tested head what its report will draw, so that the report needs neither data nor weights."""

import base64
import io
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from hypmetric.analysis import probes
from hypmetric.analysis.memory import TensorMemory
from hypmetric.datamodules.modules import Data
from hypmetric.datamodules.splitting import by_class
from hypmetric.geometry import relative_delta
from hypmetric.heads.adaptive import AdaptiveHead
from hypmetric.tasks.head_task import HeadTask

SAMPLE = 1000  # Test images behind the figures.
MOST_CLASSES = 100
DISK_CLASSES, DISK_QUERIES = 5, 15
CASES = 3  # Of each outcome.


class Panel(NamedTuple):
    """A seeded sample of the test split."""

    classes: Tensor  # [P], class numbers
    prototypes: Tensor  # [P, K, n]
    rows: Tensor  # [Q], in the corpus
    labels: Tensor  # [Q], class numbers
    features: Tensor  # [Q, n], as encoded
    points: Tensor  # [Q, n], as prepared


@torch.no_grad()
def head_memory(task: HeadTask[Any], data: Data) -> float:
    """Megabytes of the head's weights and of its work on one episode, or on 256 images."""
    s, head = data.settings, task.head
    count = s.ways * (s.shots + s.queries) if data.episodic else 256
    rows = np.resize(np.random.default_rng(0).permutation(data.splits.rows["test"]), count)
    points = head.preparation(data.features(rows).to(task.device))
    with TensorMemory() as memory:
        if data.episodic:
            index = torch.arange(count, device=task.device).view(1, s.ways, -1)
            head.episodes(points, index[..., : s.shots], index[..., s.shots :].flatten(1))
        else:
            head.classify(points)
    return float(memory.peak + sum(parameter.nbytes for parameter in head.parameters())) / 2**20


def _panel(task: HeadTask[Any], data: Data) -> Panel:
    random, test = np.random.default_rng(0), data.splits.rows["test"]
    groups = [random.permutation(test[members]) for members in by_class(data.splits.labels("test"))]
    groups = [groups[index] for index in random.permutation(len(groups))[:MOST_CLASSES]]
    classes = torch.from_numpy(data.corpus.labels[[rows[0] for rows in groups]])
    shots = data.settings.shots if data.episodic else 0
    rows = np.concatenate([rows[shots : shots + SAMPLE // len(groups)] for rows in groups])
    features, prototypes = data.features(rows), torch.empty(0)
    if data.episodic:
        support = task.head.preparation(data.features(np.concatenate([rows[:shots] for rows in groups])))
        prototypes = task.head.summarize(support.unflatten(0, (-1, shots)))[:, None]
    elif isinstance(task.head, AdaptiveHead):
        prototypes = task.head.prototypes[classes]
    labels = torch.from_numpy(data.corpus.labels[rows])
    return Panel(classes, prototypes, torch.from_numpy(rows), labels, features, task.head.preparation(features))


def _thumbnail(data: Data, row: int) -> str | None:
    if data.corpus.holds_features:
        return None
    image, file = data.corpus.image(row, 128), io.BytesIO()
    image.thumbnail((128, 128))
    image.save(file, "PNG", icc_profile=None)
    return base64.b64encode(file.getvalue()).decode()


def _hard_cases(head: AdaptiveHead, data: Data, panel: Panel) -> list[dict[str, Any]]:
    """The first few hard queries that adaptation corrects, and the first few that it spoils."""
    ways = data.settings.ways if data.episodic else len(panel.classes)
    cases: dict[str, list[dict[str, Any]]] = {"corrected": [], "spoiled": []}
    for classes, prototypes in zip(panel.classes.split(ways), panel.prototypes.split(ways), strict=True):
        if len(classes) < ways:
            break
        chosen = torch.isin(panel.labels, classes).nonzero()[:, 0]
        scores = head.compare_groups(panel.points[chosen], prototypes)
        assert scores.fixed is not None
        fixed, adapted = head.logits(scores.fixed, hard=False).softmax(-1), scores.logits.softmax(-1)
        before, after = (classes[p.argmax(-1)] == panel.labels[chosen] for p in (fixed, adapted))
        for outcome, mask in (("corrected", after & ~before), ("spoiled", before & ~after)):
            picks = mask.nonzero()[:, 0]
            for pick in picks[:: max(len(picks) // CASES, 1)][: CASES - len(cases[outcome])]:
                shown, row = (
                    torch.maximum(fixed[pick], adapted[pick]).argsort(descending=True)[:5],
                    int(panel.rows[chosen[pick]]),
                )
                case = {
                    "outcome": outcome,
                    "name": data.corpus.name(row).removeprefix(f"{data.corpus.root}/"),
                    "image": _thumbnail(data, row),
                    "truth": data.corpus.classes[data.corpus.labels[row]],
                    "classes": [data.corpus.classes[number] for number in classes[shown]],
                    "fixed": probes.plain(fixed[pick, shown]),
                    "adapted": probes.plain(adapted[pick, shown]),
                }
                cases[outcome].append(case)
    return cases["corrected"] + cases["spoiled"]


@torch.no_grad()
def collect_analysis(task: HeadTask[Any], data: Data) -> dict[str, Any]:
    """The contents of ``analysis.json``."""
    head, panel = task.cpu().head.eval(), _panel(task, data)
    hierarchy = torch.from_numpy(data.splits.hierarchy())
    analysis: dict[str, Any] = {"format": 1}
    if len(panel.points) >= 8:
        deltas = {
            name: probes.plain(relative_delta(x))
            for name, x in (("encoded", panel.features), ("prepared", panel.points))
        }
        analysis["delta"] = {"sample": min(500, len(panel.points)), **deltas}
        if task.dim > 1:
            analysis["tsne"] = {"points": probes.embedding(panel.points), "levels": hierarchy[:, panel.labels].tolist()}
    if not isinstance(head, AdaptiveHead):
        return analysis
    analysis["hard_cases"] = _hard_cases(head, data, panel)
    centres = panel.prototypes.mean(1)  # The figures below show one point for each class.
    if head.distance.hyperbolic:
        shown = panel.classes[:DISK_CLASSES]
        members = [(panel.labels == number).nonzero()[:DISK_QUERIES, 0] for number in shown]
        if len(shown) > 1:
            analysis["disk"] = {
                "classes": [data.corpus.classes[number] for number in shown],
                "labels": [index for index, rows in enumerate(members) for _ in rows],
                **probes.disk(head, panel.points[torch.cat(members)], centres[:DISK_CLASSES]),
            }
        if task.settings.curvature == "adaptive" and head.distance.curver is not None:
            terms = head.distance.terms(centres, query=False)
            curvature = torch.cat(
                [head.distance.between(head.distance.terms(x, True), terms)[1] for x in panel.points.split(64)]
            )
            analysis["tree"] = probes.curvature_by_tree_distance(curvature, panel.labels, panel.classes, hierarchy)
    if head.distance.projector is not None:
        queries = panel.points[:: max(len(panel.points) // 64, 1)]
        partners = centres[(torch.arange(len(queries)) * 7) % len(centres)]
        analysis["low_rank"] = probes.low_rank_error(head, queries, partners)
    return analysis
