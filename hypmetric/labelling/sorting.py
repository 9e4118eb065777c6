"""``classify --sort``: copying or linking each photo into a folder that is named after its label.

No file is moved or overwritten, and no photo ends up under two labels. The folder's hidden record says where each
photo was put, so that a photo that a person has moved since can be told from one that is still a guess.
"""

import os
import re
import shutil
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import count
from pathlib import Path
from typing import Any

from hypmetric.encoders.photos import content_key
from hypmetric.errors import listing, require
from hypmetric.files.outputs import numbered, read_record, save_record, writing_in
from hypmetric.files.storage import atomic_path
from hypmetric.images.folders import SET_APART, UNKNOWN, UNREADABLE, UNSURE, find_images
from hypmetric.labelling.labelled import Labelled
from hypmetric.runtime.console import log, progress

_DEVICES = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)  # Windows reserves these names.
_ELSEWHERE = "Give --sort a new folder, or remove that one."


def folder_names(classes: Sequence[object]) -> list[str]:
    """Return a folder name for each class that is valid on every system, and unique even if case is ignored."""
    taken, names = set(SET_APART), []
    for label in classes:
        plain = re.sub(r'[\x00-\x1f<>:"/\\|?*]|^\.|[. ]$', "_", str(label))
        plain = os.fsencode(plain)[:200].decode(errors="ignore") or "_"  # File systems allow 255 bytes.
        plain = f"_{plain}" if _DEVICES.fullmatch(plain) else plain
        offered = (plain if number == 1 else f"{plain} ({number})" for number in count(1))
        names.append(next(name for name in offered if _folded(name) not in taken))
        taken.add(_folded(names[-1]))
    return names


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _place(photo: Labelled, names: list[str]) -> str:
    """Return the sub-folder for a photo. Those that need review are set apart under ``UNSURE``."""
    if photo.error or photo.unknown or not photo.ranking:
        return UNREADABLE if photo.error else UNKNOWN
    name = names[photo.ranking[0][0]]
    return f"{UNSURE}/{name}" if photo.needs_review else name


def _present(root: Path) -> dict[str, list[str]]:
    """Map the content key of each photo under ``root`` to the sub-folders that hold it, one for each copy."""
    found = defaultdict(list)
    for path in find_images(root) if root.is_dir() else ():
        found[content_key(path)].append(unicodedata.normalize("NFC", path.parent.relative_to(root).as_posix()))
    return found


def without_sorted(paths: list[Path], root: Path) -> list[Path]:
    """Return the photos that do not lie under ``root``, which may be inside the folder that is being labelled."""
    resolved = root.resolve()
    kept = [path for path in paths if not path.parent.resolve().is_relative_to(resolved)]
    require(bool(kept), f"All the photos are in {root} already. Give --sort another folder.")
    if len(kept) < len(paths):
        log.info("%d photos in %s are sorted already, and are left out.", len(paths) - len(kept), root)
    return kept


def require_same_sorting(root: Path, paths: Iterable[Path], classifier: str) -> None:
    """Refuse a folder into which another classifier has sorted any of these photos.

    ``classifier`` is a hash that identifies this one, so the check can run before any photo is encoded.
    """
    record = read_record(root)
    if record.get("sorted") and classifier not in record.get("classifiers", ()):
        again = _present(root).keys() & record["sorted"].keys() & set(map(content_key, paths))
        require(not again, f"{root} holds another classifier's sorting of {len(again):,} of these photos. {_ELSEWHERE}")


class Sorting:
    """A plan that gives each photo a folder under ``root``. Making it checks the plan and writes nothing."""

    def __init__(self, root: Path, photos: Sequence[Labelled], classes: Sequence[object]) -> None:
        self.root, names = root, folder_names(classes)
        self.places = [(photo, _place(photo, names)) for photo in photos if _can_be_opened(photo.path)]
        self._names: dict[Path, Iterator[Path]] = {}
        self._require_room(_present(root), read_record(root))

    def _require_room(self, present: dict[str, list[str]], record: dict[str, Any]) -> None:
        """Refuse a link that leads out of the folder, and a photo that is in the folder under another label."""
        root, put = self.root, record.get("sorted", {})
        remedy = "Remove it, or sort into another folder."
        for folder in {root / place for _, place in self.places}:
            inside = folder.resolve().is_relative_to(root.resolve())
            require(inside, f"{folder} is a link that leads out of {root}. {remedy}")
        # If we once put a photo in this very place and it lies elsewhere now, a person has moved it. That is allowed.
        others = [
            photo.path
            for photo, place in self.places
            if photo.key in present and place not in (*present[photo.key], put.get(photo.key, {}).get("folder"))
        ]
        require(not others, f"{root} holds a different sorting of {listing(others, 3)}. {_ELSEWHERE}")

    def carry_out(self, link: bool, classifiers: list[str]) -> str:
        """Copy or link the photos that are not there yet, and return a sentence on how many went where.

        ``classifiers`` are the hashes under which this classifier may sort into the folder again.
        """
        with writing_in(self.root) as record:
            present = _present(self.root)
            self._require_room(present, record)  # Another command may have sorted into it since.
            record["classifiers"] = sorted({*record.get("classifiers", ()), *classifiers})
            for photo, place in self.places:
                record.setdefault("sorted", {})[photo.key] = {"folder": place, "guess": not photo.checked}
            # The record is saved before any photo, so that no interruption leaves guesses that pass for labels.
            save_record(self.root, record)
            counts = Counter[str]()
            for photo, place in progress(self.places, "Sorting"):
                if present.get(photo.key):
                    present[photo.key].pop()
                else:
                    self._put(photo.path, self.root / place, link)
                    counts[place.partition("/")[0]] += 1
        apart = "".join(f", {counts[name]} of them in {name}" for name in SET_APART if counts[name])
        there = f" {already} were there already." if (already := len(self.places) - counts.total()) else ""
        return f"{'Linked' if link else 'Copied'} {counts.total()} photos into {self.root}{apart}.{there}"

    def _put(self, source: Path, folder: Path, link: bool) -> None:
        """Copy or link one photo into ``folder``. If its name is taken, the next free number is added to it."""
        folder.mkdir(parents=True, exist_ok=True)
        own = folder / source.name
        names = self._names.setdefault(own, (own if n == 1 else numbered(own, f" ({n})") for n in count(1)))
        target = next(name for name in names if not os.path.lexists(name))
        if link:
            target.symlink_to(source.resolve())
        else:
            with atomic_path(target) as temporary:
                shutil.copyfile(source, temporary)
                os.utime(temporary, ns=(source.stat().st_atime_ns, source.stat().st_mtime_ns))  # Albums sort by it.


def _can_be_opened(path: Path) -> bool:
    if not (opens := path.is_file() and os.access(path, os.R_OK)):
        log.warning("%s cannot be opened, so it is not sorted.", path)
    return opens
