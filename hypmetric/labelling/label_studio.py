"""Writing labelled photos as tasks for Label Studio, with the labelling interface whose names they refer to."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote
from xml.etree import ElementTree

from hypmetric.errors import listing, require
from hypmetric.files.outputs import write_output
from hypmetric.files.storage import atomic_path, json_text
from hypmetric.files.text import printable
from hypmetric.images.decoding import format_of, load_image, read_photo
from hypmetric.images.identity import key_of
from hypmetric.images.tone_mapping import ToneMapping
from hypmetric.predictor.labelled import LabelledPhoto
from hypmetric.runtime.console import progress

SHOWN = {".bmp": "BMP", ".gif": "GIF", ".jpg": "JPEG", ".jpeg": "JPEG", ".png": "PNG", ".webp": "WEBP"}
QUALITY = 92


def _is_shown(path: Path) -> bool:
    """Return whether Label Studio can show the file. Phones' JPEG files may count as MPO."""
    return path.suffix.lower() in SHOWN and format_of(path) in (*SHOWN.values(), "MPO")


def _as_jpeg(photo: LabelledPhoto, folder: Path, tone_mapping: ToneMapping) -> Path:
    """Return a copy that Label Studio can show. It is named by its key, so one from an earlier export serves again."""
    copy = folder / f"{photo.key[:16]}.jpg"
    if not copy.exists():
        data = read_photo(photo.path)
        require(key_of(data) == photo.key, f"{photo.path} has changed since it was labelled. Export again.")
        with atomic_path(copy) as temporary:
            load_image(data, photo.path, tone_mapping=tone_mapping).save(temporary, "JPEG", quality=QUALITY)
    return copy


def _task(photo: LabelledPhoto, address: str, names: Sequence[str]) -> dict[str, Any]:
    """Return a task with a person's label as its annotation, or with the guess as a prediction, if not unknown."""
    task: dict[str, Any] = {"data": {"image": f"/data/local-files/?d={address}"}}
    region = {"from_name": "label", "to_name": "image", "type": "choices"}
    choice = [region | {"value": {"choices": [names[number]]}} for number, _ in photo.ranking[:1]]
    if photo.given:
        task["annotations"] = [{"result": choice}]  # It is empty for a photo of no class.
    elif choice and not photo.unknown:
        task["predictions"] = [{"result": choice, "score": photo.ranking[0][1], "model_version": "hypmetric"}]
    return task


def _interface(names: Sequence[str]) -> str:
    view = ElementTree.Element("View")
    ElementTree.SubElement(view, "Image", name="image", value="$image")
    choices = ElementTree.SubElement(view, "Choices", name="label", toName="image")
    choices.extend(ElementTree.Element("Choice", value=name) for name in names)
    ElementTree.indent(view)
    return ElementTree.tostring(view, "unicode") + "\n"


def write_tasks(path: Path, photos: Sequence[LabelledPhoto], classes: Sequence[str], tone_mapping: ToneMapping) -> str:
    """Write the tasks to ``path``, after all that they need. Return how to set Label Studio up for them."""
    require(bool(photos), "None of the photos can be read, so there are no tasks.")
    names, copies = list(map(printable, classes)), path.absolute().with_name(f"{path.stem}_files")
    files = [
        one.path if _is_shown(one.path) else _as_jpeg(one, copies, tone_mapping)
        for one in progress(photos, "Exporting")
    ]
    originals = [os.path.normpath(file.parent) for file in files if file.parent != copies]
    storages = [Path(os.path.commonpath(originals))] if originals else []
    storages += [copies] if len(originals) < len(files) else []
    root = os.path.commonpath([folder.parent for folder in storages])  # It serves only folders below that root.
    addresses = (quote(os.fsencode(Path(os.path.relpath(file, root)).as_posix())) for file in files)
    write_output(path.with_suffix(".xml"), _interface(names))
    write_output(path, json_text([_task(*pair, names) for pair in zip(photos, addresses, strict=True)]))
    served = f"In Label Studio, set the document root to {root}, and add {listing(storages)} as local storage."
    return f"Wrote the tasks {path} and their interface {path.with_suffix('.xml').name}. {served}"
