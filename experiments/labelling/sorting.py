"""``--sort``: every photo in a folder of its label. Nothing is moved or overwritten."""

import filecmp
import os
import re
import shutil
import unicodedata
from collections import Counter
from collections.abc import Sequence
from itertools import count
from pathlib import Path

from hypmetric.console import log, progress
from hypmetric.errors import require
from hypmetric.experiments.labelling.labelled import Labelled
from hypmetric.files.storage import atomic_path

SET_APART = UNSURE, UNKNOWN, UNREADABLE = "_unsure", "_unknown", "_unreadable"
_DEVICES = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)  # Windows has no such files.


def folder_names(classes: Sequence[object]) -> list[str]:
    """For each class, one plain folder name that no other has, also on a disk that ignores case."""
    taken, names = set(SET_APART), []
    for label in classes:
        plain = re.sub(r'[\x00-\x1f<>:"/\\|?*]|^\.|[. ]$', "_", str(label))
        plain = os.fsencode(plain)[:200].decode(errors="ignore") or "_"  # File systems allow 255 bytes.
        plain = f"_{plain}" if _DEVICES.fullmatch(plain) else plain
        numbered = (plain if number == 1 else f"{plain} ({number})" for number in count(1))
        names.append(next(name for name in numbered if _folded(name) not in taken))
        taken.add(_folded(names[-1]))
    return names


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _place(photo: Labelled, names: list[str]) -> Path:
    if photo.error or photo.unknown:
        return Path(UNREADABLE if photo.error else UNKNOWN)
    name = names[photo.ranking[0][0]]
    return Path(UNSURE, name) if photo.hard else Path(name)


def _put(source: Path, folder: Path, link: bool, used: set[Path]) -> None:
    """Under its own name or a numbered one, unless an earlier sorting has put it there."""
    for number in count(1):
        target = folder / (source.name if number == 1 else f"{source.stem} ({number}){source.suffix}")
        if not os.path.lexists(target):
            break
        if target not in used and target.is_file() and filecmp.cmp(source, target, shallow=False):
            used.add(target)
            return
    used.add(target)
    if link:
        target.symlink_to(source.resolve())
    else:
        with atomic_path(target) as temporary:
            shutil.copyfile(source, temporary)
            os.utime(temporary, ns=(source.stat().st_atime_ns, source.stat().st_mtime_ns))  # Albums sort by it.


def sort_photos(photos: Sequence[Labelled], classes: Sequence[object], root: Path, link: bool) -> str:
    """Copy or link the photos into folders under ``root``, and say how many went where."""
    names = folder_names(classes)
    for photo in photos:
        if photo.error and not (photo.path.is_file() and os.access(photo.path, os.R_OK)):
            log.warning("%s cannot be opened, so it is not sorted.", photo.path)
    places = {p.path: _place(p, names) for p in photos if p.path.is_file() and os.access(p.path, os.R_OK)}
    for place in set(places.values()):
        inside = (root / place).resolve().is_relative_to(root.resolve())
        require(inside, f"{root / place} is a link that leads out of {root}. Remove it, or sort into another folder.")
    used: set[Path] = set()
    for path, place in progress(list(places.items()), "Sorting"):
        (root / place).mkdir(parents=True, exist_ok=True)
        _put(path, root / place, link, used)
    counts = Counter(place.parts[0] for place in places.values())
    apart = "".join(f", {counts[name]} of them in {name}" for name in SET_APART if counts[name])
    return f"{'Linked' if link else 'Copied'} {len(places)} photos into {root}{apart}."
