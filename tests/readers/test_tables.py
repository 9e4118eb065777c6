"""Tables and folders as labelling tools, spreadsheets and other projects write them."""

import io
import json
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import samples
import torch
from conftest import QUICK, results_of
from listing import read, write
from safetensors.torch import save_file

from hypmetric import ClassificationData, InputError
from hypmetric.datamodules.own_data import read_own
from hypmetric.readers.column_names import LayoutFlags

CLASSIFY = ["classify", "--encoder=identity", "--size=8"]
RUN = ["run", "folder", "--encoder.name=identity", "--encoder.size=8", "--model.controls=[cosine]", *QUICK]


def vectors(root, **columns):
    """The features, labels and splits of the labelled rows."""
    found = read_own(Path(root), LayoutFlags(**columns)).collections
    rows = [row for some in found for row in zip(some.source.array, some.labels, some.splits, strict=True) if row[1]]
    return [np.array(column) for column in zip(*rows, strict=True)]


@pytest.mark.parametrize(
    "text",
    [
        "path,label\na/1.png,café\nb/1.png,x y\n",
        "path,label\r\na\\1.png,café\r\n\r\n,\r\nb\\1.png,x y\x1a",
        "Label;Notes;File Name\ncafé;one, two;a/1.png\nx y;;b/1.png\n",
        'My photos\n\nPATH\tCLASS\n"a/1.png"\t café \nb/1.png\tx y\n',
        "sep=;\rpath;label;\ra/1.png;café;\rb/1.png;x y;\r",
        "Image,,\nExported,2025,\nid,file,class\n1,a/1.png,café\nid,file,class\n2,b/1.png,x y\n",
        'path,label,notes\na/1.png,café,"two\nlines, of notes"\nb/1.png,x y,5" wide\n',
        "a/1.png,café\nb/1.png,x y\n",
        "café;a/1.png\nx y;b/1.png\n",
        "# path label\n\na/1.png café\nb/1.png   x y\n",
        'path label\na/1.png café\nb/1.png "x y"\n',
        "filename, café, x y\na/1.png, 1, 0\nb/1.png, 0, 1\n",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_manifest_dialects(text, encoding, said):
    write({"a/1.png": None, "b/1.png": None, "m.csv": text.encode(encoding)})
    assert read("m.csv") == [("a/1.png", "café"), ("b/1.png", "x y")]
    assert ("is read as" in said()) == (encoding == "cp1252")


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("cp1251", ["круг", "квадрат", "треугольник"]),
        ("cp1250", ["żółw", "łoś"]),
        *(("cp1252", names) for names in (["Müller", "Öl", "Straße"], ["niño", "piña"], ["men’s", "€5"])),
    ],
)
def test_legacy_encodings(encoding, names):
    rows = "".join(f"{number}.png,{name}\n" for number, name in enumerate(names))
    write({f"{number}.png": None for number in range(3)} | {"m.csv": f"path,label\n{rows}".encode(encoding)})
    assert [label for _, label in read("m.csv")] == names


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("path,label\n,cat\n", "Line 2 .* no path"),
        ("path,label\na.png,red,ripe\n", "Line 2 .* more cells"),
        ("path,label,split\n\na.png,cat,later\n", "Line 3 .* the split 'later'"),
        ('path,label\na.png,cat\na.png,"dog\na.png,cat\n', "Line 3 .* quotation mark"),
        ('path,label,notes\na.png,cat,"odd\na.png,dog,\na.png,cat,odd"\n', "Line 2 .* quotation mark"),
        ('label,path\rcat,"a.png\rdog,a.png"\r', "Line 2 .* quotation mark"),
        ('id;label\na;"cat\na;dog"\n', "Line 2 .* quotation mark"),
        ("image,choice,id\na.png,cat,1\n", "labels. It has 'image', 'choice', 'id'. Name it with --label_column"),
        ("Foto,label\nz,cat\n", "It has 'Foto', 'label'. Name it with --path_column"),
        ("a.png 3 0 47\n", "--label_column"),
        (
            "path,label\nx.png,cat\ny.png,dog\n",
            r"None of the 2 images .* is in \. or the folders under it: x.png, y.png",
        ),
        ("path,label\n", "lists nothing"),
        ("", "empty"),
    ],
)
def test_a_manifest_that_cannot_be_trusted_is_refused(text, words):
    write({"a.png": None, "m.csv": text})
    with pytest.raises(InputError, match=words):
        read("m.csv")


def test_json_and_workbooks(said):
    rows = [{"file_name": "one/1.png", "label": "cat", "box": [1, 2, 3, 4]}, {"file_name": "two/2.png", "label": [7]}]
    write({"d/one/1.png": None, "d/two/2.png": None, "d/metadata.jsonl": "\r\n\r\n".join(map(json.dumps, rows))})
    expected = [("d/one/1.png", "cat"), ("d/two/2.png", "7")]
    assert read("d") == expected
    write({"d/all.json": json.dumps(rows, indent=1), "d/bad.jsonl": '{"a": 1}\n{"a"\n'})
    assert read("d/all.json") == expected
    with pytest.raises(InputError, match=r"Line 2 of d/bad\.jsonl is not JSON"):
        read("d/bad.jsonl")
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("Photos")
    for row in (["Survey"], [], [None, "Image ID", "Class"], [None, 1, "cat"], [], [None, 2.0, 7.0]):
        sheet.append(row)
    book.save("d/list.xlsx")
    assert read("d/list.xlsx") == expected
    assert "sheets other than 'Photos' (1): Sheet" in said()


def test_a_table_in_each_split_folder_and_unlabelled_splits(said):
    table = "filename, cat, dog, Unlabeled\n1.png, 1, 0, 0\n2.png, 0, 1, 0\n3.png, 0, 0, 1\n"
    write({f"d/{part}/{number}.png": None for part in ("train", "valid", "test") for number in (1, 2, 3)})
    write({"d/train/_classes.csv": table, "d/valid/_classes.csv": table})
    assert [row[1:] for row in read("d")] == [("cat", "train"), ("dog", "train"), ("cat", "val"), ("dog", "val")]
    assert "4 images of 2 classes (train 2, val 2)" in said()
    assert "splits with no labels (1): d/test (3 images)" in said()


@pytest.mark.parametrize("test", ["id\n0\n1\n", "id,label\n0,\n1,\n", "id,label\n0,-1\n1,-1\n"])
def test_ids_are_found_in_their_splits_folder_and_an_unlabelled_test_blocks_nothing(test, said):
    write({f"d/{part}_images/{number}.png": None for part in ("train", "test") for number in (0, 1)})
    write({"d/train.csv": "id,label\n0,a\n1,b\n", "d/test.csv": test, "d/sample_submission.csv": "id,label\n0,a\n"})
    assert read("d") == [("d/train_images/0.png", "a", "train"), ("d/train_images/1.png", "b", "train")]
    assert all(name in said() for name in ("d/test.csv", "d/sample_submission.csv", "d/test_images/0.png"))


def test_paths_from_another_machine(said):
    write({"d/images/my cat.png": None, "d/images/2.png": None, "d/more/3.png": None})
    paths = ["/data/upload/1/ad9e14b5-my%20cat.png", "C:\\old\\Images\\2.PNG", "/data/local-files/?d=more/3.png"]
    write({"d/export.csv": "choice,image\n" + "".join(f"{n},{path}\n" for n, path in enumerate(paths))})
    expected = [("d/images/my cat.png", "0"), ("d/images/2.png", "1"), ("d/more/3.png", "2")]
    assert read("d/export.csv", label_column="choice") == read("d", label_column="choice") == expected
    write({"d/twins.csv": "path,label\n/old/more/3.png,a\n/old/less/3.png,b\n"})
    assert read("d/twins.csv") == [("d/more/3.png", "a")]  # The other is missing, and is not taken for its namesake.
    write({"d/less/3.png": None, "d/ids.csv": "id,label\n3,a\n"})
    with pytest.raises(InputError, match=r"'3' could be d/less/3\.png, d/more/3\.png"):
        read("d/ids.csv")


def test_missing_files_give_one_message(cli, refused):
    photos = sorted(samples.photos(Path("p"), ["a", "b"], 20).rglob("*.png"))
    rows = [f"{path},{path.parent.name}\n" for path in photos] + [f"p/a/gone{n}.png,a\n" for n in range(30)]
    write({"m.csv": "path,label\n" + "".join(rows)})
    (line,) = [line for line in cli(*CLASSIFY, "p", "--support=m.csv").err.splitlines() if "gone" in line]
    assert "(30): p/a/gone0.png" in line
    assert "and 26 more" in line
    write({"m.csv": "path,label\n" + "".join(rows) + "p/c/1.png,c\n"})
    assert "No image of c was found" in refused(*CLASSIFY, "p", "--support=m.csv")


def test_the_layouts_of_cub_and_tiny_imagenet():
    write({"cub/images/01.a b/1.png": None, "cub/images/02.c/2.png": None, "cub/classes.txt": "1 01.a b\n2 02.c\n"})
    write({"cub/images.txt": "1 01.a b/1.png\n2 02.c/2.png\n", "cub/image_class_labels.txt": "2 2\n1 1\n"})
    write({"cub/train_test_split.txt": "1 1\r\n\r\n2 0\r\n"})
    assert read("cub") == [("cub/images/01.a b/1.png", "01.a b", "train"), ("cub/images/02.c/2.png", "02.c", "test")]
    write(dict.fromkeys(f"t/{place}/images/1.png" for place in ("train/n1", "train/n2", "val", "test")))
    write({"t/val/val_annotations.txt": "1.png\tn2\t0\t0\t47\t47\n", "t/train/n1/n1_boxes.txt": "", "t/words.txt": ""})
    assert [row[1:] for row in read("t")] == [("n1", "train"), ("n2", "train"), ("n2", "val")]


def test_nothing_in_class_folders_vanishes_without_a_word(cli):
    samples.photos(Path("d/train"), ["a", "b", "_unlabeled", "misc"], 2)
    write({"d/train/a/older/1.png": None, "d/train/a/no extension": None, "d/val/a/1.png": None})
    write(dict.fromkeys(("d/train/raw/1.CR2", "d/train/b/2.jxl", "d/train/b/LICENSE", "d/split.txt", "q/b.NEF"), "x"))
    write({"d/metadata.csv": "file_name,caption\ntrain/a/1.png,An ant\n", "q/1.png": None, "q/2": None})
    Path("d/train/empty").mkdir()
    outcome = cli(*CLASSIFY, "q", "--support=d")
    assert len(outcome.out.splitlines()) == 3
    for words in (
        "Read q: 2 photos to label",
        "Read d/train, d/val (class folders): 9 images of 4 classes (train 8, val 1)",
        "developing to JPEG or TIFF (1): d/train/raw/1.CR2",
        "q/b.NEF",
        "JPEG XL (1): d/train/b/2.jxl",
        "d/train/b/LICENSE",
        "d/split.txt",
        "d/metadata.csv",
        "no classes (2): d/train/empty, d/train/raw",
        "_unlabeled is taken to hold images with no label",
        "These count as classes: misc",
        "a class of its own: a/older",
        "not 1 images of val",
    ):
        assert words in outcome.err


def test_one_photo_under_two_labels(said):
    write({"1.png": None, "2.png": None, "m.csv": "path,label\n1.png,a\n2.png,a\n1.png,b\n"})
    with pytest.raises(InputError, match=r"under several labels: 1\.png"):
        read("m.csv")
    assert read("m.csv", allow_ambiguous=True) == [("2.png", "a"), ("1.png", "b")]
    assert "The last one counts" in said()
    write({"d/a/1.png": Path("1.png").read_bytes(), "d/b/1.png": Path("1.png").read_bytes()})
    assert "different labels: d/a/1.png = d/b/1.png" in read_own(Path("d"), LayoutFlags()).notes[0]


def test_parquet_with_images_serves_a_run_and_classify(cli):
    names = ["ant", "bee", "cat"]
    samples.parquet(Path("d/data/train-00000-of-00001.parquet"), *samples.pictures(3, 6), names=names)
    samples.parquet(Path("d/data/validation-00000-of-00001.parquet"), *samples.pictures(3, 2, seed=1), names=names)
    samples.parquet(Path("d/data/test-00000-of-00001.parquet"), samples.pictures(3, 1)[0], [-1] * 3, names=names)
    cli(*RUN, "--data.root=d", "--run_dir=run")
    results = results_of("run")
    assert (results["images"], results["heads"]["adaptive"]["accuracy"]) == (6, 100)
    assert "test-00000" in results["notes"][0]
    cli("predict", "--ckpt_path=run", "--run_dir=new")
    assert "validation-00000-of-00001.parquet#0,ant," in Path("new/predictions.csv").read_text()
    samples.photos(Path("q"), names, 1, seed=2)
    assert [row.split(",")[1] for row in cli(*CLASSIFY, "q", "--support=d").out.splitlines()[1:]] == names


X, Y = np.random.default_rng(0).normal(size=(6, 3)).round(3), np.arange(6) % 2
TENSORS = {"features": torch.tensor(X), "labels": torch.tensor(Y)}
FRAME = pd.DataFrame(X, columns=["embedding_0", "embedding_1", "embedding_2"]).assign(labels=Y)
LISTS = pd.DataFrame({"id": range(6), "image_embedding": X.tolist(), "score": X[:, 0] + 9, "label": Y})
FORMS = {
    "columns.csv": lambda path: FRAME.assign(filenames="gone.jpg", score=0.5).to_csv(path),
    "commas.csv": lambda path: FRAME.to_csv(path, sep=";", decimal=",", index=False),
    "measures.csv": lambda path: FRAME.set_axis(["length", "width", "mass", "class"], axis=1).to_csv(path),
    "lists.csv": LISTS.to_csv,
    "lists.parquet": LISTS.to_parquet,
    "lists.jsonl": lambda path: LISTS.to_json(path, orient="records", lines=True),
    "columns.xlsx": FRAME.to_excel,
    "both.safetensors": lambda path: save_file(TENSORS, path),
    "both.pt": lambda path: torch.save(TENSORS | {"model": "a name"}, path),
    "pair.pt": lambda path: torch.save((torch.tensor(X, requires_grad=True), torch.tensor(Y)), path),
    "one_hot.npz": lambda path: np.savez(path, X=X, y=np.eye(2)[Y], names=["a", "b"]),
    "X.npy": lambda path: (np.save(path, X), np.save("d/y.npy", Y[:, None])),
    "clip.npy": lambda path: (np.save(path, X), write({"d/clip_labels.txt": "0\r\n1\r\n\r\n" * 3})),
    "dino.npy": lambda path: (np.save(path, X), write({"d/dino_labels.TXT": "0\n1\n" * 3})),
    "vit.npy": lambda path: (np.save(path, X), np.savez("d/vit_labels.npz", ids=np.arange(6), labels=Y)),
    "features.pt": lambda path: (torch.save(TENSORS["features"], path), torch.save(TENSORS["labels"], "d/labels.pt")),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_of_features_gives_the_same_numbers(name):
    Path("d").mkdir()
    FORMS[name](f"d/{name}")
    for root in ("d", f"d/{name}"):
        features, labels, _ = vectors(root)
        np.testing.assert_allclose(features, X, atol=1e-6)
        assert labels.tolist() == list("010101")


def test_a_labels_file_with_several_unnamed_arrays_is_refused():
    np.save("X.npy", X)
    np.savez("labels.npz", np.arange(6), Y)
    with pytest.raises(InputError, match=r"among the arrays of labels\.npz: arr_0, arr_1"):
        vectors("X.npy")


def test_features_split_by_the_names_of_files_or_arrays(said):
    Path("d").mkdir()
    arrays = {"X_train": X[:4], "y_train": Y[:4], "X_val": X[4:], "y_val": Y[4:], "X_test": X}
    np.savez("all.npz", **arrays)
    for name, array in arrays.items():
        np.save(f"d/{name}.npy", array)
    for root in ("all.npz", "d"):
        features, _, parts = vectors(root)
        np.testing.assert_allclose(features, X, atol=1e-6)
        assert parts.tolist() == ["train"] * 4 + ["val"] * 2
    assert "test of all.npz" in said()
    assert "d/X_test.npy" in said()


def test_flags_name_the_columns(cli, refused):
    pq.write_table(pa.table({"a": X.tolist() * 5, "b": X[:, :2].tolist() * 5, "kind": [*Y] * 5}), "t.parquet")
    assert "'a', 'b', 'kind'. Name it with --feature_column" in refused(*RUN, "--data.root=t.parquet")
    cli(*RUN, "--data.root=t.parquet", "--feature_column=b", "--data.label_column", "kind", "--run_dir=run")
    assert (
        results_of("run")["encoder"]["dim"]
        == ClassificationData("t.parquet", feature_column="b", label_column="kind").supplier.dim
        == 2
    )
    FRAME.to_csv("t.csv")
    assert vectors("t.csv", feature_column="*_[01]")[0].shape == (6, 2)
    write({"1.png": None, "list.txt": "1.png 5 cat\n"})
    assert read("list.txt", label_column="3") == [("1.png", "cat")]


def test_minus_one_among_other_labels_is_a_class():
    np.savez("signs.npz", X=X, y=2 * Y - 1)
    assert set(vectors("signs.npz")[1]) == {"-1", "1"}


class Odd:
    pass


def test_files_of_features_that_cannot_be_trusted():
    for shape, words in (((10**9, 10**4), "at most 4,294,967,296"), ((10**6, 10**3), "too short for its shape")):
        header = io.BytesIO()
        np.lib.format.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": shape})
        write({"X.npy": header.getvalue()})
        with zipfile.ZipFile("all.npz", "w") as archive:
            archive.writestr("features.npy", header.getvalue())
        for name in ("X.npy", "all.npz"):
            with pytest.raises(InputError, match=words):
                vectors(name)
    torch.save({"features": Odd()}, "objects.pt")
    np.savez("huge.npz", X=1e25 * X, y=Y)
    write({"gap.csv": "f0,f1,label\n1.5,2,a\n1,2.5,a\n0.5,n/a,b\n"})
    for name, words in (("objects.pt", "Python objects"), ("huge.npz", "Scale them"), ("gap.csv", "Line 4 .* 'f1'")):
        with pytest.raises(InputError, match=words):
            vectors(name)


def test_a_class_called_y_is_one_among_one_hot_columns():
    write({"1.png": None, "2.png": None, "3.png": None, "m.csv": "file,X,Y,Z\n1.png,1,0,0\n2.png,0,1,0\n3.png,0,0,1\n"})
    assert [label for _, label in read("m.csv")] == ["X", "Y", "Z"]


def test_columns_of_features_are_matched_by_name_across_files(said):
    write({"d/test.csv": "mass,id,length,label\n1.5,1,2.5,a\n", "d/train.csv": "length,mass,label\n2.5,1.5,a\n"})
    assert vectors("d")[0].tolist() == [[1.5, 2.5]] * 2
    assert "columns of d/test.csv (1): id" in said()


def test_a_first_column_too_long_for_a_file_name_is_read_as_features():
    pd.DataFrame({"values": np.tile(X, 40).tolist(), "label": Y}).to_csv("t.csv", index=False)
    np.testing.assert_allclose(vectors("t.csv")[0], np.tile(X, 40), atol=1e-6)
