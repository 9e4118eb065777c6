"""Reading a labelling project as a set of examples, by finding the file of each photo that its log has labelled."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from hypmetric.errors import listing, require
from hypmetric.files.decisions import NO_CLASS
from hypmetric.files.project import FOLDER, Project
from hypmetric.files.storage import file_hash
from hypmetric.images.folders import LabelledFile, find_images
from hypmetric.readers.manifests import Example, Listing, Withdrawn

MOVED = "If the photos have moved, run `hypmetric label` on their folder with this project, which finds them again."


def find_photos(project: Project, keys: Iterable[str], searched: Iterable[Path] = ()) -> dict[str, Path]:
    """Return the file of each of these photos that can be found by its content.

    Each is looked for where it was last seen, and then in all the project's folders, apart from the ``searched`` files.
    """
    places, wanted, tried = project.places(), set(keys), {path.absolute() for path in searched}

    def candidates() -> Iterator[Path]:
        yield from (path for key in sorted(wanted) for path in places.get(key, ()) if key in wanted)
        yield from (path for folder in places.get(FOLDER, ()) if folder.is_dir() for path in find_images(folder))

    found = {}
    for path in candidates():
        if not wanted:
            break
        with suppress(OSError):
            if path not in tried and (key := file_hash(path)) in wanted:
                found[key] = path
                wanted.remove(key)
        tried.add(path)
    return found


def add_project(folder: Path, found: Listing) -> None:
    """Add a project's labels to the listing. Its photos with no label have no part in it."""
    project = Project(folder)
    decisions, places = project.decisions(), project.places()
    require(any(decisions.labels.values()), f"The project {folder} has no labels yet. Give some by `hypmetric label`.")
    files, lost = find_photos(project, decisions.handled), []
    for key, label in decisions.labels.items():
        path = files.get(key) or places.get(key, [Path(key)])[-1]
        lost += [] if key in files else [path]
        if label == NO_CLASS:
            found.withdrawn[key] = Withdrawn(files.get(key), no_class=True)
        else:
            file = LabelledFile(path, label, tuple(decisions.classes[label]), occasion=decisions.groups.get(key, ""))
            example = Example(file, "")
            (found.examples if key in files else found.missing).append(example)
    require(bool(found.examples), f"None of the photos of {folder} is found, such as {listing(lost, 3)}. {MOVED}")
    found.skipped.add(f"photos that {folder} has labelled, and that are not found", *lost)
    empty = sorted(decisions.classes.keys() - set(decisions.labels.values()))
    found.skipped.add(f"classes of {folder} with no photo, unless --classes names them", *empty)
    removed = decisions.handled.keys() - decisions.labels.keys()  # Other sets of examples may still have these.
    found.withdrawn |= {key: Withdrawn(files.get(key), no_class=False) for key in removed}
    found.read.setdefault("a labelling project", []).append(folder)
