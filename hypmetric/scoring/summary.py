"""From a test's predictions to accuracies, intervals and paired gains. All figures are in percent."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from hypmetric.heads.batches import NONE
from hypmetric.scoring.hierarchy import Hierarchy
from hypmetric.scoring.intervals import interval
from hypmetric.scoring.noise import RunScore, difference
from hypmetric.scoring.outcomes import Predictions


def as_run(hits: Tensor, seed: int | None = None) -> RunScore:
    """Describe a run by the share that it gets right in each episode or image, ``[units]``."""
    return RunScore(seed, *interval(hits), hits=100 * hits.double().numpy())


def accuracy(hits: Tensor) -> dict[str, float]:
    """Return the ``accuracy`` and its ``ci95``, from the share that is right in each episode or image, ``[units]``."""
    return dict(zip(("accuracy", "ci95"), interval(hits), strict=True))


def paired_gains(hits: Tensor, controls: Mapping[str, Tensor]) -> dict[str, Any]:
    """Return a head's ``gains`` over each control on the same units, and its ``gain`` over the best one.

    The best is the control that did best on these very units, which is the hardest comparison for the head.
    """
    differences = {name: difference([as_run(hits)], [as_run(other)]) for name, other in controls.items()}
    gains = {name: {"points": found.points, "ci95": found.ci95} for name, found in differences.items()}
    best = max(controls, key=lambda name: float(controls[name].mean()))
    return {"gain": {"over": best, **gains[best]}, "gains": gains}


def summarize(
    test: Predictions, by_class: Predictions | None = None, hierarchy: Hierarchy | None = None
) -> dict[str, Any]:
    """Return the figures of ``results.json``. The first head is the trained one, and the others are its controls.

    A transductive head has an advantage of its own, so gains are over the controls of the head's kind. Where there
    is a tree, ``by_class`` has the same predictions in the ``hierarchy``'s class numbers.
    """
    hits = test.hits()
    head, *controls = hits
    alike = [name for name in controls if (name in test.transductive) == (head in test.transductive)]
    summary: dict[str, Any] = {
        "head": head,
        "heads": {name: accuracy(shares) for name, shares in hits.items()},
        **paired_gains(hits[head], {name: hits[name] for name in alike or controls}),
        "transductive": list(test.transductive),
        "hard_ratio": None,
    }
    if test.hard is not None:
        summary["hard_ratio"] = float(test.hard[test.known].double().mean())
    if test.fixed is not None and test.hard is not None:
        hard, known = test.hard.bool(), test.known
        right = {"fixed": test.fixed == test.labels, "adapted": test.by_head[head] == test.labels}
        summary["mining"] = {
            group: {kind: 100 * float(hit[mask].double().mean()) if mask.any() else None for kind, hit in right.items()}
            for group, mask in (("easy", known & ~hard), ("hard", known & hard), ("all", known))
        }
        found = difference([as_run(hits[head])], [as_run(right["fixed"].double().sum(1) / known.sum(1))])
        summary["adaptation"] = {"points": found.points, "ci95": found.ci95}
    if by_class is not None and hierarchy is not None and hierarchy.is_nested:
        summary["levels"] = by_level(by_class, hierarchy)
        for name, answers in by_class.by_head.items():
            summary["heads"][name]["severity"] = hierarchy.severity(by_class.labels[test.known], answers[test.known])
    return summary


def by_level(test: Predictions, hierarchy: Hierarchy) -> list[dict[str, Any]]:
    """Return each head's accuracy at each level of the class tree. The predictions are the data set's class numbers."""
    levels = []
    for nodes in hierarchy.levels:
        labels = nodes[test.labels].masked_fill(~test.known, NONE)
        coarse = Predictions(labels, {name: nodes[answers] for name, answers in test.by_head.items()})
        heads = {name: accuracy(hits) for name, hits in coarse.hits().items()}
        levels.append({"groups": len(labels[test.known].unique()), "heads": heads})
    return levels
