"""Clutter and shards are no classes, and what is ambiguous stops with its cause and a way on."""

import json
from pathlib import Path

import pytest
import samples
import torch

from hypmetric import InputError
from hypmetric.readers.column_names import LayoutFlags
from hypmetric.readers.layouts import list_examples


def classes(root="d", **flags):
    return sorted({example.file.label for example in list_examples(Path(root), LayoutFlags(**flags)).examples})


def test_a_recycle_bin_is_no_class():
    samples.photos(Path("d"), ["a", "b", "#recycle", "@Recycle", "#snapshot/a", "System Volume Information"], 1)
    assert classes() == ["a", "b"]


@pytest.mark.parametrize("name", ["unsorted", "To sort", "New folder (2)"])
def test_a_folder_of_what_awaits_its_class_stops(name):
    samples.photos(Path("d"), ["a", "b", name], 1)
    with pytest.raises(InputError, match="--allow_ambiguous"):
        classes()
    assert name in classes(allow_ambiguous=True)


def test_shards_stop_and_numbered_classes_do_not():
    images, labels = samples.pictures(3, 2)
    names = [f"{label:05d}" for label in labels]
    samples.folders(Path("d"), images, names, "{name}{number:04d}.png")
    with pytest.raises(InputError, match="shards"):
        classes()
    samples.folders(Path("signs"), images, names, "00000_{number:05d}.png")
    assert classes("signs") == classes(group_level=0) == sorted(set(names))


@pytest.fixture
def files():
    return [path.name for path in sorted(samples.photos(Path(), ["d"], 2).glob("d/*"))]


def test_class_among_the_ranks_of_a_taxonomy_stops(files):
    rows = [
        (name, "Aves", "Passeriformes", "Corvidae", kind) for name, kind in zip(files, ["jay", "rook"], strict=True)
    ]
    samples.table(Path("d/images.csv"), ["filename", "class", "order", "family", "species"], rows)
    with pytest.raises(InputError, match=r"'class' is a rank.*--label_column"):
        classes()
    assert classes(label_column="species") == ["jay", "rook"]


def test_other_tools_files_get_advice_that_can_be_followed(files):
    tasks = [{"data": {"image": name}, "annotations": []} for name in files]
    for contents, advice in ((tasks, "CSV or JSON-MIN"), ({"samples": [{"filepath": files[0]}]}, "DirectoryTree")):
        Path("export.json").write_text(json.dumps(contents))
        with pytest.raises(InputError, match=advice):
            classes("export.json")
    short = [{"image": f"/data/upload/1/{name}", "id": at, "choice": "ab"[at]} for at, name in enumerate(files)]
    Path("export.json").write_text(json.dumps(short))
    assert classes("export.json", label_column="choice") == ["a", "b"]
    Path("d/info.labels").write_text(json.dumps({"files": [{"path": name} for name in files]}))
    with pytest.raises(InputError, match=r"info\.labels holds labels in a form that is not read"):
        classes()
    torch.save({"jay": torch.randn(3, 8), "rook": torch.randn(4, 8)}, "by_class.pt")
    with pytest.raises(InputError, match="an array for each of jay, rook"):
        classes("by_class.pt")
    torch.save({"features": torch.randn(2, 8), "labels": ["jay", "rook"]}, "by_class.pt")
    assert list_examples(Path("by_class.pt"), LayoutFlags()).features[0].labels == ["jay", "rook"]
