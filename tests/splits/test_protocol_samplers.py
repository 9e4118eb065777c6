"""The samplers of the other protocols, against their definitions."""

import numpy as np
import pytest
from scipy.stats import chisquare, ks_2samp

from hypmetric import EpisodeSampler, InputError
from hypmetric.splits.any_shot import AnyShotSampler
from hypmetric.splits.open_set import OpenSetSampler

NAMES = [f"class{number}" for number in range(80)]


def labels_of(sizes, seed=0):
    return np.random.default_rng(seed).permutation(np.repeat(np.arange(len(sizes)), sizes))


def unpadded(sampler, count):
    for support, queries, labels in zip(*sampler.deal(np.arange(count)), strict=True):
        assert ((queries < 0) == (labels < 0)).all()
        yield [rows[rows >= 0] for rows in support if rows[0] >= 0], queries[queries >= 0], labels[labels >= 0]


@pytest.mark.parametrize("seed", range(6))
def test_any_shot_episodes_keep_every_rule(seed):
    random = np.random.default_rng(seed)
    sizes = random.integers(2, random.choice([6, 40, 400]), random.integers(5, 80))
    labels = labels_of(sizes)
    for classes, queries, truth in unpadded(AnyShotSampler(labels, seed, "test", NAMES), 25):
        chosen, shots = np.array([labels[rows[0]] for rows in classes]), np.array(list(map(len, classes)))
        each = min(10, sizes[chosen].min() // 2)
        assert 5 <= len(set(chosen)) == len(classes) <= 50
        assert np.bincount(truth).tolist() == [each] * len(classes)
        assert (labels[queries] == chosen[truth]).all()
        assert all(len(set(labels[rows])) == 1 for rows in classes)
        assert shots.sum() <= min(500, np.minimum(100, sizes[chosen] - each).sum())
        assert len(set(np.concatenate([*classes, queries]))) == shots.sum() + len(queries)


def test_ways_and_shots_are_distributed_as_defined():
    sizes, random, expected = np.arange(12, 300, 24), np.random.default_rng(1), []
    for _ in range(1500):
        chosen = random.choice(sizes, random.integers(5, 13), replace=False)
        spare = chosen - min(10, chosen.min() // 2)
        size = min(500, np.floor(random.uniform() * np.minimum(100, spare) + 1).sum())
        shares = chosen * 2 ** random.uniform(-1, 1, len(chosen))
        expected.append(np.minimum(np.floor(shares / shares.sum() * (size - len(chosen))) + 1, spare))
    episodes = unpadded(AnyShotSampler(labels_of(sizes), 0, "test", NAMES), 1500)
    drawn = [np.array(list(map(len, classes))) for classes, _, _ in episodes]
    assert chisquare(np.bincount(list(map(len, drawn)))[5:]).pvalue > 0.01
    for measure in (len, np.sum, np.min, np.max):
        assert ks_2samp(list(map(measure, drawn)), list(map(measure, expected))).pvalue > 0.01


def test_an_any_shot_episode_depends_only_on_its_seed_and_number():
    labels = labels_of([30] * 9)
    one, other = (AnyShotSampler(labels, seed, "test", NAMES) for seed in (0, 1))
    assert (one.deal(np.array([7]))[1][0] == one.deal(np.arange(9))[1][7]).all()
    assert (one.deal(np.array([7]))[1] != other.deal(np.array([7]))[1]).any()


@pytest.mark.parametrize("stations", [2, 7, 60])
def test_any_shot_queries_share_no_group_and_no_copy_with_the_support(stations):
    labels, random = labels_of([24] * 8), np.random.default_rng(0)
    groups = random.integers(stations, size=len(labels))
    copies = 1000 * labels + 10 * groups + random.integers(4, size=len(labels))
    for given in ({"groups": groups, "duplicates": copies}, {"duplicates": copies}):
        for classes, queries, truth in unpadded(AnyShotSampler(labels, 0, "test", NAMES, **given), 30):
            assert len(set(np.bincount(truth, minlength=len(classes)))) == 1
            assert all(set(kind[np.concatenate(classes)]).isdisjoint(kind[queries]) for kind in given.values())


def test_data_that_cannot_fill_any_shot_episodes_is_refused():
    with pytest.raises(InputError, match="has 4 classes, and any_shot episodes need 5"):
        AnyShotSampler(labels_of([9] * 4), 0, "test", NAMES)
    with pytest.raises(InputError, match="lacks for class2"):
        AnyShotSampler(labels_of([9, 9, 1, 9, 9]), 0, "test", NAMES)
    ring = np.array([0, 1, 1, 2, 2, 3, 3, 4, 4, 0])  # Five groups in a ring cannot alternate between two sides.
    with pytest.raises(InputError, match="share too few groups"):
        AnyShotSampler(np.arange(10) // 2, 0, "test", NAMES, groups=ring)


def test_open_set_episodes_have_as_many_unknown_classes_and_queries_as_known_ones():
    labels = labels_of([20] * 12)
    dealt = OpenSetSampler(EpisodeSampler(labels, 8, 2, 3, split="test")).deal(np.arange(300))
    for support, queries, truth in zip(*dealt, strict=True):
        known, unknown = labels[support[:, 0]], labels[queries[truth < 0]]
        assert support.shape == (4, 2)
        assert (labels[queries[truth >= 0]] == known[truth[truth >= 0]]).all()
        assert set(known).isdisjoint(unknown)
        assert np.unique(unknown, return_counts=True)[1].tolist() == np.bincount(truth[truth >= 0]).tolist() == [3] * 4
    assert chisquare(np.bincount(labels[dealt[0][..., 0]].ravel())).pvalue > 0.01
    assert chisquare((dealt[2] < 0).sum(0)).pvalue > 0.01  # No position gives an unknown query away.
