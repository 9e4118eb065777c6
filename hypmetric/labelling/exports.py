"""What comes out of a project: the table, sorted folders, the classifier, and tasks for Label Studio."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from hypmetric.errors import InputError, require
from hypmetric.files import destinations
from hypmetric.files.outputs import free_numbered, write_output
from hypmetric.files.spreadsheet import csv_file
from hypmetric.labelling.label_studio import write_tasks
from hypmetric.labelling.sorting import Sorting
from hypmetric.labelling.steps import photos_in_words
from hypmetric.labelling.workspace import Workspace
from hypmetric.predictor.labelled import LabelledPhoto, table
from hypmetric.predictor.policy import Policy
from hypmetric.predictor.tree import ClassTree
from hypmetric.runtime.console import log


class Result(NamedTuple):
    """The label of each file in the folder. The photos' class numbers are positions in ``classes``."""

    photos: list[LabelledPhoto]
    classes: list[str]
    tree: ClassTree

    def rows(self) -> list[list[str]]:
        """Return the header and the rows that ``classify`` would write. Photos of no class are unknown too."""
        policy = Policy(unknown=any(photo.unknown for photo in self.photos))
        return list(table(self.photos, self.classes, self.tree, policy))


def result(workspace: Workspace) -> Result:
    """Give each file a person's label where it has one, and otherwise the guess of an up-to-date classifier."""
    (decisions, guesses), album = workspace.finish(), workspace.album
    classes = sorted(decisions.classes)
    tree = ClassTree(classes, [decisions.classes[name] for name in classes])
    numbers, nodes = ({name: number for number, name in enumerate(names)} for names in (classes, tree.names))

    def labelled(path: Path) -> LabelledPhoto:
        key = album.keys[path]
        photo = LabelledPhoto(path, key, album.errors.get(path, ""))
        if photo.error:
            return photo
        predictor = guesses.predictor
        if predictor:  # It knows only the classes that have photos, so its numbers differ.
            guess = guesses.photos[key]
            ranking = [(numbers[predictor.classes[number]], probability) for number, probability in guess.ranking]
            group = nodes[predictor.tree.names[guess.group]]
            photo = guess._replace(path=path, ranking=ranking, predicted=ranking[0][0], group=group)
        return photo.as_given(numbers.get(decisions.labels[key]), tree) if key in decisions.labels else photo

    return Result(list(map(labelled, workspace.paths)), classes, tree)


def _table(workspace: Workspace, path: Path) -> str:
    write_output(path, csv_file(result(workspace).rows()))
    return f"Wrote the table {path}"


def _folders(workspace: Workspace, path: Path) -> str:
    photos, classes, _ = result(workspace)
    return Sorting(path, photos, classes).carry_out(link=False, classifiers=[])


def _classifier(workspace: Workspace, path: Path) -> str:
    predictor = workspace.classifier()
    if predictor is None:
        raise InputError("There is no classifier yet. Label photos of at least two classes.")
    predictor.save(path)
    return f"Saved the classifier as {path}"


def _label_studio(workspace: Workspace, path: Path) -> str:
    photos, classes, _ = result(workspace)
    return write_tasks(path, [photo for photo in photos if not photo.error], classes, workspace.tone_mapping)


# Each kind of export, with the function that writes it and its usual name.
EXPORTS: dict[str, tuple[Callable[[Workspace, Path], str], str]] = {
    "table": (_table, "labels.csv"),
    "folders": (_folders, "sorted"),
    "classifier": (_classifier, "classifier.pt"),
    "label_studio": (_label_studio, "label_studio.json"),
}


def export(workspace: Workspace, kind: str, path: Path | None = None) -> tuple[Path, str]:
    """Write one export, by default into the project's ``export`` folder. Return its path, and a sentence on it."""
    require(kind in EXPORTS, f"There is no export '{kind}'. Choose one of {', '.join(EXPORTS)}.")
    write, name = EXPORTS[kind]
    if path is None:
        path = workspace.project.folder / "export" / name
        if kind == "folders" and os.path.lexists(path):  # An earlier sorting is never changed.
            path = free_numbered(path)
    elif kind == "folders":
        inside = any(path.resolve().is_relative_to(root.resolve()) for root in workspace.roots)
        require(not inside, f"{path} lies among the photos, which would then be there twice. Sort elsewhere.")
        destinations.require_writable_folder("the export", path)
        destinations.require_outside_results(path / "report.html", "the export")
    else:
        require(kind != "label_studio" or path.suffix == ".json", "Label Studio needs a name that ends in .json.")
        destinations.require_safe_files({"the export": path}, workspace.album.keys)
    said = write(workspace, path)
    lost = workspace.lost(workspace.project.decisions())
    if lost:
        log.warning("The export lacks %s that you have labelled, and that cannot be found.", photos_in_words(lost))
    return path, said
