"""``classify --sort``: copying or linking each photo into a folder that is named after its label.

No file is moved or overwritten, and no photo ends up under two labels. The copies are made in a hidden folder,
and appear only once they are all there. The folder's hidden record says where each
photo was put, so that a photo that a person has moved since can be told from one that is still a guess.
"""

import os
import re
import shutil
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

from hypmetric.errors import listing, require
from hypmetric.files.outputs import numbered, read_record, save_record, writing_in
from hypmetric.files.storage import behind_links, flush_to_disk, holding
from hypmetric.files.text import printable
from hypmetric.images.folders import SET_APART, UNKNOWN, UNREADABLE, UNSURE, find_images
from hypmetric.images.identity import both_keys, photo_key, photo_keys
from hypmetric.predictor.labelled import LabelledPhoto
from hypmetric.runtime.console import log, progress

_DEVICES = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)  # Windows reserves these names.
DRAFT = ".unfinished"
_ELSEWHERE = "Give --sort a new folder, or remove that one."


def folder_names(classes: Sequence[object]) -> list[str]:
    """Return a folder name for each class that is valid on every system, and unique even if case is ignored."""
    taken, names = set(SET_APART), []
    for label in classes:
        plain = re.sub(r'[\x00-\x1f<>:"/\\|?*]|^\.|[. ]$', "_", printable(str(label), "_"))
        plain = os.fsencode(plain)[:200].decode(errors="ignore") or "_"  # File systems allow 255 bytes.
        plain = f"_{plain}" if _DEVICES.fullmatch(plain) else plain
        offered = (plain if number == 1 else f"{plain} ({number})" for number in count(1))
        names.append(next(name for name in offered if _folded(name) not in taken))
        taken.add(_folded(names[-1]))
    return names


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _place(photo: LabelledPhoto, names: list[str]) -> str:
    """Return the sub-folder for a photo. Those that need review are set apart under ``UNSURE``."""
    if photo.error or photo.unknown or not photo.ranking:
        return UNREADABLE if photo.error else UNKNOWN
    name = names[photo.ranking[0][0]]
    return f"{UNSURE}/{name}" if photo.needs_review else name


def _present(root: Path) -> dict[str, list[str]]:
    """Map the key of each photo under ``root`` to the sub-folders that hold it, one for each copy."""
    found, paths = defaultdict(list), list(find_images(root)) if root.is_dir() else []
    for key, path in zip(photo_keys(paths), paths, strict=True):
        found[key].append(unicodedata.normalize("NFC", path.parent.relative_to(root).as_posix()))
    return found


def _entry(record: dict[str, Any], photo: Path) -> dict[str, Any]:
    """Return what a folder's record says of where a photo was put, if anything."""
    return next(filter(None, map(record["sorted"].get, both_keys(photo))), {}) if record.get("sorted") else {}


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
        again = _present(root).keys() & photo_keys([path for path in paths if _entry(record, path)])
        require(not again, f"{root} holds another classifier's sorting of {len(again):,} of these photos. {_ELSEWHERE}")


class Sorting:
    """A plan that gives each photo a folder under ``root``. Making it checks the plan and writes nothing."""

    def __init__(self, root: Path, photos: Sequence[LabelledPhoto], classes: Sequence[object]) -> None:
        self.root, names = root, folder_names(classes)
        self.places = [(photo, _place(photo, names)) for photo in photos if _can_be_opened(photo.path)]
        self._names: dict[Path, Iterator[Path]] = {}
        self._require_room(_present(root), read_record(root))

    def _require_room(self, present: dict[str, list[str]], record: dict[str, Any]) -> None:
        """Refuse a link that leads out of the folder, and a photo that is in the folder under another label."""
        root = self.root
        remedy = "Remove it, or sort into another folder."
        for folder in {root / place for _, place in self.places}:
            inside = folder.resolve().is_relative_to(root.resolve())
            require(inside, f"{folder} is a link that leads out of {root}. {remedy}")
        # If we once put a photo in this very place and it lies elsewhere now, a person has moved it. That is allowed.
        others = [
            photo.path
            for photo, place in self.places
            if place not in present.get(photo.key, [place]) and place != _entry(record, photo.path).get("folder")
        ]
        require(not others, f"{root} holds a different sorting of {listing(others, 3)}. {_ELSEWHERE}")

    def carry_out(self, link: bool, classifiers: list[str]) -> str:
        """Copy or link the photos that are not there yet, and return a sentence on how many went where.

        ``classifiers`` are the hashes under which this classifier may sort into the folder again.
        """
        root = behind_links(self.root)
        draft = root / DRAFT if root.exists() else root.with_name(f".{root.name[:50]}{DRAFT}")
        with _fresh_folder(draft):
            made = self._fill(draft, link)
            with writing_in(draft) as record:
                self._note(record, classifiers)
            try:
                draft.rename(root)
            except OSError:  # The folder is there already.
                self._move_in(made, classifiers)
        counts = Counter(place.partition("/")[0] for _, place in made)
        apart = "".join(f", {counts[name]} of them in {name}" for name in SET_APART if counts[name])
        already = len(self.places) - len(made)
        there = f" {already} were there already." if already else ""
        return f"{'Linked' if link else 'Copied'} {len(made)} photos into {self.root}{apart}.{there}"

    def _note(self, record: dict[str, Any], classifiers: list[str]) -> None:
        record["classifiers"] = sorted({*record.get("classifiers", ()), *classifiers})
        for photo, place in self.places:
            record.setdefault("sorted", {})[photo.key] = {"folder": place, "guess": not photo.checked}

    def _fill(self, draft: Path, link: bool) -> list[tuple[Path, str]]:
        """Put the photos that the sorting lacks into ``draft``, and return each new file with its place."""
        present, made = _present(self.root), []
        for photo, place in progress(self.places, "Sorting"):
            if present.get(photo.key):
                present[photo.key].pop()
                continue
            target = self._free_name(draft / place / photo.path.name)
            if link:
                target.symlink_to(photo.path.resolve())
            else:
                _copy(photo.path, target)
            is_same = bool(photo.error) or photo_key(target) == photo.key
            require(is_same, f"{photo.path} has changed since it was labelled, so nothing is sorted. Try again.")
            made.append((target, place))
        return made

    def _move_in(self, made: list[tuple[Path, str]], classifiers: list[str]) -> None:
        """Move the new files into a folder that has others. Its record shows if that is interrupted."""
        with writing_in(self.root) as record:
            self._require_room(_present(self.root), record)  # Another command may have sorted into it since.
            self._note(record, classifiers)
            # The record is saved before any photo, so that no interruption leaves guesses that pass for labels.
            record["unfinished"] = True
            save_record(self.root, record)
            for file, place in made:
                file.rename(self._free_name(self.root / place / file.name))
            del record["unfinished"]

    def _free_name(self, own: Path) -> Path:
        """Return the path, with the next free number added if it is taken. Its folder is made."""
        own.parent.mkdir(parents=True, exist_ok=True)
        names = self._names.setdefault(own, (own if n == 1 else numbered(own, f" ({n})") for n in count(1)))
        return next(name for name in names if not os.path.lexists(name))


@contextmanager
def _fresh_folder(folder: Path) -> Iterator[None]:
    """Hold an empty folder against other commands, and remove whatever is left of it, also by one that was killed."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with holding(folder):
        shutil.rmtree(folder, ignore_errors=True)
        try:
            yield
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def _copy(source: Path, target: Path) -> None:
    shutil.copyfile(source, target)
    os.utime(target, ns=(source.stat().st_atime_ns, source.stat().st_mtime_ns))  # Albums sort by it.
    flush_to_disk(target)


def _can_be_opened(path: Path) -> bool:
    opens = path.is_file() and os.access(path, os.R_OK)
    if not opens:
        log.warning("%s cannot be opened, so it is not sorted.", path)
    return opens
