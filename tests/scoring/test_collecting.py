"""The collector of each episode's or image's outcomes."""

import weakref

import pytest
import torch

from hypmetric.scoring.collecting import Outcomes


@pytest.mark.parametrize("first", [0, 2**25])
def test_units_come_back_in_order_and_one_that_is_scored_twice_counts_once(first):
    outcomes = Outcomes()
    for ids in (torch.tensor([2, 0]), torch.tensor([1, 2])):
        outcomes.update(first + ids, [10 * ids, ids % 2 == 0])
    tens, even = outcomes.collect()
    assert (tens.tolist(), even.tolist()) == ([[0], [10], [20]], [[1], [0], [1]])


def test_nothing_of_a_batch_is_kept():
    """Each tensor from a loader process holds a file open, and a long test has more batches than may be open."""
    outcomes, ids = Outcomes(), torch.arange(3).share_memory_()
    outcomes.update(ids, [ids])
    memory = weakref.ref(ids.untyped_storage())
    del ids
    assert memory() is None
