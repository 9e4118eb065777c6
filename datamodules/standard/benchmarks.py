"""The classes, class splits, hierarchies and sizes of the standard data sets, and what their labels mean."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from hypmetric.errors import InputError, require, suggestion

CIFAR10_CLASSES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")

TURNS = (0, 90, 180, 270)  # In degrees. Omniglot's few-shot benchmark makes four classes of each character.

# How CIFAR-100's coarse labels are grouped at levels 0, 1 and 2 (appendix F.2.1 of the paper, after Wang et al. 2023).
CIFAR100_LEVELS = (
    ((0, 1, 7, 8, 11, 12, 13, 14, 15, 16), (2, 3, 4, 5, 6, 9, 10, 17, 18, 19)),
    ((0, 1, 12, 16), (2, 3, 4, 17), (5, 6, 9, 10), (8, 11, 18, 19), (7, 13, 14, 15)),
    ((0, 1), (2, 17), (3, 4), (5, 6), (12, 16), (8, 11), (14, 15), (9, 10), (7, 13), (18, 19)),
)


@dataclass(frozen=True)
class Benchmark:
    """The description of a standard data set.

    Attributes:
        name: The value of ``data.dataset`` that selects it.
        folder: The name of its folder under the data root. Sets with the same images share a folder.
        classes: The class names, in the order of their label numbers.
        images: The number of images in a complete copy.
        class_split: For a few-shot set, the split of each class.
        ancestors: For each class, the nodes above it, coarsest first.
    """

    name: str
    folder: str
    classes: tuple[str, ...]
    images: int
    class_split: dict[str, str] = field(default_factory=dict)
    ancestors: dict[str, tuple[str, ...]] = field(default_factory=dict)

    @property
    def from_imagenet(self) -> bool:
        """Whether its images are ImageNet's, so that ImageNet's terms apply and an encoder may have seen them."""
        return self.folder.endswith("imagenet")

    def split_classes(self, split: str) -> list[str]:
        """Return the names of the classes of one split, in order."""
        return [name for name in self.classes if self.class_split.get(name) == split]


def shipped_table(path: str) -> list[dict[str, str]]:
    """Return the rows of a CSV file that ships with the package, given its path from ``datamodules/``."""
    text = (files("hypmetric.datamodules") / path).read_text(encoding="utf-8")
    return list(csv.DictReader(text.splitlines()))


def _cifar100_groups() -> dict[str, tuple[str, ...]]:
    """Return each CIFAR-100 class's groups at the three ``CIFAR100_LEVELS``, followed by its coarse label."""
    coarse = {row["class"]: row["group"] for row in shipped_table("splits/cifar_fs.csv")}
    numbers = {name: number for number, name in enumerate(sorted(set(coarse.values())))}

    def above(group: str) -> list[str]:
        return [str(i) for level in CIFAR100_LEVELS for i, members in enumerate(level) if numbers[group] in members]

    return {name: (*above(group), group) for name, group in coarse.items()}


def _few_shot(name: str, folder: str, images: int) -> Benchmark:
    rows = shipped_table(f"splits/{name}.csv")
    ancestors: dict[str, tuple[str, ...]] = {row["class"]: (row["group"],) for row in rows if "group" in row}
    split = {row["class"]: row["split"] for row in rows}
    return Benchmark(name, folder, tuple(sorted(split)), images, split, ancestors)


def turned_class(character: str, degrees: int) -> str:
    """Return the name of one of Omniglot's classes, such as ``Greek/character01/rot090``."""
    return f"{character}/rot{degrees:03d}"


def _omniglot() -> Benchmark:
    upright = _few_shot("omniglot", "omniglot", 32_460)
    characters = {turned_class(name, degrees): name for name in upright.classes for degrees in TURNS}
    split = {name: upright.class_split[character] for name, character in characters.items()}
    ancestors = {name: upright.ancestors[character] for name, character in characters.items()}
    return Benchmark("omniglot", "omniglot", tuple(characters), len(TURNS) * upright.images, split, ancestors)


@cache
def benchmarks() -> dict[str, Benchmark]:
    """Return every standard data set, by name."""
    digits, cifar100 = tuple("0123456789"), _cifar100_groups()
    known = [
        Benchmark("digits", "digits", digits, 1797),
        Benchmark("mnist", "mnist", digits, 70_000),
        Benchmark("cifar10", "cifar10", CIFAR10_CLASSES, 60_000),
        Benchmark("cifar100", "cifar100", tuple(sorted(cifar100)), 60_000, ancestors=cifar100),
        _few_shot("cifar_fs", "cifar100", 60_000),
        _few_shot("fc100", "cifar100", 60_000),
        _few_shot("mini_imagenet", "mini_imagenet", 60_000),
        _few_shot("tiered_imagenet", "tiered_imagenet", 779_165),
        _omniglot(),
    ]
    return {benchmark.name: benchmark for benchmark in known}


def brings_its_test(dataset: str) -> bool:
    """Return whether it is a standard set with a published test split, which no setting of ours can move."""
    return dataset in benchmarks() and dataset != "digits"


def get_benchmark(name: str) -> Benchmark:
    """Return the standard data set of this name, or raise an error that lists the known names."""
    if name not in benchmarks():
        names = [*benchmarks(), "folder"]
        raise InputError(f"Unknown data.dataset '{name}'.{suggestion(name, names)} Use {', '.join(names)}.")
    return benchmarks()[name]


def by_index(labels: ArrayLike, classes: Sequence[str], origin: Path) -> list[str]:
    """Return the class name of each label, where the labels are positions in ``classes``."""
    numbers = np.asarray(labels).reshape(-1).tolist()
    wrong = next((number for number in numbers if number not in range(len(classes))), None)
    require(wrong is None, f"{origin} has the label {wrong}, outside 0 to {len(classes) - 1}. Check the data set.")
    return [classes[number] for number in numbers]


def by_rank(labels: ArrayLike, benchmark: Benchmark, split: str, origin: Path) -> list[str]:
    """Return a class name for each label, where the labels are arbitrary numbers for the classes of one split.

    The split's names are assigned in order, so they may be the wrong ones. The caller must set ``Found.unnamed``.
    """
    numbers, ranks = np.unique(np.asarray(labels), return_inverse=True)
    classes = benchmark.split_classes(split)
    require(
        len(numbers) == len(classes),
        f"{origin} has {len(numbers)} classes, but the {split} split of {benchmark.name} has {len(classes)}. "
        "The file does not name them. Use a complete copy.",
    )
    return by_index(ranks, classes, origin)
