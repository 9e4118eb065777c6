"""The one rule for whether two methods differ by more than noise, which comes from the test's sample and from training.

Each side is one run or several seeds. All figures are in percent.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean, variance
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Z = 1.96  # Standard errors in the half-width of a 95% interval.
ONE_RUN = "With one run a side, the interval leaves out the noise of training."

Hits = NDArray[np.float64]  # The accuracy on each of a test's episodes or images.


class RunScore(NamedTuple):
    """How one run did on its test.

    Attributes:
        seed: The seed of its training, or ``None`` for a method that has no training.
        accuracy: Its accuracy.
        ci95: The half-width of that figure's 95% interval.
        test: What is equal for runs that met the very same episodes or images.
        hits: Its accuracy on each of those. Runs of formats 1 and 2 did not record it.
    """

    seed: int | None
    accuracy: float
    ci95: float
    test: str = ""
    hits: Hits | None = None


class Difference(NamedTuple):
    """One side's accuracy minus the other's.

    Attributes:
        points: The difference.
        ci95: The half-width of its 95% interval.
        paired: Whether both sides met the same episodes or images.
        counts_training: Whether there were seeds enough to count the noise of training.
        on_every_seed: Whether several seeds each show it, beyond their test's noise.
    """

    points: float
    ci95: float
    paired: bool
    counts_training: bool
    on_every_seed: bool

    @property
    def is_clear(self) -> bool:
        """Whether it is beyond noise."""
        return is_beyond_noise(self.points, self.ci95)


class _Spread(NamedTuple):
    """What the scatter of some runs' accuracies adds to the variance of a difference."""

    variance: float
    freedom: int
    from_test: float  # The part of it that the test's noise holds too.


def is_beyond_noise(points: float, ci95: float) -> bool:
    """Return whether a difference lies outside its 95% interval. What rounding leaves of a tie does not."""
    return round(abs(points), 6) > ci95


def _variance_of_mean(values: Hits) -> float:
    return float(values.var(ddof=1)) / len(values) if len(values) > 1 else 100.0**2  # One says nothing of the spread.


def _mean_by_test(runs: Sequence[RunScore]) -> dict[str, Hits]:
    """Return the runs' mean hits on each test that they met, or nothing if any has not recorded them."""
    hits = defaultdict(list)
    for run in runs:
        if run.hits is None:
            return {}
        hits[run.test].append(run.hits)
    return {test: np.mean(some, 0) for test, some in hits.items()}


def _test_variance(ours: Sequence[RunScore], theirs: Sequence[RunScore]) -> tuple[float, bool]:
    """Return the variance that the choice of episodes or images gives the difference, and whether it is paired."""
    one, other = _mean_by_test(ours), _mean_by_test(theirs)
    if one and one.keys() == other.keys():
        return _variance_of_mean(np.concatenate([one[test] - other[test] for test in one])), True
    return sum((fmean(run.ci95 for run in side) / Z) ** 2 for side in (ours, theirs)), False


def _by_seed(ours: Sequence[RunScore], theirs: Sequence[RunScore]) -> list[RunScore]:
    """Return each seed's difference, if both sides have the same seeds. A method with no training pairs with any."""
    if len(theirs) == 1 and theirs[0].seed is None:
        pairs = [(run, theirs[0]) for run in ours]
    elif len(ours) == 1 and ours[0].seed is None:
        pairs = [(ours[0], run) for run in theirs]
    else:
        partners = {run.seed: run for run in theirs}
        are_shared = len(ours) == len(theirs) == len(partners) and {run.seed for run in ours} == partners.keys()
        pairs = [(run, partners[run.seed]) for run in ours] if are_shared else []
    return [_minus(one, other) for one, other in pairs]


def _minus(one: RunScore, other: RunScore) -> RunScore:
    if one.hits is not None and other.hits is not None and one.test == other.test:
        gaps = one.hits - other.hits
        return RunScore(one.seed, one.accuracy - other.accuracy, Z * math.sqrt(_variance_of_mean(gaps)), one.test, gaps)
    return RunScore(one.seed, one.accuracy - other.accuracy, math.hypot(one.ci95, other.ci95))


def _spread(runs: Sequence[RunScore], weight: float) -> _Spread:
    """Return ``weight`` times the variance of several runs' accuracies."""
    hits, from_test = [run.hits for run in runs if run.hits is not None], 0.0
    if len(hits) == len(runs):
        # On one test, runs differ by their luck on single units. On tests of their own, by all of a test's noise.
        same_test = len({run.test for run in runs}) == 1
        centre, factor = (np.mean(hits, 0), len(runs) / (len(runs) - 1)) if same_test else (0.0, 1.0)
        from_test = factor * fmean(_variance_of_mean(some - centre) for some in hits)
    return _Spread(weight * variance([run.accuracy for run in runs]), len(runs) - 1, weight * from_test)


def _spreads(ours: Sequence[RunScore], theirs: Sequence[RunScore], by_seed: list[RunScore]) -> list[_Spread]:
    """Return the noise of training: that of the seeds' differences, or else that of each side."""
    several = [side for side in ([by_seed] if by_seed else [ours, theirs]) if len(side) > 1]
    if len(several) == 1 and not by_seed:  # A lone run is taken to vary as much as the other side's do.
        return [_spread(several[0], 1 / len(several[0]) + 1)]
    return [_spread(side, 1 / len(side)) for side in several]


def _half_width(from_test: float, spreads: list[_Spread]) -> float:
    """Join the test's variance and the seeds', and widen the interval for how few the seeds are."""
    from scipy.special import stdtrit  # A saved classifier answers without SciPy.

    least, from_seeds = Z * math.sqrt(from_test), sum(spread.variance for spread in spreads)
    if from_seeds < 1e-18:  # It is what rounding leaves of equal accuracies.
        return least
    shared = max(from_test - sum(spread.from_test for spread in spreads), 0)  # Both are estimates, and may cross.
    doubt = sum(spread.variance**2 / spread.freedom for spread in spreads)
    if min(spread.freedom for spread in spreads) > 1:  # Satterthwaite's degrees of freedom.
        width = stdtrit((shared + from_seeds) ** 2 / doubt, 0.975) * math.sqrt(shared + from_seeds)
    else:  # Two seeds often agree by chance, so their part keeps its own wide interval.
        width = math.hypot(Z * math.sqrt(shared), stdtrit(from_seeds**2 / doubt, 0.975) * math.sqrt(from_seeds))
    return max(float(width), least)


def difference(ours: Sequence[RunScore], theirs: Sequence[RunScore]) -> Difference:
    """Compare two methods or settings, each given as its runs on tests of one kind."""
    points = fmean(run.accuracy for run in ours) - fmean(run.accuracy for run in theirs)
    points = points if abs(points) > 1e-9 else 0.0  # Gains and losses that cancel may leave a trace of rounding.
    from_test, paired = _test_variance(ours, theirs)
    by_seed = _by_seed(ours, theirs)
    spreads = _spreads(ours, theirs, by_seed)
    has_training = any(run.seed is not None for run in (*ours, *theirs))
    agreeing = [is_beyond_noise(one.accuracy, one.ci95) and one.accuracy * points > 0 for one in by_seed]
    return Difference(
        points,
        round(_half_width(from_test, spreads), 12),
        paired,
        counts_training=bool(spreads) or not has_training,
        on_every_seed=len(agreeing) > 1 and all(agreeing),
    )
