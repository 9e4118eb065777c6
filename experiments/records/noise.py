"""Whether two settings on one test differ by more than noise, which comes from the test's sample and from the seeds."""

import math
from collections import defaultdict
from statistics import fmean, variance
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from hypmetric.experiments.records.reading import Setting
from hypmetric.experiments.records.results import is_beyond_noise


class Difference(NamedTuple):
    """One setting's test accuracy minus another's in points, and the half-width of its 95% interval."""

    points: float
    ci95: float
    paired: bool

    @property
    def is_clear(self) -> bool:
        """Whether it is beyond noise."""
        return is_beyond_noise(self.points, self.ci95)


def _hits_by_test(setting: Setting) -> dict[str, NDArray[np.float64]]:
    """Return the mean accuracy on each episode or image, for each draw of the test. Older runs did not record it."""
    hits = defaultdict(list)
    for run in setting.runs:
        if "hits" not in run.analysis:
            return {}
        hits[run.analysis["units"]].append(run.analysis["hits"])
    return {units: 100 * np.mean(some, 0) for units, some in hits.items()}


def _from_seeds(one: list[float], other: list[float]) -> float:
    """Return the half-width of Welch's interval for the difference of two means, or 0 if either has one value."""
    if min(len(one), len(other)) < 2:
        return 0.0
    parts = [(variance(values) / len(values), len(values) - 1) for values in (one, other)]
    if not (total := sum(part for part, _ in parts)):
        return 0.0
    return float(stdtrit(total**2 / sum(part**2 / freedom for part, freedom in parts), 0.975)) * math.sqrt(total)


def difference(setting: Setting, reference: Setting) -> Difference:
    """Compare two settings of one test. They are paired if their runs met the very same episodes or images."""
    ours, theirs = _hits_by_test(setting), _hits_by_test(reference)
    shared = ours.keys() if ours.keys() == theirs.keys() else ()
    gaps = np.concatenate([np.zeros(0), *(ours[units] - theirs[units] for units in shared)])
    if paired := len(gaps) > 1:
        from_test = 1.96 * float(gaps.std(ddof=1)) / math.sqrt(len(gaps))
    else:
        from_test = math.hypot(*(fmean(one.values("head.ci95")) for one in (setting, reference)))
    accuracies = [one.values("head.accuracy") for one in (setting, reference)]
    return Difference(
        fmean(accuracies[0]) - fmean(accuracies[1]), math.hypot(from_test, _from_seeds(*accuracies)), paired
    )
