"""Finding images and their classes in folders as people keep them."""

import os
import unicodedata
from collections.abc import Hashable, Iterator, Sequence
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from hypmetric.errors import listing, require

SUFFIXES = frozenset(
    f".{name}"
    for name in [
        "jpg",
        "jpeg",
        "jpe",
        "jfif",
        "png",
        "webp",
        "bmp",
        "tif",
        "tiff",
        "gif",
        "ppm",
        "pgm",
        "avif",
        "heic",
        "heif",
    ]
)
CLUTTER = frozenset({"__macosx", "@eadir", "$recycle.bin", "__pycache__"})


class LabelledFile(NamedTuple):
    """An image, its class and the groups above that class, outermost first."""

    path: Path
    label: str
    groups: tuple[str, ...] = ()


def clean_name(name: str) -> str:
    """One spelling for a name: macOS stores accents apart from their letters."""
    return unicodedata.normalize("NFC", name.strip())


def entries(folder: Path) -> list[os.DirEntry[str]]:
    """The folder's contents by name, without hidden files and the clutter of file managers."""
    with os.scandir(folder) as found:
        kept = [e for e in found if not e.name.startswith(".") and e.name.lower() not in CLUTTER]
    return sorted(kept, key=lambda entry: clean_name(entry.name))


def subfolders(folder: Path) -> list[Path]:
    """The visible folders directly inside ``folder``."""
    return [Path(entry.path) for entry in entries(folder) if entry.is_dir()]


def find_images(folder: Path, _above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Every image under ``folder``, in a fixed order. Links are followed, but never in a circle."""
    real = folder.resolve()
    if real in _above:
        return
    for entry in entries(folder):
        path = folder / entry.name
        if entry.is_dir():
            yield from find_images(path, _above | {real})
        elif path.suffix.lower() in SUFFIXES:
            yield path


def labelled_images(root: Path) -> list[LabelledFile]:
    """Images under ``root``, each labelled by the name of the folder that holds it.

    Where one name stands under several parents (``cat/black``, ``dog/black``), the path is the label.
    """
    require(root.is_dir(), f"{root} is not a folder. Give a folder with one sub-folder of images a class.")
    paths = list(find_images(root))
    require(bool(paths), f"{root} holds no images. Put each class's images in a sub-folder of its own.")
    loose = [path.name for path in paths if path.parent == root]
    require(not loose, f"{listing(loose)} in {root} belong to no class. Move them into class folders.")
    places = {folder: tuple(map(clean_name, folder.relative_to(root).parts)) for folder in {p.parent for p in paths}}
    homes: dict[str, set[tuple[str, ...]]] = {}
    for place in places.values():
        homes.setdefault(place[-1], set()).add(place)
    labels = {place: place[-1] if len(homes[place[-1]]) == 1 else "/".join(place) for place in places.values()}
    return [LabelledFile(path, labels[places[path.parent]], places[path.parent][:-1]) for path in paths]


def parents_of_classes(paths: Sequence[Path], labels: Sequence[Hashable]) -> dict[Hashable, tuple[str, ...]]:
    """The folders above each class's, below the one that holds them all. Empty unless each class has its own folder."""
    homes = set(zip(labels, (path.parent for path in paths), strict=True))
    if len(homes) > len(set(labels)) or any(clean_name(home.name) != str(label) for label, home in homes):
        return {}
    levels = zip(*(home.parent.parts for _, home in homes), strict=False)
    depth = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
    return {label: tuple(map(clean_name, home.parent.parts[depth:])) for label, home in homes}
