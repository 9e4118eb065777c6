"""The sessions of the incremental protocol, against their definition."""

import numpy as np
import pytest

from hypmetric.errors import InputError
from hypmetric.splits.sessions import draw_sessions, session_ends

NAMES = [f"class{number}" for number in range(200)]


def test_the_benchmarks_have_their_published_sessions():
    assert session_ends(100, 5) == [60, 65, 70, 75, 80, 85, 90, 95, 100]
    assert session_ends(200, 10, base=100) == list(range(100, 201, 10))


@pytest.mark.parametrize("seed", range(25))
def test_base_classes_bring_all_their_images_and_later_ones_so_many_distinct_ones(seed):
    random = np.random.default_rng(seed)
    ways, shots = random.integers(2, 6), random.integers(1, 5)
    count = int(random.integers(4 + ways, 40))
    originals = np.repeat(np.arange(count), random.integers(shots, 12, count))
    duplicates = random.permutation(np.repeat(np.arange(len(originals)), random.integers(1, 3, len(originals))))
    labels, ends = originals[duplicates], session_ends(count, ways)
    base, *later = draw_sessions(labels, ends, shots, seed, NAMES, duplicates)

    assert ends[0] >= min(0.6 * count, count - ways)
    assert sorted(base.examples) == [row for row, label in enumerate(labels) if label < ends[0]]
    assert [label for session in later for label in labels[session.examples]] == sorted(
        [*range(ends[0], count)] * shots
    )
    for session in later:
        assert set(labels[session.examples]) == set(range(session.first, session.first + ways))
        assert len(set(duplicates[session.examples])) == ways * shots


def test_the_seed_decides_the_shots_and_every_image_has_its_chance():
    labels = np.repeat(np.arange(6), 10)
    drawn = np.stack([draw_sessions(labels, [4, 6], 2, seed % 500, NAMES)[1].examples for seed in range(501)])
    assert (drawn[0] == drawn[500]).all()
    np.testing.assert_allclose(np.bincount(drawn.ravel())[40:], 100, atol=35)


def test_too_few_classes_or_shots_are_refused():
    with pytest.raises(InputError, match="8 classes are too few"):
        session_ends(8, 5)
    with pytest.raises(InputError, match="do not fill whole sessions of 5"):
        session_ends(100, 5, base=62)
    with pytest.raises(InputError, match="needs 3 training images, which class5 lack"):
        draw_sessions(np.repeat(np.arange(6), [9, 9, 9, 9, 3, 2]), [4, 6], 3, 0, NAMES)
