"""Which examples were taken on one occasion: at one station, of one patient, by one camera or in one sitting.

Such examples resemble each other more than later photos will, so a test must hold all of them out together. Users call
them groups. The code says occasions, since the class tree has groups too.
"""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from hypmetric.files.storage import digest
from hypmetric.images.decoding import Shot

PAUSE = 30 * 60  # A camera that rests for so many seconds begins a new sitting.
LEAST_CAMERAS = 3  # Fewer would tell too little of how cameras differ, so their sittings are held out instead.
KNOWN, TESTED = 0.5, 0.75  # This share of the examples must have a group, and this share of the classes two.

GIVEN, CAMERAS, SITTINGS = "groups", "cameras", "sittings"


class Occasion(NamedTuple):
    """What is known of when and where one example was taken. A saved classifier holds these, so they are hashes."""

    given: str = ""
    camera: str = ""
    sitting: str = ""


class Grouping(NamedTuple):
    """Examples that belong together. ``kind`` is one of the three words above."""

    kind: str
    firsts: Tensor  # [N], the first row of each row's group.
    unknown: Tensor  # [N], whether it has none. Such a row may belong to any, so a test leaves it out.


def occasions_of(given: Sequence[str], shots: Sequence[Shot | None]) -> list[Occasion]:
    """Return each example's occasion, from the group that the user has given it, or ``""``, and from its EXIF.

    If nothing is known of any example, the list is empty.
    """
    if not any(given) and not any(shots):
        return []
    occasions = [Occasion(name and digest(name)) for name in given]
    taken = sorted((shot, row) for row, shot in enumerate(shots) if shot)
    for camera, rows in groupby(taken, lambda pair: pair[0].camera):
        first = last = -np.inf
        for shot, row in rows:
            first, last = shot.seconds if shot.seconds - last > PAUSE else first, shot.seconds
            occasions[row] = occasions[row]._replace(camera=digest(camera), sitting=digest(camera, first))
    return occasions


def grouping(occasions: Sequence[Occasion], labels: Tensor, copies: Tensor) -> Grouping | None:
    """Return the coarsest groups of which some can be held out, or ``None``. Given groups are never split up.

    Args:
        occasions: One for each of ``N`` examples, or none at all.
        labels: Their class numbers, ``[N]``.
        copies: The first row that each is a copy of, ``[N]``. Copies join their groups into one.
    """
    given, cameras, sittings = zip(*occasions, strict=True) if occasions else ((), (), ())
    several = len(set(cameras) - {""}) >= LEAST_CAMERAS
    kinds = {GIVEN: given} if any(given) else {CAMERAS: cameras if several else (), SITTINGS: sittings}
    for kind, names in kinds.items():
        if sum(map(bool, names)) >= KNOWN * len(labels):
            firsts = _joined(names, copies)
            known = torch.isin(firsts, firsts[torch.tensor(list(map(bool, names)))])
            groups_of_class = torch.stack([labels, firsts])[:, known].unique(dim=1)[0].bincount()
            if (groups_of_class > 1).sum() >= TESTED * len(labels.unique()):
                return Grouping(kind, firsts, ~known)
    return None


def too_few_groups(ungrouped: int, examples: int) -> str:
    """Say why groups that the user has given cannot be held out."""
    if ungrouped > (1 - KNOWN) * examples:
        return f"{ungrouped:,} examples have no group, which is most of them"
    return "too few classes have examples in two groups"


def _joined(names: Sequence[str], copies: Tensor) -> Tensor:
    """Return for each row the first row that it is connected to, by equal names other than ``""`` and by copies."""
    from scipy.sparse import coo_array  # A saved classifier answers without SciPy.
    from scipy.sparse.csgraph import connected_components

    first: dict[str, int] = {}
    rows = np.arange(len(names))
    named = [first.setdefault(name, row) if name else row for row, name in enumerate(names)]
    links = coo_array((np.ones(2 * len(rows)), ([*rows, *rows], [*named, *copies.tolist()])), (len(rows),) * 2)
    sets = connected_components(links, directed=False)[1]
    return torch.from_numpy(np.unique(sets, return_index=True)[1][sets])
