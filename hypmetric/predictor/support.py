"""The labelled examples that a classifier is fitted to. It keeps those of photos, so that more can be added."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from hypmetric.encoders.photos import PhotoEncoder

VIEWED_UP_TO = 12  # In a larger class, a second view of each example would not be worth its time.


class Support(NamedTuple):
    """``N`` examples.

    Attributes:
        features: ``[N, n]``, as the encoder gives them.
        labels: Each one's class.
        keys: A hash of each photo's content. Features that were computed elsewhere have none.
        paths: Each photo's absolute path, or nothing for an image that was no file.
        views: Key → the features of a closer view of that photo, ``[n]``, where its class is small.
        parents: Class → the groups above it in the class tree, outermost first.
    """

    features: Tensor
    labels: list[Any]
    keys: list[str]
    paths: list[str]
    views: dict[str, Tensor]
    parents: dict[Any, tuple[str, ...]]

    @property
    def classes(self) -> list[Any]:
        """In order."""
        return sorted(set(self.labels))

    def numbers(self) -> Tensor:
        """Each example's position in ``classes``, ``[N]``."""
        number = {name: index for index, name in enumerate(self.classes)}
        return torch.tensor([number[label] for label in self.labels])

    def viewed_rows(self) -> list[int]:
        """The examples whose class is small enough to use a second view."""
        sizes = Counter(self.labels)
        return [row for row in range(len(self.keys)) if sizes[self.labels[row]] <= VIEWED_UP_TO]

    def with_views(self, encoder: PhotoEncoder, photos: Sequence[Any], what: str | None = None) -> "Support":
        """With the views that are lacking. ``photos`` has one for each example, or ``None`` where it is gone.

        How an example differs from its own closer view tells which changes do not matter, even at one shot. That
        was found to help joined encoders, so only they spend the time.
        """
        rows = [row for row in self.viewed_rows() if self.keys[row] not in self.views and photos[row] is not None]
        if not rows or not encoder.encoder.blocks:
            return self
        closer = encoder([photos[row] for row in rows], what, closer=True)
        return self._replace(views=self.views | {closer.keys[at]: closer.features[at] for at in closer.readable})

    def renamed(self, names: Mapping[Any, Any]) -> "Support":
        """With each class under its name in ``names``, if it has one there."""
        parents = {names.get(label, label): above for label, above in self.parents.items()}
        return self._replace(labels=[names.get(label, label) for label in self.labels], parents=parents)

    def followed_by(self, later: "Support") -> "Support":
        """Both sets of examples. A photo that is in both has its later label."""
        relabelled = set(later.keys)
        kept = [row for row, key in enumerate(self.keys) if key not in relabelled]
        return Support(
            torch.cat([self.features[kept], later.features]),
            [self.labels[row] for row in kept] + later.labels,
            [self.keys[row] for row in kept] + later.keys,
            [self.paths[row] for row in kept] + later.paths,
            self.views | later.views,
            later.parents | {name: above for name, above in self.parents.items() if above},
        )
