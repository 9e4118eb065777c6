"""The same images give the same pixels, labels and splits in every layout."""

import os
import pickle
import shutil
import tracemalloc

import numpy as np
import pytest
import samples
from timm.data.imagenet_info import ImageNetInfo

from hypmetric import EpisodicData, InputError
from hypmetric.datamodules.discovery import load_corpus
from hypmetric.datamodules.settings import DataSettings
from hypmetric.datamodules.splitting import make_splits
from hypmetric.datamodules.standard.benchmarks import get_benchmark
from hypmetric.datamodules.standard.opening import load_pickle


def load(name, root, episodic=True):
    settings = DataSettings(name, str(root))
    return make_splits(load_corpus(settings), settings, episodic)


def contents(splits, *names):
    corpus = pickle.loads(pickle.dumps(splits.corpus))  # As a spawned loader process gets it.
    rows = np.concatenate([splits.rows[name] for name in names])
    return sorted((corpus.classes[corpus.labels[row]], corpus.image(row).tobytes()) for row in rows)


def expected(name, images, labels):
    return sorted(
        (get_benchmark(name).classes[label], image.tobytes()) for image, label in zip(images, labels, strict=True)
    )


def check_class_split(name, root, images, labels, named=True):
    splits = load(name, root)
    for split, pixels, names, numbers in samples.by_split(name, images, labels):
        names = names if named else [f"{split} class {number}" for number in numbers]
        assert contents(splits, split) == sorted(zip(names, (image.tobytes() for image in pixels), strict=True))
    return splits


@pytest.mark.parametrize("layout", ["parquet", "pickles", "binary", "folders"])
@pytest.mark.parametrize(("name", "classes"), [("cifar10", 10), ("cifar100", 100)])
def test_cifar(tmp_path, name, classes, layout):
    train, test = samples.pictures(classes, 3, 32), samples.pictures(classes, 1, 32, seed=1)
    samples.cifar(tmp_path / "set", name, layout, train, test)
    splits = load(name, tmp_path / "set", episodic=False)
    assert contents(splits, "train", "val") == expected(name, *train)
    assert contents(splits, "test") == expected(name, *test)
    assert "not comparable" in splits.corpus.found.notes[0]
    for few_shot in ("cifar_fs", "fc100") if name == "cifar100" else ():
        pooled = check_class_split(few_shot, tmp_path / "set", *map(np.concatenate, zip(train, test, strict=True)))
        assert pooled.corpus.fingerprint == splits.corpus.fingerprint  # So they share their features.


@pytest.mark.parametrize("layout", ["gzip", "plain", "parquet", "folders"])
def test_mnist(tmp_path, layout):
    train, test = samples.pictures(10, 3, 28), samples.pictures(10, 1, 28, seed=1)
    samples.mnist(tmp_path / "set", layout, train, test)
    splits = load("mnist", tmp_path / "set", episodic=False)
    for parts, (images, labels) in ((("train", "val"), train), (("test",), test)):
        assert contents(splits, *parts) == expected("mnist", images[..., :1].repeat(3, -1), labels)


def write_ilsvrc(root, images, names):
    # Numbers whose order as text differs from their order as numbers.
    for number, (image, name) in enumerate(zip(images, names, strict=True)):
        samples.write(root / "train" / name / f"{name}_{9 + number % 2}.JPEG", samples.png(image))
    samples.write(root / "train/n09999999/n09999999_1.JPEG", samples.png(images[0]))
    samples.write(root / "val" / names[0] / "ILSVRC2012_val_00000001.JPEG", samples.png(images[1]))


def write_mini(root, layout, images, labels):
    classes = get_benchmark("mini_imagenet").classes
    every, even = [classes[label] for label in labels], np.arange(len(labels)) % 2 == 0
    if layout == "ren":
        samples.ren(root, images, labels)
    elif layout == "unsplit folders":
        samples.folders(root, images, every)
    elif layout == "folders by image":
        samples.folders(root / "train", images[even], every[::2])
        samples.folders(root / "val", images[~even], every[1::2])
    elif layout == "parquet by image":
        for part, rows in (("train", even), ("validation", ~even), ("test", even)):
            samples.parquet(root / f"data/{part}-00000-of-00001.parquet", images[rows], labels[rows], names=classes)
    elif "ilsvrc" in layout:
        write_ilsvrc(root, images, every)
    for split, pixels, names, numbers in samples.by_split("mini_imagenet", images, labels):
        files = [f"{name}{row % 2 + 1:08d}.jpg" for row, name in enumerate(names)]
        if "csv" in layout:
            lines = ["filename,label", *map(",".join, zip(files, names, strict=True))]
            samples.write(
                root / ("split" if layout == "csv in split/" else "") / f"{split}.csv", "\n".join(lines).encode()
            )
            for file, image in zip(files, pixels, strict=True) if "ilsvrc" not in layout else ():
                samples.write(root / "images" / file, samples.png(image))
        elif layout == "folders by class":
            samples.folders(root / split, pixels, names)
        elif layout == "parquet by class":
            samples.parquet(
                root / f"data/{split.replace('val', 'validation')}-00000-of-00001-a078.parquet", pixels, numbers
            )
        elif layout == "gidaris":
            numbering = {name.encode(): 64 + int(number) for name, number in zip(names, numbers, strict=True)}
            value = {"data": pixels, "labels": (numbers + 64).tolist(), "catname2label": numbering}
            samples.dump(
                root / f"miniImageNet_category_split_{split.replace('train', 'train_phase_train')}.pickle", value
            )
            samples.dump(root / "miniImageNet_category_split_train_phase_val.pickle", {"data": None})


@pytest.mark.parametrize(
    "layout",
    [
        *("csv", "csv in split/", "ren", "gidaris", "ilsvrc", "ilsvrc with csv"),
        *("folders by class", "folders by image", "unsplit folders", "parquet by class", "parquet by image"),
    ],
)
def test_mini_imagenet(tmp_path, layout):
    images, labels = samples.pictures(100, 2)
    write_mini(tmp_path / "set", layout, images, labels)
    check_class_split("mini_imagenet", tmp_path / "set", images, labels, named=layout != "parquet by class")


def test_ravis_numbers_are_ranks_among_the_ilsvrc_files(tmp_path):
    write_mini(tmp_path / "set", "ilsvrc with csv", *samples.pictures(100, 2))
    corpus = load("mini_imagenet", tmp_path / "set").corpus
    assert [corpus.name(row).rpartition("_")[2] for row in (0, 1)] == ["9.JPEG", "10.JPEG"]


@pytest.mark.parametrize("layout", ["png pickles", "npz", "folders", "ilsvrc"])
def test_tiered_imagenet(tmp_path, layout):
    root, (images, labels) = tmp_path / "set", samples.pictures(608, 1)
    if layout == "npz":
        samples.tiered_npz(root, images, labels)
    elif layout == "ilsvrc":
        write_ilsvrc(root, images, get_benchmark("tiered_imagenet").classes)
    for split, pixels, names, numbers in samples.by_split("tiered_imagenet", images, labels):
        if layout == "folders":
            samples.folders(root / split, pixels, names)
        elif layout == "png pickles":
            streams = [np.frombuffer(samples.png(image), np.uint8)[:, None] for image in pixels]
            samples.dump(root / f"tiered-imagenet-{split}_images_png.pkl", streams)
            readable = list(map(ImageNetInfo().label_name_to_description, names))
            order = np.argsort(readable, kind="stable")  # Not the order of the class list.
            value = {b"label_specific": np.argsort(order)[numbers], b"label_specific_str": [readable[i] for i in order]}
            samples.dump(root / f"tiered-imagenet-{split}_labels.pkl", value)
    check_class_split("tiered_imagenet", root, images, labels, named=layout != "npz")


def test_tiered_arrays_never_sit_decoded_in_memory(tmp_path):
    labels = np.arange(608).repeat(12)
    images = np.zeros((len(labels), 84, 84, 3), np.uint8)
    samples.tiered_npz(tmp_path / "set", images, labels)
    tracemalloc.start()
    corpus = load("tiered_imagenet", tmp_path / "set").corpus
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(corpus) == len(labels)
    assert peak < images.nbytes / 4


def test_class_lists_and_hierarchy(tiny_data):
    sizes = {
        "mini_imagenet": [64, 16, 20],
        "tiered_imagenet": [351, 97, 160],
        "cifar_fs": [64, 16, 20],
        "fc100": [60, 20, 20],
    }
    for name, counts in sizes.items():
        assert [len(get_benchmark(name).split_classes(split)) for split in samples.SPLITS] == counts
    hierarchy = load("cifar100", tiny_data / "cifar100", episodic=False).hierarchy().levels.numpy()
    assert [len(set(level)) for level in hierarchy] == [2, 5, 10, 20, 100]
    whale, shark, rose = map(get_benchmark("cifar100").classes.index, ("whale", "shark", "rose"))
    assert (hierarchy[:, whale] == hierarchy[:, shark]).tolist() == [True, True, True, False, False]
    assert hierarchy[0, whale] != hierarchy[0, rose]


def test_a_copy_with_missing_classes_is_refused_by_name(tmp_path):
    write_mini(tmp_path / "set", "folders by class", *samples.pictures(100, 1))
    shutil.rmtree(tmp_path / "set/train/n01558993")
    with pytest.raises(InputError, match="lacks 1 of the 100 classes of mini_imagenet: n01558993"):
        load("mini_imagenet", tmp_path / "set")


@pytest.mark.parametrize("name", ["cifar100", "cifar10", "mnist", "mini_imagenet", "tiered_imagenet", "parquet"])
@pytest.mark.parametrize("fault", ["truncated", "html", "absent"])
def test_a_damaged_file_is_named(tmp_path, tiny_data, name, fault):
    root = tmp_path / "set"
    if name == "parquet":
        name = "cifar10"
        samples.cifar(root, name, "parquet", samples.pictures(10, 2), samples.pictures(10, 1))
    else:
        shutil.copytree(tiny_data / name, root)
    victim = max((path for path in root.rglob("*") if path.is_file()), key=lambda path: path.stat().st_size)
    victim.write_bytes(b"<!DOCTYPE html><html>" if fault == "html" else victim.read_bytes()[:-101])
    if fault == "absent":
        victim.unlink()
    with pytest.raises(InputError, match="missing|not divided" if fault == "absent" else victim.name) as error:
        load(name, root)
    assert ("HTML page" in str(error.value)) == (fault == "html")
    assert not list(tmp_path.glob("cache/**/*.tmp"))


def test_pickles_may_hold_data_only(tmp_path):
    samples.dump(tmp_path / "function.pkl", {"data": os.getcwd})
    with pytest.raises(InputError, match="getcwd; only NumPy and plain types"):
        load_pickle(tmp_path / "function.pkl")
    for protocol in range(2, 6):
        (tmp_path / "data.pkl").write_bytes(pickle.dumps({b"a": np.arange(3), "b": np.int32(4)}, protocol))
        assert {key: value.tolist() for key, value in load_pickle(tmp_path / "data.pkl").items()} == {
            "a": [0, 1, 2],
            "b": 4,
        }


def test_real_mnist(real_data):
    corpus = load("mnist", real_data / "mnist", episodic=False).corpus
    assert corpus.labels[:5].tolist() == [5, 0, 4, 1, 9]
    assert corpus.sources[0].array.mean() / 255 == pytest.approx(0.1307, abs=1e-4)
    assert corpus.found.notes == []


def test_tiered_files_without_names_are_given_none(tmp_path):
    samples.tiered_npz(tmp_path, *samples.pictures(608, 1, size=2))
    data = EpisodicData("tiered_imagenet", root=tmp_path)
    assert [data.corpus.classes[label] for label in data.splits.labels("val")] == [f"val class {n}" for n in range(97)]
    assert not data.corpus.found.ancestors
    assert "do not name their classes" in data.corpus.found.notes[0]


def test_the_pickles_of_rfs_are_told_apart_by_their_classes(tmp_path):
    images, labels = samples.pictures(100, 1, size=2)
    for name in ("cifar_fs", "fc100"):
        for split, pixels, _, numbers in samples.by_split(name, images, labels):
            samples.dump(tmp_path / name / f"{split}.pickle", {"data": pixels, "labels": numbers.tolist()})
    for name in ("cifar_fs", "fc100"):
        corpus = load_corpus(DataSettings(name, str(tmp_path)))
        assert corpus.root.name == name
        assert all(np.array_equal(corpus.image(row), images[corpus.labels[row]]) for row in range(100))
