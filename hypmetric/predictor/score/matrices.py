"""The confusion matrix of the score page: the whole as a map, and a small table for each node of the class tree."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from hypmetric.predictor.class_names import Classes
from hypmetric.predictor.score.measuring import Score

SIDE = 12  # A table with more rows would not fit a phone. It keeps those with the most mistakes.
MOST_TABLES = 40
MOST_DOTS = 5000

Pairs = Counter[tuple[str, str]]  # A true class and an answer → how many photos.


class Matrix(NamedTuple):
    """The confusions among the children of one node. Each is a class, or a group with a slash after its name.

    Attributes:
        above: The node's path, which is empty for the root.
        names: The children that are shown.
        counts: The photos of each pair of them.
        children: How many children there are in all.
        mistakes: How many photos of one child were taken for another.
    """

    above: str
    names: list[str]
    counts: Pairs
    children: int
    mistakes: int

    def share(self, true: str, answer: str) -> float:
        """Return a cell's share of its row."""
        return self.counts[true, answer] / sum(self.counts[true, name] for name in self.names)


class Map(NamedTuple):
    """The whole matrix, with the classes in the order of the tree.

    Attributes:
        side: The number of classes.
        dots: Each pair that has photos: its row, its column, the two classes, and the number of photos.
        blocks: Each outermost group: its first row, its number of rows, and its name.
    """

    side: int
    dots: list[tuple[int, int, str, str, int]]
    blocks: list[tuple[int, int, str]]


def pairs_of(score: Score) -> Pairs:
    """Return the counts of the right answers, and then of the confusions from the most frequent down."""
    right = {(name, name): round(one["photos"] * one["accuracy"] / 100) for name, one in score["per_class"].items()}
    return +Counter(right | {(one["true_label"], one["label"]): one["photos"] for one in score["confusions"]})


def whole_map(pairs: Pairs, classes: Classes) -> Map:
    """Lay out all classes so that those of one group are neighbours."""
    order = sorted(classes, key=lambda name: (classes[name], name))
    row = {name: number for number, name in enumerate(order)}
    shown = list(pairs.items())[: len(order) + MOST_DOTS]
    groups = ((top, list(names)) for top, names in groupby(order, lambda name: classes[name][:1]))
    blocks = [(row[names[0]], len(names), top[0]) for top, names in groups if top]
    return Map(len(order), [(row[true], row[answer], true, answer, n) for (true, answer), n in shown], blocks)


def matrices(pairs: Pairs, classes: Classes) -> list[Matrix]:
    """Return the root's matrix, and then those of the groups within which there are most mistakes."""
    nodes: dict[tuple[str, ...], Pairs] = defaultdict(Counter)
    paths = {name: (*(f"{group}/" for group in above), name) for name, above in classes.items()}
    for (true, answer), count in pairs.items():
        for above, children in _ways_down(paths[true], paths[answer]):
            nodes[above][children] += count
    found = [_matrix("".join(above).removesuffix("/"), counts) for above, counts in nodes.items()]
    inner = sorted((one for one in found if one.above and one.mistakes), key=lambda one: -one.mistakes)
    return [one for one in found if not one.above and one.children > 1] + inner[:MOST_TABLES]


def _ways_down(true: tuple[str, ...], answer: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], tuple[str, str]]]:
    """Yield each node above both of two classes, given as paths, with the child that leads to each."""
    for depth, children in enumerate(zip(true, answer, strict=False)):
        yield true[:depth], children
        if children[0] != children[1]:
            return


def _matrix(above: str, counts: Pairs) -> Matrix:
    involved = Counter(dict.fromkeys((name for pair in counts for name in pair), 0))
    for pair, count in counts.items():
        involved.update(dict.fromkeys(pair, count * (pair[0] != pair[1])))
    names = sorted(name for name, _ in involved.most_common(SIDE))
    return Matrix(above, names, counts, len(involved), involved.total() // 2)
