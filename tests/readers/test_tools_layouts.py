"""The layouts of this field's tools are read. Any other is read rightly, or refused with advice that works."""

import json
import re
import shutil
from pathlib import Path

import pytest
from conftest import PLAIN, rows
from listing import read, write

from hypmetric import InputError
from hypmetric.datamodules.own_data import read_own
from hypmetric.readers.column_names import LayoutFlags

SPLIT = {"ant": "train", "bee": "train", "cat": "val", "dog": "test"}
NAMES = list(SPLIT)
IMAGES = {f"d/images/{name}/{name}{number}.png": None for name in NAMES for number in (0, 1)}
EXPECTED = sorted((path, Path(path).parent.name, SPLIT[Path(path).parent.name]) for path in IMAGES)


def of(part):
    return [(Path(path), label) for path, label, split in EXPECTED if split == part]


def closer_look(part):
    paths, labels = zip(*of(part), strict=True)
    names = [f"/home/someone/{path}" for path in paths]
    return json.dumps({"label_names": NAMES, "image_names": names, "image_labels": list(map(NAMES.index, labels))})


def easyfsl(part):
    names = [name for name in NAMES if SPLIT[name] == part]
    return json.dumps({"class_names": names, "class_roots": [f"./data/set/images/{name}" for name in names]}, indent=4)


def table(part):
    return "filename,label\n" + "".join(f"{path.name},{label}\n" for path, label in of(part))


def products(part):
    lines = (f"{at} {label} 1 {path.relative_to('d')}\n" for at, (path, label) in enumerate(of(part)))
    return "image_id class_id super_class_id path\n" + "".join(lines)


PARTS = ("train", "val", "test")
COOP = {part: [[f"{label}/{path.name}", NAMES.index(label), label] for path, label in of(part)] for part in PARTS}
AUTOML = "".join(f"{part.upper().replace('VAL', 'VALIDATION')},gs://bucket/{p},{name}\n" for p, name, part in EXPECTED)
LAYOUTS = {
    "CloserLookFewShot": {f"d/{n}.json": closer_look(p) for n, p in zip(("base", "val", "novel"), PARTS, strict=True)},
    "easyfsl": {f"d/{part}.json": easyfsl(part) for part in PARTS},
    "CoOp": {"d/split_zhou_Pets.json": json.dumps(COOP, indent=4)},
    "FEAT": {f"d/split/{part}.csv": table(part) for part in PARTS},
    "Stanford Online Products": {f"d/Ebay_{part}.txt": products(part) for part in PARTS},
    "a split with no header": {"d/labels.csv": AUTOML.replace("TRAIN", "UNASSIGNED", 1)},
    "a split under another name": {"d/labels.csv": f"usage,image,label\n{AUTOML}"},
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_lists_give_the_classes_and_the_splits(name):
    write(IMAGES | LAYOUTS[name])
    assert sorted(read("d")) == EXPECTED


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("base", "novel"),
        ("images_background", "images_evaluation"),
        ("train", "gallery"),
        ("seg_train/seg_train", "seg_test/seg_test"),
        ("trainset", "testset"),
        ("train_images", "test_data"),
        ("images/train", "images/test"),
    ],
)
def test_split_folders_under_other_names(train, test):
    write(dict.fromkeys([f"d/{train}/a/1.png", f"d/{train}/b/1.png", f"d/{test}/c/1.png"]))
    assert sorted(row[1:] for row in read("d")) == [("a", "train"), ("b", "train"), ("c", "test")]


@pytest.mark.parametrize(
    "names", [["base", "lid"], ["background", "gallery", "train", "cat", "dog", "owl"], ["freight_train", "toy_train"]]
)
def test_classes_may_have_the_names_of_splits(names):
    write(
        {f"d/{name}/1.png": None for name in names}
        | {"d/labels.txt" if "lid" in names else "d/x.txt": "\n".join(names)}
    )
    assert sorted(row[1:] for row in read("d")) == [(name,) for name in sorted(names)]


def test_omniglots_characters_are_named_by_their_alphabets():
    places = ["images_background/A/character01", "images_background/B/character01", "images_evaluation/C/character01"]
    write({f"d/{place}/1.png": None for place in places})
    assert [row[1] for row in read("d")] == ["A/character01", "B/character01", "C/character01"]


@pytest.mark.parametrize(
    "text",
    [
        json.dumps({"classes": ["cat", "dog"], "labels": {"one": 0, "two": 1, "three": None}}),
        'path,label\none.png,"[""cat""]"\ntwo.png,[\'dog\']\nthree.png,[]\n',
        'path,label\none.png,"{""kind"":""cat""}"\ntwo.png,"{""kind"":{""dog"":true}}"\nthree.png,{}\n',
        "photo_no,lat,lon,label\none,44.25,1.5,cat\ntwo,48.5,7.25,dog\n",
    ],
    ids=["FiftyOne", "lists", "objects", "ids beside coordinates"],
)
def test_labels_and_images_are_found_however_they_are_wrapped(text):
    write({f"d/data/{name}.png": None for name in ("one", "two", "three")})
    write({"d/labels.json" if text.startswith("{") else "d/labels.csv": text})
    assert [str(path) for path in read_own(Path("d"), LayoutFlags()).collections[0].source.paths] == [
        row[0] for row in read("d")
    ]
    assert read("d") == [("d/data/one.png", "cat"), ("d/data/two.png", "dog")]


@pytest.mark.parametrize("column", ["RelativePath", "Deployment"])
def test_a_column_of_folders_tells_namesakes_apart(column):
    write({"d/A/May/1.JPG": None, "d/B/May/1.JPG": None})
    write({"d/m.csv": f"File,{column},label\n1.JPG,A\\May,fox\n1.JPG,B\\May,hare\n"})
    assert read("d/m.csv") == [("d/A/May/1.JPG", "fox"), ("d/B/May/1.JPG", "hare")]


def test_unused_columns_are_named_with_the_flags_that_use_them(cli):
    write(IMAGES)
    lines = (f"{path},{name},{(name in 'ant bee' and 'insect') or 'mammal'},{path[-5]}\n" for path, name, _ in EXPECTED)
    write({"m.csv": "path,label,order,is_valid\n" + "".join(lines)})
    command = ["classify", "d", "--support=m.csv", *PLAIN]
    flags = [f"{flag}={name}" for flag, name in re.findall(r"pass (--\w+) '(\w+)'", cli(*command).err)]
    assert flags == ["--parents_column=order", "--split_column=is_valid"]
    outcome = cli(*command, *flags)
    assert "(train 4, val 4)" in outcome.err
    assert "is not used" not in outcome.err
    assert "insect/ant" in {row["group"] for row in rows(outcome.out)}


def test_meta_albums_super_category_is_a_class_tree_for_features_too():
    write({"m.csv": "f0,f1,CATEGORY,SUPER_CATEGORY\n0.5,1.5,ant,insect\n2.5,0.5,cat,mammal\n"})
    assert read_own(Path("m.csv"), LayoutFlags()).ancestors == {"ant": ("insect",), "cat": ("mammal",)}


COCO = json.dumps({"images": [{"file_name": "000001.png"}], "annotations": []})
REFUSED = {
    "YOLO": (
        ["images/train/a", "images/val/b"],
        {"labels/train/a.txt": "0", "labels/val/b.txt": "1"},
        "labels/train/a.txt",
    ),
    "YOLO by site": (["images/x/a", "images/y/b"], {"labels/x/a.txt": "0", "labels/y/b.txt": "1"}, "labels/x/a.txt"),
    "COCO": (["train2017/000001", "val2017/000002"], {"annotations/instances.json": COCO}, "instances.json"),
    "VOC": (["north/a", "south/b"], {"north/a.xml": "<annotation/>", "south/b.xml": "<annotation/>"}, "north/a.xml"),
    "Roboflow's COCO": (["train/000001", "valid/2"], {"train/_annotations.coco.json": COCO}, "_annotations.coco.json"),
    "splits": (["train2017/a", "val2017/b"], {}, "train2017, val2017 in d look like splits"),
    "splits inside": (["cat/train/a", "cat/test/b", "dog/train/c"], {}, "test, train in d look like splits"),
    "re-identification": (["bounding_box_train/a", "bounding_box_test/b", "query/c"], {}, "look like splits"),
    "retrieval": (["query/a", "gallery/b"], {}, "gallery, query in d look like splits"),
    "masks": (["images/a", "masks/a"], {}, "images, masks"),
    "days": (["2024/03/01/a", "2024/03/02/b"], {}, "01, 02"),
    "a detector's output": (["north/000001", "south/b"], {"output.json": COCO}, "output.json holds labels"),
    "shards": (["batch_1/a", "batch_2/b"], {}, "batch_1, batch_2 in d look like batches"),
    "a camera's card": (["DCIM/100CANON/a", "DCIM/101CANON/b"], {}, "100CANON, 101CANON"),
    "other JSON": (["a", "b"], {"labels.json": '{\n"a.png": "cat"\n}'}, "one JSON object, with 'a.png'"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_no_classes_are_invented_and_the_advice_works(name):
    images, others, words = REFUSED[name]
    write({f"d/{image}.png": None for image in images} | {f"d/{path}": text for path, text in others.items()})
    with pytest.raises(InputError, match=re.escape(words)) as refusal:
        read("d")
    assert "ive a CSV file with the columns path and label" in str(refusal.value)
    assert "is not JSON" not in str(refusal.value)
    write({"d/mine.csv": "path,label\n" + "".join(f"{image}.png,{at}\n" for at, image in enumerate(images))})
    assert [row[1] for row in read("d/mine.csv")] == [str(at) for at in range(len(images))]
    Path("d/mine.csv").unlink()
    if "--group_level 0" in str(refusal.value):
        assert len({row[1] for row in read("d", group_level=0)}) == len(images)


@pytest.mark.parametrize(
    "cell", ['"[""cat"", ""dog""]"', '"{""x"": 3, ""y"": 4}"', "['cat' 'dog']", '"(cat, dog)"', "[0 3]"]
)
def test_a_cell_of_several_values_is_no_class(cell):
    write({"a.png": None, "m.csv": f"path,label,kind\na.png,{cell},cat\n"})
    with pytest.raises(InputError, match=r"Line 2 .* list or JSON .* --label_column"):
        read("m.csv")
    assert read("m.csv", label_column="kind") == [("a.png", "cat")]


SITES = [f"d/{site}/{site}_{number}.png" for site in ("north", "south", "east") for number in range(4)]


@pytest.mark.parametrize("column", ["label", "species"])
def test_a_table_that_disagrees_with_the_folders_is_not_passed_over(column):
    lines = (f"{path[2:]},{Path(path).parent.name},{'fox' if path[-5] in '01' else 'hare'}\n" for path in SITES)
    write(dict.fromkeys(SITES) | {"d/survey.csv": f"path,site,{column}\n" + "".join(lines)})
    with pytest.raises(InputError, match=f"survey.csv may label .* in '{column}'.* --label_column.* --group_level 0"):
        read("d")
    assert {row[1] for row in read("d/survey.csv", label_column=column)} == {"fox", "hare"}
    assert {row[1] for row in read("d", group_level=0)} == {"north", "south", "east"}


@pytest.mark.parametrize(
    "others",
    [
        {"d/eval_results.csv": "path,label,pred\n" + "".join(f"{p},{Path(p).parent.name},east\n" for p in SITES[2:7])},
        {"d/support.txt": "Write to us.", "d/splits/train.txt": "north\nsouth\n", "d/~$labels.xlsx": "x"},
        {path.replace(".png", ".txt"): "A caption." for path in SITES},
        {path.replace(".png", ".json"): '{"exposure": 3}' for path in SITES},
    ],
    ids=["results", "notes", "captions", "metadata"],
)
def test_files_that_hold_no_other_labels_leave_the_class_folders_alone(others):
    write(dict.fromkeys(SITES) | others)
    assert sorted(read("d")) == sorted((path, Path(path).parent.name) for path in SITES)


def test_an_archive_is_to_be_unpacked(cli, refused):
    write(IMAGES)
    shutil.make_archive("export", "zip", "d/images")
    assert "export.zip is an archive. Unpack it" in refused("classify", "d", "--support=export.zip")
    assert "export.zip is an archive. Unpack it" in refused("classify", "export.zip", "--support=d")
    shutil.unpack_archive("export.zip", "unpacked")
    assert {row["label"] for row in rows(cli("classify", "d", "--support=unpacked", *PLAIN).out)} == set(NAMES)


@pytest.mark.parametrize(
    ("encoding", "names"),
    [("cp1250", ["ježek", "čáp"]), ("gbk", ["猫", "狗"]), ("shift_jis", ["犬", "ねこ"]), ("mac_roman", ["café", "Öl"])],
)
def test_a_legacy_encoding_shows_its_names_and_can_be_named(said, encoding, names):
    text = f"path,label\na.png,{names[0]}\nb.png,{names[1]}\n"
    write({"a.png": None, "b.png": None, "m.csv": text.encode(encoding), "unicode.csv": text.encode("utf-8-sig")})
    guessed = [label for _, label in read("m.csv")]
    assert all(words in said() for words in (*guessed, "--encoding"))
    for name in ("m.csv", "unicode.csv"):
        assert [label for _, label in read(name, encoding=encoding)] == names
    with pytest.raises(InputError, match="no encoding 'latin-99'"):
        read("m.csv", encoding="latin-99")
