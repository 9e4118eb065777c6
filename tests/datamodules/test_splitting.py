"""Splits are disjoint, complete and repeatable, whatever the sizes of the classes and the settings."""

import numpy as np
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from hypmetric.datamodules.corpus import Collection, Corpus, Found
from hypmetric.datamodules.settings import DataSettings
from hypmetric.datamodules.sources import Vectors
from hypmetric.datamodules.splitting import make_splits

seeded = settings(derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow])

class_sizes = st.lists(st.integers(12, 30), min_size=2, max_size=9)
choices = st.builds(
    DataSettings,
    dataset=st.just("folder"),
    val_fraction=st.floats(0.01, 0.4),
    test_fraction=st.floats(0.01, 0.4),
    split_seed=st.integers(0, 2**32 - 1),
    ways=st.integers(2, 3),
    queries=st.integers(1, 2),
)


def corpus_of(sizes, copies=1, parts=""):
    """Features in which row ``i`` is a copy of row ``i // copies * copies``."""
    labels = np.repeat(np.arange(len(sizes)), sizes)
    features = np.random.default_rng(0).normal(size=(len(labels), 4)).repeat(copies, 0)
    collection = Collection(Vectors(features, "generated"), list(map(str, labels.repeat(copies))), parts)
    return Corpus(Found("features", [collection]), list(map(str, range(len(sizes)))))


@seeded
@given(class_sizes, st.integers(1, 3), choices, st.booleans())
def test_every_row_is_in_one_split_with_its_copies_and_again_the_next_time(sizes, copies, chosen, episodic):
    splits, again = (make_splits(corpus_of(sizes, copies), chosen, episodic) for _ in range(2))
    assert sorted(np.concatenate(list(splits.rows.values()))) == list(range(copies * sum(sizes)))
    for split, rows in splits.rows.items():
        assert np.array_equal(rows, again.rows[split])
        assert len(rows) == copies * len(set(rows // copies)) > 0
    classes = [set(splits.labels(split)) for split in splits.rows]
    shared_by_all = all(len(some) == len(sizes) for some in classes)
    assert shared_by_all or (episodic and sum(map(len, classes)) == len(sizes))


@seeded
@given(class_sizes, st.integers(2, 5), choices, st.booleans())
def test_a_given_test_split_is_kept_as_it_is(sizes, step, chosen, episodic):
    tested = np.arange(sum(sizes)) % step == 0
    splits = make_splits(corpus_of(sizes, parts=np.where(tested, "test", "train").tolist()), chosen, episodic)
    assert np.array_equal(splits.rows["test"], np.flatnonzero(tested))
    assert sorted([*splits.rows["train"], *splits.rows["val"]]) == np.flatnonzero(~tested).tolist()
