"""Which classes a head gets wrong, and what it takes them for. All tensors have one entry for each test query."""

from typing import Any

import torch
from torch import Tensor

CONFUSIONS, IMAGES = 10, 12


def by_class(truth: Tensor, predicted: Tensor, control: Tensor, names: list[str]) -> list[dict[str, Any]]:
    """Return each tested class's accuracy in percent under the head and a control, the lowest first."""
    counts = truth.bincount()
    ours, theirs = (100 * truth.bincount((answers == truth).double()) / counts for answers in (predicted, control))
    rows = [
        {
            "name": names[number],
            "queries": int(counts[number]),
            "head": float(ours[number]),
            "control": float(theirs[number]),
        }
        for number in counts.nonzero()[:, 0]
    ]
    return sorted(rows, key=lambda row: row["head"])


def frequent_pairs(
    truth: Tensor, predicted: Tensor, classes: int, most: int | None = None
) -> list[tuple[int, int, int]]:
    """Return the most frequent mistakes, each as the true class, the class it was taken for, and a count."""
    pairs, counts = (truth * classes + predicted)[truth != predicted].unique(return_counts=True)
    order = counts.argsort(descending=True, stable=True)[:most]
    return [(*divmod(int(pairs[at]), classes), int(counts[at])) for at in order]


def confusions(truth: Tensor, predicted: Tensor, names: list[str]) -> list[dict[str, Any]]:
    """Return the most frequent mistakes by name, each with its share of the true class's queries."""
    sizes = truth.bincount()
    return [
        {"truth": names[true], "predicted": names[taken], "queries": count, "share": 100 * count / int(sizes[true])}
        for true, taken, count in frequent_pairs(truth, predicted, len(names), CONFUSIONS)
    ]


def wrong_images(truth: Tensor, predicted: Tensor, rows: Tensor, names: list[str]) -> list[dict[str, Any]]:
    """Choose images of the most frequent mistakes, one of each in turn. ``rows`` says which image each query was."""
    cases = []
    for true, taken, _ in frequent_pairs(truth, predicted, len(names), IMAGES):
        images, times = torch.unique(rows[(truth == true) & (predicted == taken)], return_counts=True)
        for turn, row in enumerate(images[times.argsort(descending=True, stable=True)][:IMAGES].tolist()):
            cases.append((turn, {"row": row, "truth": names[true], "predicted": names[taken]}))
    return [case for _, case in sorted(cases, key=lambda pair: pair[0])[:IMAGES]]
