"""The rule for what is beyond noise, against SciPy's tests and in simulation."""

import numpy as np
import pytest
from scipy import stats

from hypmetric.experiments.records.reading import ranks
from hypmetric.scoring.noise import RunScore, difference

EPISODES, LUCK = 400, 6.0  # How many a test has, and how much one run's accuracy on one episode varies.


def run_with(seed, hits, test="same"):
    return RunScore(seed, hits.mean(), 1.96 * hits.std(ddof=1) / len(hits) ** 0.5, test, hits)


def simulated(random, seeds, other_seeds, training, gap=0.0):
    """Two sides on one test, whose episodes are easy or hard for all, and whose seeds vary by ``training`` points."""
    easiness = random.normal(70, 10, EPISODES)

    def side(some, shift):
        levels = shift + random.normal(0, training, len(some))
        return [
            run_with(seed, easiness + level + random.normal(0, LUCK, EPISODES))
            for seed, level in zip(some, levels, strict=True)
        ]

    return difference(side(seeds, gap), side(other_seeds, 0))


@pytest.mark.parametrize("training", [0, 0.3, 1, 3])
def test_a_method_seldom_differs_from_itself_and_four_standard_errors_are_found(training):
    random, error = np.random.default_rng(0), np.sqrt(2 / 3 * (training**2 + LUCK**2 / EPISODES))
    for gap, least, most in ((0, 0, 0.08), (4 * error, 0.7, 1)):
        verdicts = [simulated(random, [0, 1, 2], [3, 4, 5], training, gap).is_clear for _ in range(200)]
        assert least <= np.mean(verdicts) <= most


@pytest.mark.parametrize(("seeds", "other_seeds"), [([0, 1, 2], [0, 1, 2]), ([0, 1], [0, 1]), ([0], [1, 2, 3])])
def test_other_sets_of_seeds_are_as_cautious(seeds, other_seeds):
    random = np.random.default_rng(1)
    assert np.mean([simulated(random, seeds, other_seeds, 1).is_clear for _ in range(1000)]) <= 0.08


def half_width(test):
    return np.diff(test.confidence_interval())[0] / 2


def test_with_no_noise_from_the_test_it_is_welchs_interval_or_the_paired_one():
    ours, theirs = [71.0, 74.5, 72.2, 73.0], [70.1, 73.2, 71.5, 71.6]

    def runs(accuracies, first_seed):
        return [run_with(first_seed + seed, np.full(9, value)) for seed, value in enumerate(accuracies)]

    apart, paired = difference(runs(ours, 0), runs(theirs, 4)), difference(runs(ours, 0), runs(theirs, 0)[::-1])
    assert apart.ci95 == pytest.approx(half_width(stats.ttest_ind(ours, theirs, equal_var=False)))
    assert paired.ci95 == pytest.approx(half_width(stats.ttest_rel(ours, theirs)))
    assert (apart.is_clear, paired.is_clear, paired.points) == (False, True, pytest.approx(1.075))


def test_one_run_a_side_has_the_tests_noise_alone_and_says_so():
    one, other = np.random.default_rng(0).normal(70, 10, (2, 500))
    paired = difference([run_with(0, one)], [run_with(0, other)])
    assert paired.ci95 == pytest.approx(1.96 * stats.sem(one - other))
    assert (paired.paired, paired.counts_training) == (True, False)
    apart = difference([run_with(0, one)], [run_with(0, other, "another")])
    assert (apart.paired, apart.ci95) == (False, pytest.approx(1.96 * np.hypot(stats.sem(one), stats.sem(other))))


def test_identical_answers_differ_by_nothing_however_the_seeds_vary():
    runs = [run_with(seed, np.random.default_rng(seed).normal(60 + 9 * seed, 10, 50)) for seed in range(3)]
    found = difference(runs, runs[::-1])
    assert (found.points, found.ci95, found.is_clear) == (0, 0, False)


def test_ties_share_a_rank():
    accuracies = [70.0, 0.1 + 80.2, 80.3, 90.0, 70.0]
    assert ranks(accuracies) == stats.rankdata(-np.round(accuracies, 3), "min").tolist() == [4, 2, 2, 1, 4]
