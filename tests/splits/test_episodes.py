import numpy as np
import pytest
from conftest import EPISODES
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from scipy.stats import chisquare

from hypmetric import InputError
from hypmetric.splits.episodes import EpisodeSampler

LABELS = np.random.default_rng(0).permutation(np.repeat([1, 2, 4, 5, 7, 8], [6, 7, 8, 9, 10, 20]))
NAMES = list("abcdefghi")


def sampler(split="test", seed=0, ways=3, shots=2, queries=4):
    return EpisodeSampler(LABELS, ways, shots, queries, seed, split, NAMES)


@settings(derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow])
@given(st.data(), st.integers(1, 5), st.integers(1, 4), st.integers(1, 4), st.integers(0, 2**32 - 1))
def test_any_episode_has_distinct_images_of_distinct_classes_and_repeats(data, ways, shots, queries, seed):
    sizes = data.draw(st.lists(st.integers(shots + queries, 12), min_size=ways, max_size=8))
    labels = np.random.default_rng(seed).permutation(np.repeat(3 * np.arange(len(sizes)), sizes))
    split = data.draw(st.sampled_from(["train", "val", "test"]))
    first, second = (EpisodeSampler(labels, ways, shots, queries, seed, split, episodes=10) for _ in range(2))
    drawn = first.draw(np.arange(10))
    for episode in drawn:
        assert len(set(episode.flat)) == ways * (shots + queries)
        assert (labels[episode] == labels[episode[:, :1]]).all()
        assert len(set(labels[episode[:, 0]])) == ways
    assert np.array_equal(second.draw(np.array([7, 2])), drawn[[7, 2]])
    assert list(second) == drawn.reshape(10, -1).tolist()
    assert list(second) == first.draw(np.arange(10), int(split == "train")).reshape(10, -1).tolist()


def test_an_episode_depends_on_seed_split_epoch_and_index_alone():
    drawn = sampler().draw(np.arange(50))
    assert (sampler().draw(np.array([41, 7])) == drawn[[41, 7]]).all()
    for other in (
        sampler(seed=1).draw(np.arange(50)),
        sampler("val").draw(np.arange(50)),
        sampler().draw(np.arange(50), 1),
    ):
        assert not (other == drawn).all((1, 2)).any()


def test_every_class_and_image_is_as_likely_in_every_place():
    drawn = sampler().draw(np.arange(30_000))
    for way, place in ((0, 0), (2, 5)):
        rows = drawn[:, way, place]
        assert chisquare(np.unique(LABELS[rows], return_counts=True)[1]).pvalue > 1e-3
        assert chisquare(np.bincount(rows)[LABELS == 8]).pvalue > 1e-3


def test_sizes_that_cannot_be_filled_are_named():
    with pytest.raises(InputError, match=r"5 \+ 3 images.*val split.*b \(6\), c \(7\)\. Lower data.shots"):
        sampler("val", shots=5, queries=3)
    with pytest.raises(InputError, match=r"train split has 6 classes.*7-way.*data.train_ways"):
        sampler("train", ways=7)


def test_a_column_of_labels_gives_the_episodes_of_a_row():
    assert list(EpisodeSampler(LABELS[:, None], 3, 1, 2)) == list(EpisodeSampler(LABELS, 3, 1, 2))
    with pytest.raises(InputError, match="one label for each"):
        EpisodeSampler(np.eye(60), 2, 1, 2)


@pytest.mark.parametrize("imbalance", [None, 0.01, 2])
def test_dealt_queries_are_distinct_shuffled_and_rightly_labelled(imbalance):
    labels = np.arange(900) % 9
    made = EpisodeSampler(labels, 5, 2, 15, imbalance=imbalance)
    support, queries, ways = made.deal(np.arange(500))
    assert queries.shape == (500, 75)
    assert all(len({*a.ravel(), *b}) == 85 for a, b in zip(support, queries, strict=True))
    assert np.array_equal(labels[queries], np.take_along_axis(labels[support[..., 0]], ways, 1))
    assert np.abs(ways.mean(0) - 2).max() < 0.35  # No position favours a class.
    assert np.array_equal(made.deal(np.array([7]))[1][0], queries[7])


def test_uneven_queries_have_the_shares_of_a_dirichlet():
    ways = EpisodeSampler(np.arange(900) % 9, 5, 1, 15, imbalance=2).deal(np.arange(4000))[2]
    ours = np.sort((ways[..., None] == np.arange(5)).mean(1), 1)
    theirs = np.sort(np.random.default_rng(0).dirichlet([2] * 5, 40_000), 1)
    np.testing.assert_allclose(ours.mean(0), theirs.mean(0), atol=0.005)
    np.testing.assert_allclose(ours.std(0), theirs.std(0), atol=0.005)


def test_small_classes_limit_the_imbalance_and_the_results_say_so(cli, refused):
    said = cli("run", *EPISODES, "--data.imbalance=0.5", "--data.queries=15", "--run_dir=run").out
    assert "with Dirichlet(0.5) queries" in said
    assert "The smallest test class limits the imbalance" in said
    assert "must be above 0" in refused("run", *EPISODES, "--data.imbalance=0")
