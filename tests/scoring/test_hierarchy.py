"""The class tree: the heights of common ancestors, and the severity of mistakes."""

import itertools
import random

import pytest
import torch

from hypmetric.datamodules.standard.benchmarks import benchmarks
from hypmetric.scoring.hierarchy import Hierarchy, TrainingClasses


@pytest.mark.parametrize("seed", range(5))
def test_heights_are_those_of_a_walk_up_from_both_classes(seed):
    draw = random.Random(seed)
    lines = [tuple(itertools.accumulate(draw.choices("ab", k=draw.randint(0, 3)))) for _ in range(12)]

    def walked(one, other):
        ways_up = [[number, *reversed(lines[number]), "root"] for number in (one, other)]
        meeting = next(node for node in ways_up[0] if node in ways_up[1])
        return max(way.index(meeting) for way in ways_up)

    expected = [[walked(one, other) for other in range(12)] for one in range(12)]
    assert TrainingClasses(list("abcdefghijkl"), lines).tree_distances().tolist() == expected


def test_severity_is_the_mean_over_mistakes_alone():
    tree = Hierarchy([("fruit", "apple"), ("fruit", "apple"), ("fruit",), ("fruit",), ()])
    truth = torch.tensor([0, 0, 2, 0, 4, 1])
    assert tree.severity(truth, torch.tensor([1, 2, 3, 4, 4, 1])) == (1 + 2 + 1 + 3) / 4
    assert tree.severity(truth, truth) is None
    assert Hierarchy([(), ()]).severity(torch.tensor([0]), torch.tensor([1])) is None


def test_cifar_100_has_five_levels():
    cifar = benchmarks()["cifar100"]
    heights = TrainingClasses(cifar.classes, [cifar.ancestors[name] for name in cifar.classes]).tree_distances()
    whale = heights[cifar.classes.index("whale")]
    assert [whale[cifar.classes.index(name)] for name in ("whale", "otter", "shark", "bear", "rose")] == [0, 1, 2, 4, 5]
    assert (heights == 1).sum(1).tolist() == [4] * 100
