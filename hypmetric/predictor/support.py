"""The labelled examples that a classifier is fitted to. It keeps those of photos, so that more can be added."""

import os
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from collections.abc import Set as AbstractSet
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from hypmetric.encoders.encoder import Encoder
from hypmetric.encoders.join_names import ACCURATE
from hypmetric.encoders.photos import Encoded, PhotoEncoder
from hypmetric.encoders.text import caption, caption_vectors
from hypmetric.files.paths import relative_path
from hypmetric.images.decoding import Shot, is_oblong, shot_of
from hypmetric.images.identity import hash_of_file, photo_keys
from hypmetric.predictor.settings import SETTINGS
from hypmetric.splits.groups import GroupKeys, group_keys_of, known_as

SETS = ("unchecked", "no_class", "former_keys")  # The fields that are stored as lists.


class Name(NamedTuple):
    """What a class is called for a text model: the user's description, or ``""``, and the vector of its caption."""

    description: str
    vector: Tensor


class Support(NamedTuple):
    """``N`` examples, and perhaps the names of the classes. With names, ``N`` may be 0.

    Attributes:
        features: ``[N, n]``, as the encoder gives them.
        labels: Each one's class.
        keys: A hash of each photo's picture. Features that were computed elsewhere have none.
        paths: Each photo's absolute path, or nothing for an image that was no file.
        views: Key → the features of other views of that photo, ``[V, n]``, where its class is small.
        parents: Class → the nodes above it in the class tree, outermost first.
        unchecked: The keys of the photos whose label may be a guess of ``classify``.
        group_keys: When and where each example was taken. It may be empty if nothing is known.
        names: Class → its name for the text model. If there are any, every class has one, and some may have no more.
        no_class: The keys of the photos that a person has marked as of no class.
        pool: The features of the unlabelled photos that were learned from, ``[U, n]``.
        former_keys: Those keys that are still file hashes, as in formats 2 and 3.
    """

    features: Tensor
    labels: list[Any]
    keys: list[str]
    paths: list[str]
    views: dict[str, Tensor]
    parents: dict[Any, tuple[str, ...]]
    unchecked: frozenset[str] = frozenset()
    group_keys: Sequence[GroupKeys] = ()
    names: Mapping[Any, Name] = {}
    no_class: frozenset[str] = frozenset()
    pool: Tensor | None = None
    former_keys: frozenset[str] = frozenset()

    @classmethod
    def empty(cls, encoder: Encoder) -> "Support":
        """Return a set with no examples, for features of this encoder."""
        return cls(torch.zeros(0, encoder.dim), [], [], [], {}, {})

    @classmethod
    def of_features(cls, features: Tensor, labels: list[Any], groups: Sequence[str] = ()) -> "Support":
        """Return examples whose features ``[N, n]`` were computed elsewhere, perhaps with their groups' names."""
        return cls(features, labels, [], [], {}, {}, group_keys=group_keys_of(groups, []))

    @classmethod
    def of_photos(
        cls,
        photos: Sequence[Any],
        encoded: Encoded,
        labels: list[Any],
        groups: Sequence[str],
        parents: dict[Any, tuple[str, ...]],
        shot_of: Callable[[Any], Shot | None] = shot_of,
    ) -> "Support":
        """Return photos as examples. ``classify``, ``label`` and ``FewShotClassifier`` all build theirs here.

        Args:
            photos: Paths, or images that are no files.
            encoded: Their features and keys.
            labels: Each one's class.
            groups: The name of each one's station, patient or day, or ``""``.
            parents: Class → the nodes above it.
            shot_of: What reads a photo's camera and time. A caller that fits again and again passes a cached one.
        """
        paths = [str(Path(photo).absolute()) if isinstance(photo, str | os.PathLike) else "" for photo in photos]
        group_keys = group_keys_of(groups, list(map(shot_of, photos)))
        return cls(encoded.features, labels, encoded.keys, paths, {}, parents, group_keys=group_keys)

    @property
    def classes(self) -> list[Any]:
        """Those that have examples, in order."""
        return sorted(set(self.labels))

    @property
    def all_classes(self) -> list[Any]:
        """Those that have examples or a name, in order."""
        return sorted({*self.labels, *self.names})

    def numbers(self, classes: Sequence[Any] | None = None) -> Tensor:
        """Return each example's position among the ``classes``, ``[N]``. By default they are those with examples."""
        number = {name: index for index, name in enumerate(self.classes if classes is None else classes)}
        return torch.tensor([number[label] for label in self.labels], dtype=torch.long)

    def with_names(self, encoder: Encoder, described: Mapping[Any, str]) -> "Support":
        """Add a name for each class that has examples or is ``described``, if names are in use.

        They are if any are given or kept, and always with the encoder ``accurate``.
        """
        if not (described or self.names or encoder.spec.name == ACCURATE):
            return self
        texts = {label: self.names[label].description if label in self.names else "" for label in self.all_classes}
        texts |= {label: text or texts.get(label, "") for label, text in described.items()}
        names = {label: name for label, name in self.names.items() if name.description == texts[label]}
        captions = {label: caption(label, text) for label, text in texts.items() if label not in names}
        vectors = caption_vectors(encoder, list(captions.values()))
        return self._replace(names=names | {label: Name(texts[label], vectors[c]) for label, c in captions.items()})

    def viewed_rows(self) -> list[int]:
        """Return the rows of the examples whose class is small enough to use other views."""
        sizes = Counter(self.labels)
        return [row for row in range(len(self.keys)) if sizes[self.labels[row]] <= SETTINGS.preparation.viewed_up_to]

    def with_views(self, encoder: PhotoEncoder, photos: Sequence[Any], what: str | None = None) -> "Support":
        """Add the views that are lacking. ``photos`` has one for each example, or ``None`` where it is gone.

        How an example differs from its own closer view, and a squashed one from its undistorted middle, tells which
        changes do not matter, even at one shot. That was found to help joined encoders, so only they spend the time.
        """
        rows = [row for row in self.viewed_rows() if self.keys[row] not in self.views and photos[row] is not None]
        if not rows or not encoder.encoder.blocks:
            return self
        closer = encoder([photos[row] for row in rows], what and f"closer {what}", "closer")
        views = {closer.keys[at]: closer.features[at, None] for at in closer.readable}
        if encoder.encoder.spec.preprocessing.fit == "squash":
            oblong = list(filter(is_oblong, (photos[rows[at]] for at in closer.readable)))
            middle = encoder(oblong, what and f"central {what}", "middle")
            for at in middle.readable:
                views[middle.keys[at]] = torch.cat([views[middle.keys[at]][:1], middle.features[at, None]])
        return self._replace(views=self.views | views)

    def renamed(self, names: Mapping[Any, Any]) -> "Support":
        """Return a copy in which each class has its name in ``names``, if it has one there."""
        parents = {names.get(label, label): above for label, above in self.parents.items()}
        named = {names.get(label, label): name for label, name in self.names.items()}
        return self._replace(labels=[names.get(label, label) for label in self.labels], parents=parents, names=named)

    def followed_by(self, later: "Support") -> "Support":
        """Join two sets of examples. A photo in both has its later label, unless only the earlier is checked."""
        settled = (set(self.keys) - self.unchecked) & later.unchecked
        later = later.without(settled)
        earlier = self.without(set(later.keys))
        known = dict(zip(self.keys, self._every_group(), strict=True))  # A correction need not repeat the group.
        pairs = zip(later.keys, known_as(later._every_group(), self.group_keys), strict=True)
        group_keys = [known[key] if key in known and not one.given else one for key, one in pairs]
        return Support(
            torch.cat([earlier.features, later.features]),
            earlier.labels + later.labels,
            earlier.keys + later.keys,
            earlier.paths + later.paths,
            self.views | later.views,
            later.parents | {name: above for name, above in self.parents.items() if above},
            earlier.unchecked | later.unchecked,
            [*earlier._every_group(), *group_keys],
            {**self.names, **later.names},
            pool=self.pool,
            former_keys=self.former_keys,
        )

    def _every_group(self) -> Sequence[GroupKeys]:
        return self.group_keys or [GroupKeys()] * len(self.labels)

    def without(self, keys: AbstractSet[str]) -> "Support":
        """Return a copy without the photos that have these keys."""
        rows = [row for row, key in enumerate(self.keys) if key not in keys]
        columns: dict[str, Any] = {
            name: [getattr(self, name)[row] for row in rows] for name in ("labels", "keys", "paths")
        }
        columns["group_keys"] = [self.group_keys[row] for row in rows] if self.group_keys else ()
        return self._replace(features=self.features[rows], unchecked=self.unchecked - keys, **columns)

    def rekeyed(self, files: Sequence[Path]) -> "Support":
        """Replace the ``former_keys`` of those examples that are where they were, or among these files."""
        if not self.former_keys:
            return self
        own = [Path(path) for key, path in zip(self.keys, self.paths, strict=True) if path and key in self.former_keys]
        found = {one: file for file in (*own, *files) if (one := hash_of_file(file)) in self.former_keys}
        now = dict(zip(found, photo_keys(list(found.values()), list(found)), strict=True))
        return self._replace(
            keys=[now.get(key, key) for key in self.keys],
            views={now.get(key, key): features for key, features in self.views.items()},
            unchecked=frozenset(now.get(key, key) for key in self.unchecked),
            former_keys=self.former_keys - now.keys(),
        )

    def stored(self, folder: Path) -> dict[str, Any]:
        """Return the examples as tensors and plain values, for a file in ``folder``. The paths start from there."""
        paths = [path and relative_path(path, folder) for path in self.paths]
        group_keys, names = list(map(tuple, self.group_keys)), {label: tuple(n) for label, n in self.names.items()}
        sets = {name: sorted(getattr(self, name)) for name in SETS}
        return self._asdict() | sets | {"paths": paths, "group_keys": group_keys, "names": names}

    @classmethod
    def from_stored(cls, stored: dict[str, Any], folder: Path) -> "Support":
        """Rebuild what ``stored`` returned."""
        paths = [path and os.path.normpath(folder.resolve() / path) for path in stored["paths"]]
        group_keys = [GroupKeys(*one) for one in stored["group_keys"]]
        names = {label: Name(*name) for label, name in stored["names"].items()}
        sets: dict[str, Any] = {name: frozenset(stored[name]) for name in SETS}
        return cls(**stored)._replace(paths=paths, group_keys=group_keys, names=names, **sets)
