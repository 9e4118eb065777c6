"""Reading a labelling project as a set of examples, by finding the file of each photo that its log has labelled."""

from collections.abc import Collection, Iterable, Iterator
from itertools import chain
from pathlib import Path

from hypmetric.errors import listing, require
from hypmetric.files.decisions import NO_CLASS
from hypmetric.files.paths import is_file
from hypmetric.files.project import FOLDER, Project
from hypmetric.images.folders import LabelledFile, find_images
from hypmetric.images.identity import both_keys, photo_key
from hypmetric.readers.manifests import Example, Listing, Withdrawn

GROUPS = "groups"  # The project's note of the groups that folders or a later table have given its photos.
MOVED = "If the photos have moved, run `hypmetric label` on their folder with this project, which finds them again."


def likely_files(project: Project, keys: Collection[str]) -> Iterator[Path]:
    """Yield the files where these photos were last seen, and then all in the project's folders, each once."""
    places, tried = project.places(), set[Path]()
    last_seen = (path for key in sorted(keys) for path in places.get(key, ()))
    in_folders = (path for folder in places.get(FOLDER, ()) if folder.is_dir() for path in find_images(folder))
    for path in chain(last_seen, in_folders):
        if path not in tried and is_file(path):
            yield path
        tried.add(path)


def find_photos(project: Project, keys: Iterable[str], searched: Iterable[Path] = ()) -> dict[str, Path]:
    """Return the file of each of these photos that can be found by its content, apart from the ``searched`` files."""
    wanted, tried, found = set(keys), {path.absolute() for path in searched}, {}
    former = project.file_hashes()
    if wanted:
        for path in likely_files(project, wanted.copy()):
            key, file_hash = both_keys(path) if path not in tried else ("", "")
            for known_as in wanted & {key, former.get(file_hash, file_hash)}:
                found[known_as] = path
                wanted.remove(known_as)
            if not wanted:
                break
    return found


def add_project(folder: Path, found: Listing) -> None:
    """Add a project's labels to the listing. Its photos with no label have no part in it."""
    project = Project(folder)
    decisions, places = project.decisions(), project.places()
    require(any(decisions.labels.values()), f"The project {folder} has no labels yet. Give some by `hypmetric label`.")
    files, lost = find_photos(project, decisions.handled), []
    groups, now = decisions.groups | (project.note(GROUPS) or {}), {key: photo_key(path) for key, path in files.items()}
    found.decided |= decisions.classes.keys()
    for key, label in decisions.labels.items():
        path = files.get(key) or places.get(key, [Path(key)])[-1]
        lost += [] if key in files else [path]
        if label == NO_CLASS:
            found.withdrawn[now.get(key, key)] = Withdrawn(files.get(key), no_class=True)
        else:
            file = LabelledFile(path, label, tuple(decisions.classes[label]), group=groups.get(key, ""))
            example = Example(file, "")
            (found.examples if key in files else found.missing).append(example)
    require(bool(found.examples), f"None of the photos of {folder} is found, such as {listing(lost, 3)}. {MOVED}")
    found.skipped.add(f"photos that {folder} has labelled, and that are not found", *lost)
    empty = sorted(decisions.classes.keys() - set(decisions.labels.values()))
    found.skipped.add(f"classes of {folder} with no photo, unless --classes names them", *empty)
    removed = decisions.handled.keys() - decisions.labels.keys()  # Other sets of examples may still have these.
    found.withdrawn |= {now.get(key, key): Withdrawn(files.get(key), no_class=False) for key in removed}
    found.read.setdefault("a labelling project", []).append(folder)
