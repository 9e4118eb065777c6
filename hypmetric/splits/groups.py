"""Groups, as in ``GroupKFold``: examples from one station, of one patient, by one camera or in one sitting.

Such examples resemble each other more than later photos will, so a test must hold all of them out together.
"""

from collections.abc import Hashable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from hypmetric.files.storage import digest
from hypmetric.images.decoding import Shot
from hypmetric.readers.spellings import group_key
from hypmetric.runtime.loading import Indices

PAUSE = 30 * 60  # A camera that rests for so many seconds begins a new sitting.
LEAST_CAMERAS = 3  # Fewer would tell too little of how cameras differ, so their sittings are held out instead.
KNOWN, TESTED = 0.5, 0.75  # This share of the examples must have a group, and this share of the classes two.

GIVEN, CAMERAS, SITTINGS = "groups", "cameras", "sittings"


class GroupKeys(NamedTuple):
    """What is known of when and where one example was taken. A saved classifier holds these, so they are hashes."""

    given: str = ""
    camera: str = ""
    sitting: str = ""
    as_written: str = ""  # The given group before its name was tidied, which is how format 3 knew it.


class Grouping(NamedTuple):
    """Examples that belong together. ``kind`` is one of the three words above."""

    kind: str
    firsts: Tensor  # [N], the first row of each row's group.
    unknown: Tensor  # [N], whether it has none. Such a row may belong to any, so a test leaves it out.


def group_keys_of(given: Sequence[str], shots: Sequence[Shot | None]) -> list[GroupKeys]:
    """Return each example's keys, from the group that the user has given it, or ``""``, and from its EXIF.

    If nothing is known of any example, the list is empty.
    """
    if not any(given) and not any(shots):
        return []
    named = {name: _named(name) for name in set(given)}
    group_keys = [named[name] for name in given]
    taken = sorted((shot, row) for row, shot in enumerate(shots) if shot)
    for camera, rows in groupby(taken, lambda pair: pair[0].camera):
        first = last = -np.inf
        for shot, row in rows:
            first, last = shot.seconds if shot.seconds - last > PAUSE else first, shot.seconds
            group_keys[row] = group_keys[row]._replace(camera=digest(camera), sitting=digest(camera, first))
    return group_keys


def _named(name: str) -> GroupKeys:
    key = group_key(name)
    return GroupKeys(given=key and digest("group", key), as_written=name and digest(name))


def known_as(group_keys: Sequence[GroupKeys], stored: Sequence[GroupKeys]) -> list[GroupKeys]:
    """Return the keys, with each group under the hash that it has among a classifier's ``stored`` examples."""
    hashes = {one.given for one in stored} - {""}
    return [one._replace(given=one.as_written) if one.as_written in hashes else one for one in group_keys]


def grouping(group_keys: Sequence[GroupKeys], labels: Tensor, duplicates: Tensor) -> Grouping | None:
    """Return the coarsest of the ``groupings``, or ``None``."""
    return next(groupings(group_keys, labels, duplicates), None)


def groupings(group_keys: Sequence[GroupKeys], labels: Tensor, duplicates: Tensor) -> Iterator[Grouping]:
    """Yield each kind of group of which some can be held out, the coarsest first. Given groups are never split up.

    Args:
        group_keys: One for each of ``N`` examples, or none at all.
        labels: Their class numbers, ``[N]``.
        duplicates: The first row that each is a copy of, ``[N]``. Copies join their groups into one.
    """
    given, cameras, sittings, _ = zip(*group_keys, strict=True) if group_keys else ((), (), (), ())
    several = len(set(cameras) - {""}) >= LEAST_CAMERAS
    kinds = {GIVEN: given} if any(given) else {CAMERAS: cameras if several else (), SITTINGS: sittings}
    for kind, names in kinds.items():
        if sum(map(bool, names)) >= KNOWN * len(labels):
            found = grouped_by(kind, names, duplicates)
            groups_of_class = torch.stack([labels, found.firsts])[:, ~found.unknown].unique(dim=1)[0].bincount()
            if (groups_of_class > 1).sum() >= TESTED * len(labels.unique()):
                yield found


def grouped_by(kind: str, names: Sequence[str], duplicates: Tensor) -> Grouping:
    """Return the groups that these names make, of which ``""`` names none. Copies join their groups into one."""
    firsts = torch.from_numpy(connected(first_alike(names), duplicates.numpy()))
    known = torch.isin(firsts, firsts[torch.tensor(list(map(bool, names)))])
    return Grouping(kind, firsts, ~known)


def too_few_groups(ungrouped: int, examples: int) -> str:
    """Say why groups that the user has given cannot be held out."""
    if ungrouped > (1 - KNOWN) * examples:
        return f"{ungrouped:,} examples have no group, which is most of them"
    return "too few classes have examples in two groups"


def first_alike(names: Sequence[Hashable]) -> Indices:
    """Return for each name the position of the first that equals it, ``[N]``. An empty name equals no other."""
    first: dict[Hashable, int] = {}
    return np.array([row if name == "" else first.setdefault(name, row) for row, name in enumerate(names)], np.int64)


def connected(one: ArrayLike, other: ArrayLike) -> Indices:
    """Return for each of ``N`` rows the first that it is connected to. Both arguments link each row to one."""
    from scipy.sparse import coo_array  # A saved classifier answers without SciPy.
    from scipy.sparse.csgraph import connected_components

    ends = np.concatenate([one, other])
    count = len(ends) // 2
    links = coo_array((np.ones(len(ends)), (np.tile(np.arange(count), 2), ends)), (count, count))
    sets = connected_components(links, directed=False)[1]
    firsts: Indices = np.unique(sets, return_index=True)[1][sets]
    return firsts
