"""Finding the images in a user's folders, and taking their classes from the folders' names."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from hypmetric.errors import listing, require
from hypmetric.files.paths import ARCHIVES, SUFFIXES, is_file, is_folder
from hypmetric.images.decoding import format_of
from hypmetric.runtime import limits
from hypmetric.runtime.console import log
from hypmetric.runtime.skipped import Skipped


def _suffixes(names: str) -> frozenset[str]:
    return frozenset(f".{name}" for name in names.split())


TABLES = _suffixes("csv tsv txt jsonl json xlsx parquet")
WHY_NOT = {
    "RAW photos, which need developing to JPEG or TIFF": _suffixes("cr2 cr3 crw nef nrw arw dng orf raf rw2 pef srw"),
    "images in a format that is not read, such as JPEG XL": _suffixes("jxl jp2 j2k psd svg exr hdr dcm fits ico tga"),
    "label or split files that were not used (name one itself to use it)": TABLES | _suffixes("xls ods xml mat"),
    "archives, which must be unpacked first": ARCHIVES,
}
VISITS = 8  # Links may lead to one folder so often. A web of them could have more paths than can ever be walked.
CLUTTER = frozenset(  # What file managers, systems and network storage keep for themselves.
    {"__macosx", "__pycache__", "thumbs.db", "desktop.ini", "$recycle.bin", "recycler", "system volume information"}
    | {"lost+found", "@eadir", "#recycle", "#snapshot", "@recycle", "@recently-snapshot", "@__thumb"}
)
CONTAINERS = ("images", "imgs")  # A subfolder with such a name only holds images, and is not a class.
_CHARACTER = re.compile(r"character\d+")  # Omniglot numbers the classes within each alphabet, so the path names them.
SET_APART = UNSURE, UNKNOWN, UNREADABLE = "_unsure", "_unknown", "_unreadable"  # By `classify --sort`.
UNCHECKED = (
    "Their labels may be guesses of `classify`. Once you have checked them all, copy a sorting's class folders "
    "elsewhere, or keep only a table's paths and labels."
)

Places = dict[Path, tuple[str, ...]]  # A folder of images → the nodes above its class, and then the class.


class LabelledFile(NamedTuple):
    """An image file with its class.

    Attributes:
        path: The file.
        label: The name of the class.
        ancestors: The nodes above the class in a class tree, outermost first.
        unchecked: Whether the label may be a guess of ``classify`` that nobody has confirmed.
        group: The station, patient or day that the user has put the photo under, or ``""``.
    """

    path: Path
    label: str
    ancestors: tuple[str, ...] = ()
    unchecked: bool = False
    group: str = ""


def clean_name(name: str) -> str:
    """Strip a name and bring it to Unicode's composed form, since macOS stores accents apart from their letters."""
    return unicodedata.normalize("NFC", name.strip())


def _entries(folder: Path) -> list[tuple[Path, bool]] | None:
    """Return the folder's contents sorted by name, each with whether it is a folder, or ``None`` if it is closed to us.

    Hidden files, Office's lock files and the clutter of file managers are left out.
    """
    try:
        with os.scandir(folder) as found:
            kept = [e for e in found if not e.name.startswith((".", "~$")) and e.name.lower() not in CLUTTER]
    except OSError:
        return None
    kept.sort(key=lambda entry: clean_name(entry.name))
    # An entry's own test raises on a link that leads to itself.
    return [(folder / e.name, is_folder(Path(e)) if e.is_symlink() else e.is_dir()) for e in kept]


def subfolders(folder: Path) -> list[Path]:
    """Return the visible folders directly inside ``folder``."""
    return [path for path, has_entries in _entries(folder) or () if has_entries]


def walk(folder: Path, depth: int | None = None) -> Iterator[Path]:
    """Yield every visible file down to ``depth`` folders below, or at any depth by default, in a fixed order.

    Links are followed, unless they lead back to a folder above. A folder that cannot be entered is yielded in the place
    of its files, so that the caller reports it as skipped.
    """
    visits = Counter[str]()

    def inside(place: Path, above: tuple[str, ...]) -> Iterator[Path]:
        real = os.path.realpath(place)
        if real in above:
            return
        visits[real] += 1
        if len(above) > limits.DEPTH or visits[real] > VISITS or (entries := _entries(place)) is None:
            yield place
            return
        for path, has_entries in entries:
            if not has_entries:
                yield path
            elif depth is None or len(above) < depth:
                yield from inside(path, (*above, real))

    return inside(folder, ())


def holds_image(path: Path) -> bool:
    """Return whether the file is an image, judging by its extension.

    Only a file with no extension is judged by its header, since RAW photos have the header of a TIFF. A broken link
    counts, so that it is reported as unreadable. A pipe does not, since reading it would never end.
    """
    suffix = path.suffix.lower()
    if suffix in SUFFIXES:
        return is_file(path) or not os.path.exists(path)  # noqa: PTH110  # Path's own test may raise.
    return not suffix[1:2].isalpha() and is_file(path) and format_of(path) is not None


def why_no_image(path: Path) -> str:
    """Return the reason that the user is given for skipping something that is not a readable image."""
    if is_folder(path):
        return f"folders that cannot be opened, lie over {limits.DEPTH} deep, or are linked to over {VISITS} times"
    reasons = (why for why, suffixes in WHY_NOT.items() if path.suffix.lower() in suffixes)
    return next(reasons, "files that are no images")


def find_images(folder: Path, skipped: Skipped | None = None) -> Iterator[Path]:
    """Yield every image under ``folder``, and note the other files in ``skipped``."""
    for path in walk(folder):
        if holds_image(path):
            yield path
        elif skipped is not None:
            skipped.add(why_no_image(path), path)


def _empty_folders(root: Path, filled: set[Path]) -> Iterator[Path]:
    """Yield the outermost folders under ``root`` that are not among the ``filled`` ones."""
    for folder in subfolders(root):
        yield from _empty_folders(folder, filled) if folder in filled else [folder]


def labelled_images(root: Path, skipped: Skipped, group_level: int | None = None) -> list[LabelledFile]:
    """Return the images under ``root``, each labelled with the name of the folder that holds it.

    If one name occurs under several parents, as in ``cat/black`` and ``dog/black``, the whole path is the label.
    ``group_level`` counts from 1 the level of folders that names groups and not classes. 0 says that none does.
    """
    require(root.is_dir(), f"{root} is not a folder. Give a folder with one sub-folder of images a class.")
    paths = list(find_images(root, skipped))
    others = f" It has only {skipped}." if skipped else ""
    require(bool(paths), f"{root} holds no images.{others} Put each class's images in a sub-folder of its own.")
    loose = [path.name for path in paths if path.parent == root]
    require(not loose, f"{listing(loose)} in {root} belong to no class. Move them into class folders, or list them.")

    folders = {path.parent for path in paths}
    filled = {above for folder in folders for above in (folder, *folder.parents)}
    skipped.add("folders with no image, which are no classes", *_empty_folders(root, filled))
    places = {folder: _place(folder.relative_to(root)) for folder in folders}
    apart = {folder for folder, place in places.items() if set(SET_APART) & set(place)}
    if apart:
        count = sum(path.parent in apart for path in paths)
        log.warning("%d photos in %s of %s have no sure label, and are left out.", count, listing(SET_APART), root)
        paths, places = [p for p in paths if p.parent not in apart], {f: places[f] for f in places.keys() - apart}
    if group_level is None:
        _refuse_repeated_names(root, {place for place in places.values() if not _CHARACTER.fullmatch(place[-1])})
    places, groups = _without_level(root, places, group_level or 0)
    _warn_of_two_depths(root, set(places.values()))
    uses = Counter(place[-1] for place in set(places.values()))
    alone = {name for name, count in uses.items() if count == 1 and not _CHARACTER.fullmatch(name)}
    labels = {folder: place[-1] if place[-1] in alone else "/".join(place) for folder, place in places.items()}
    return [LabelledFile(p, labels[p.parent], places[p.parent][:-1], group=groups[p.parent]) for p in paths]


def _without_level(root: Path, places: Places, level: int) -> tuple[Places, dict[Path, str]]:
    """Take one level out of each folder's place, and return the names that stood there too."""
    depths = set(map(len, places.values()))
    if not level or depths <= {1}:  # Plain class folders may be given beside grouped ones.
        return places, dict.fromkeys(places, "")
    shallow = min(places.values(), key=lambda place: (len(place), place))
    remedy = f"It needs a folder of the group and one of the class, and {root} has {'/'.join(shallow)}."
    require(min(depths) >= max(level, 2), f"--group_level {level} is deeper than the folders. {remedy}")
    rests = {folder: place[: level - 1] + place[level:] for folder, place in places.items()}
    return rests, {folder: place[level - 1] for folder, place in places.items()}


def _refuse_repeated_names(root: Path, places: set[tuple[str, ...]]) -> None:
    """Stop if the last folders repeat their names under several parents. Those may be stations, or kinds of class.

    A single repeated name among others, as in ``apple/healthy`` and ``corn/healthy``, gets only a warning.
    """
    uses = Counter(place[-1] for place in places)
    repeated = sorted((place for place in places if uses[place[-1]] > 1), key=lambda place: place[::-1])
    if not repeated:
        return
    one, other = repeated[:2]
    level = next((level for level, (a, b) in enumerate(zip(one, other, strict=False), 1) if a != b), 1)
    message = (
        f"{root} has the same class names under several folders, such as {'/'.join(one)} and {'/'.join(other)}. If "
        f"those folders are stations, patients or days, pass --group_level {level}. If the last ones are, pass "
        f"--group_level {len(one)}. To keep them all as separate classes, pass --group_level 0 (in a config, "
        "data.group_level)."
    )
    one_name = len({place[-1] for place in repeated}) == 1
    require(one_name and len(repeated) <= max(len(places) / 2, 2), message)
    log.warning("%s", message)


def _place(relative: Path) -> tuple[str, ...]:
    """Return the groups and then the class that a folder stands for. A last part such as ``images`` is dropped."""
    names = tuple(map(clean_name, relative.parts))
    return names[:-1] if len(names) > 1 and names[-1].lower() in CONTAINERS else names


def _warn_of_two_depths(root: Path, places: set[tuple[str, ...]]) -> None:
    """Warn of class folders that lie inside another class's folder."""
    inner = sorted("/".join(place) for place in places if any(place[:depth] in places for depth in range(len(place))))
    if inner:
        remedy = "If it is the same class, move its images up."
        log.warning("In %s, a folder inside a class is a class of its own: %s. %s", root, listing(inner), remedy)


def parents_of_classes(paths: Sequence[Path], labels: Sequence[Hashable]) -> dict[Hashable, tuple[str, ...]]:
    """Infer a class tree from labelled files, as the names of the folders above each class's own folder.

    Folders that all classes share are left out. The result is empty unless the files of each class lie in one folder
    that is named after it.
    """
    homes = set(zip(labels, (path.parent for path in paths), strict=True))
    if len(homes) > len(set(labels)) or any(clean_name(home.name) != str(label) for label, home in homes):
        return {}
    levels = zip(*(home.parent.parts for _, home in homes), strict=False)
    depth = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
    return {label: tuple(map(clean_name, home.parent.parts[depth:])) for label, home in homes}
