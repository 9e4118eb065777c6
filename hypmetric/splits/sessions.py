"""The sessions of few-shot class-incremental learning: many base classes with all their images, then a few at a time.

Zhang et al. (2021), "Few-Shot Incremental Learning with Continually Evolved Classifiers",
https://arxiv.org/abs/2104.03047
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from hypmetric.errors import listing, require
from hypmetric.runtime.loading import Indices

NEW_SHARE = 0.4  # Of all classes, as in the benchmarks on CIFAR-100 and mini-ImageNet.
LEAST_BASE = 4  # Tuning treats some of the base classes as new, and needs two of each kind.


class Session(NamedTuple):
    """Classes that arrive together."""

    first: int  # The number of its first class,
    end: int  # and that after its last.
    examples: Indices  # Positions among the training images.


def session_ends(classes: int, ways: int, base: int | None = None) -> list[int]:
    """Return how many classes are known after each session. By default the base session has at least 60% of them."""
    if base is None:
        base = classes - ways * max(int(NEW_SHARE * classes) // ways, 1)
        remedy = "Lower --ways, or add classes."
        require(
            base >= LEAST_BASE, f"{classes} classes are too few for {LEAST_BASE} base and {ways} new ones. {remedy}"
        )
    require(base >= LEAST_BASE, f"--base_classes must be at least {LEAST_BASE}.")
    remedy = "Change --base_classes or --ways."
    fits = classes > base and (classes - base) % ways == 0
    require(fits, f"After {base} of {classes} classes, the others do not fill whole sessions of {ways}. {remedy}")
    return list(range(base, classes + 1, ways))


def draw_sessions(
    labels: Indices, ends: Sequence[int], shots: int, seed: int, names: Sequence[str], duplicates: Indices | None = None
) -> list[Session]:
    """Return the base session with all its images, and the later ones with ``shots`` images of each class.

    Args:
        labels: The class number of each training image, ``[N]``. Classes arrive in the order of their numbers.
        ends: As ``session_ends`` gives them.
        shots: The images of a new class.
        seed: The seed of those.
        names: The name of each class number, for messages.
        duplicates: A number that each image shares with its near copies, ``[N]``. Those count as one shot.
    """
    copies = np.arange(len(labels)) if duplicates is None else duplicates
    distinct = np.unique(np.stack([labels, copies]), axis=1, return_index=True)[1]
    members = {number: distinct[labels[distinct] == number] for number in range(ends[0], ends[-1])}
    small = [names[number] for number, rows in members.items() if len(rows) < shots]
    remedy = "Lower --shots, or add images."
    require(not small, f"A new class needs {shots} training images, which {listing(small)} lack. {remedy}")

    sessions = [Session(0, ends[0], np.flatnonzero(labels < ends[0]))]
    for first, end in pairwise(ends):
        drawn = [np.random.default_rng([seed, one]).permutation(members[one])[:shots] for one in range(first, end)]
        sessions.append(Session(first, end, np.concatenate(drawn)))
    return sessions
