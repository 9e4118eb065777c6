"""The names that people give to columns, arrays, files and splits, and how they are matched."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from hypmetric.errors import InputError

SPLITS = ("train", "val", "test")
_SPELLINGS = {
    "train": ("training", "trainset", "trainingset", "base", "background", "support", "seen"),
    "val": ("valid", "validation", "dev", "valset"),
    "test": ("testing", "testset", "holdout", "novel", "evaluation", "eval", "gallery", "query", "unseen"),
}
# These words have other uses, so they name a split only beside a name of another one.
AMBIGUOUS = frozenset(
    {"base", "background", "support", "seen", "novel", "evaluation", "eval", "gallery", "query", "unseen"}
)
UNASSIGNED = "unassigned"  # Such rows are left to whoever cuts the splits, as training rows are.
SPLIT_NAMES = {spelling: split for split in SPLITS for spelling in (split, *_SPELLINGS[split])}

# The usual names of each kind of column, with the likeliest first. They are spelt as `plain` returns them.
PATHS = (
    *("path", "filepath", "imagepath", "filename", "file", "imagename", "image", "img", "filenames", "imgpath"),
    *("imagefile", "imagefilename", "imageid", "imgid", "photo", "id"),
)
LABELS = ("label", "class", "classname", "category", "target", "labels", "y", "targets", "classid")
RANKS = ("kingdom", "phylum", "order", "family", "genus", "species")  # Among these, `class` is a rank too.
SPLIT_COLUMNS = ("split", "set", "subset", "partition")
PARENTS = ("parents", "parent", "supercategory", "superclass", "superclassid", "coarselabel", "parentclass")
FOLDERS = ("relativepath", "folder", "subfolder", "directory", "dir")
FEATURES = ("features", "feature", "embeddings", "embedding", "vector", "x", "feats", "vectors")

AS_IT_STANDS = "pass --allow_ambiguous (in a config, data.allow_ambiguous)"


class LayoutFlags(NamedTuple):
    """What the user has said with flags of how the data is laid out. The rest is recognised by names and contents."""

    path_column: str | None = None
    label_column: str | None = None
    feature_column: str | None = None
    group_column: str | None = None
    group_level: int | None = None
    split_column: str | None = None
    parents_column: str | None = None
    encoding: str | None = None
    allow_ambiguous: bool | None = None

    @classmethod
    def of(cls, settings: object) -> "LayoutFlags":
        """Take the fields from parsed flags or from ``DataSettings``, as far as they have them."""
        return cls(*(getattr(settings, name, None) for name in cls._fields))

    @property
    def columns(self) -> list[str]:
        """The columns that are named."""
        return [name for field, name in self._asdict().items() if field.endswith("_column") and name]

    @property
    def names_columns(self) -> bool:
        """Whether the user has said that the examples are in a table."""
        return any((self.path_column, self.label_column, self.feature_column))


def plain(name: str) -> str:
    """Return the name in lower case, without spaces or punctuation."""
    return re.sub(r"[\W_]", "", name.lower())


def find_column(header: Iterable[str], names: Iterable[str]) -> str | None:
    """Return the column that matches the earliest of ``names``, ignoring case and punctuation, or ``None``."""
    spelt = {plain(cell): cell for cell in reversed(list(header))}
    return next((spelt[name] for name in names if name in spelt), None)


def words(name: str) -> list[str]:
    """Split a name such as ``X_train`` or ``trainLabels`` into lower-case words."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+", name)]


def split_in(name: str, ambiguous: bool = False) -> str:
    """Return the split that a name such as ``train.csv`` or ``X_val`` states, or ``""`` for none or several.

    With ``ambiguous``, a word such as ``base`` counts too, unless there is a plain one, as in ``resnet_base_test``.
    """
    found = [word for word in words(name) if word in SPLIT_NAMES]
    splits = {SPLIT_NAMES[word] for word in found if word not in AMBIGUOUS}
    splits = splits or {SPLIT_NAMES[word] for word in found if ambiguous}
    return splits.pop() if len(splits) == 1 else ""


def splits_among(names: Iterable[str]) -> dict[str, str]:
    """Return the split of each name that states one, among the names of some files or folders side by side.

    An ambiguous word counts if another name differs from this one only in naming a split, as with ``base`` and ``val``.
    """
    named = {name: split for name in names if (split := split_in(name, ambiguous=True))}
    rests = {name: tuple(word for word in words(name) if word not in SPLIT_NAMES) for name in named}
    uses = Counter(rests.values())
    return {name: split for name, split in named.items() if split_in(name) or uses[rests[name]] > 1}


def split_name(value: str, where: str) -> str:
    """Return ``train``, ``val`` or ``test`` for any usual spelling of it. ``where`` names the value in an error."""
    split = "train" if plain(value) in ("", UNASSIGNED) else split_in(value, ambiguous=True)
    if not split:
        raise InputError(f"{where} has the split '{value}'. Use train, val or test.")
    return split
