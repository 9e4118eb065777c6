"""What an evaluation measures of each head beside its accuracy."""

from collections.abc import Sequence
from statistics import fmean, harmonic_mean
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from hypmetric.datamodules.episodic import EpisodicData
from hypmetric.datamodules.modules import Data
from hypmetric.datamodules.settings import ANY_SHOT
from hypmetric.heads.batches import NONE
from hypmetric.scoring.class_noise import class_effects
from hypmetric.scoring.hierarchy import Hierarchy
from hypmetric.scoring.open_set import Detection, detection
from hypmetric.scoring.outcomes import Predictions
from hypmetric.scoring.summary import by_level

# The least value of each bin. The last has no upper end.
BINS = {"ways": (2, 5, 7, 10, 15, 20, 30, 40), "shots": (1, 2, 3, 5, 10, 20, 50, 100)}


class Bin(NamedTuple):
    """The queries whose episode's ways, or whose class's shots, lie from ``low`` to ``high``."""

    against: str
    low: int
    high: int
    queries: int


class Growth(NamedTuple):
    """A head's accuracies after a session, in percent. Each has the name of its column."""

    base: float
    new: float | None  # The base session has no new classes.
    harmonic: float | None
    average: float

    @classmethod
    def of(cls, is_right: Tensor, is_base: Tensor, earlier: Sequence[float]) -> "Growth":
        """Take them from two masks of the queries, ``[Q]``, and from the ``earlier`` sessions' accuracies."""
        hits = 100 * is_right.double()
        base, new = float(hits[is_base].mean()), None if is_base.all() else float(hits[~is_base].mean())
        harmonic = None if new is None else harmonic_mean([base, new])
        return cls(base, new, harmonic, fmean([*earlier, float(hits.mean())]))


class Figures(NamedTuple):
    """Those of one head in one setting."""

    class_effects: Tensor  # [C], for the interval over the classes
    severity: float | None  # Where there is a class tree, the mean height of its mistakes,
    levels: tuple[float, ...]  # and its accuracy at each level above the classes, the coarsest first.
    detection: Detection | None  # In open-set episodes.
    curves: dict[Bin, float]  # Under `any_shot`, its accuracy in each bin.
    growth: Growth | None = None  # Under `incremental`.


def _bins(data: EpisodicData, test: Predictions) -> dict[Bin, Tensor]:
    """Return which queries ``[E, Q]`` lie in each bin of ways and of shots that has any."""
    support = data.dealer("test").deal(np.arange(len(test.labels)))[0]
    shots = torch.from_numpy((support != NONE).sum(-1))  # [E, P]
    of_queries = {
        "ways": (shots > 0).sum(1, keepdim=True).expand_as(test.labels),
        "shots": shots.gather(1, test.labels * test.known),
    }
    bins = {}
    for against, values in of_queries.items():
        numbers = torch.bucketize(values.contiguous(), torch.tensor(BINS[against]), right=True)
        for number in numbers[test.known].unique():
            inside = test.known & (numbers == number)
            bins[Bin(against, int(values[inside].min()), int(values[inside].max()), int(inside.sum()))] = inside
    return bins


def figures_of(data: Data, test: Predictions, hierarchy: Hierarchy) -> dict[str, Figures]:
    """Return the figures of each head of a test on this data."""
    by_class, known = data.by_class(test)[1], test.known
    levels = by_level(by_class, hierarchy)[:-1] if hierarchy.is_nested else []
    bins = _bins(data, test) if isinstance(data, EpisodicData) and data.settings.protocol == ANY_SHOT else {}
    found = {}
    for name, answers in by_class.by_head.items():
        is_right = (answers == by_class.labels).double()
        found[name] = Figures(
            class_effects(by_class.labels, answers),
            hierarchy.severity(by_class.labels[known], answers[known]),
            tuple(level["heads"][name]["accuracy"] for level in levels),
            detection(test.unknown[name], ~known) if test.unknown else None,
            {one: 100 * float(is_right[inside].mean()) for one, inside in bins.items()},
        )
    return found
