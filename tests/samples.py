"""Generated images, and writers for each layout in which people hold a data set."""

import csv
import gzip
import io
import json
import pickle
import struct
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from hypmetric.datamodules.standard.benchmarks import get_benchmark

SPLITS = ("train", "val", "test")


def pictures(classes, each, size=8, seed=0, noise=60):
    """Noisy copies of one pattern for each class: uint8 (N, size, size, 3), and the labels."""
    patterns = np.random.default_rng(99).integers(60, 196, (classes, size, size, 3))
    labels = np.repeat(np.arange(classes), each)
    jitter = np.random.default_rng(seed).integers(-noise, noise, (len(labels), size, size, 3))
    return (patterns[labels] + jitter).clip(0, 255).astype(np.uint8), labels


def png(pixels):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG")
    return file.getvalue()


def write(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path


def dump(path, value):
    write(path, pickle.dumps(value, protocol=2))


def folders(root, images, names, file="{name}{number:08d}.png"):
    counts = {}
    for image, name in zip(images, names, strict=True):
        counts[name] = counts.get(name, 0) + 1
        write(root / name / file.format(name=name.split("/")[-1], number=counts[name]), png(image))


def photos(root, names, each, seed=0):
    images, labels = pictures(len(names), each, seed=seed)
    folders(root, images, [names[label] for label in labels], "{number}.png")
    return root


def table(path, header, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def station_photos(root, stations, each, seed=0):
    """Three classes, which each station shows in its own way. Returns each photo's path, class and station."""
    random, made = np.random.default_rng(seed), []
    for station in stations:
        for number, name in enumerate(["cat", "dog", "fox"]):
            pattern = 128 + np.random.default_rng(number).normal(0, 10, (8, 8, 3))
            pattern += np.random.default_rng([station, number, 7]).normal(0, 40, (8, 8, 3))
            for index in range(each):
                pixels = (pattern + random.normal(0, 30, pattern.shape)).clip(0, 255).astype(np.uint8)
                path = write(root / f"st{station}/{name}/{seed}_{index}.png", png(pixels))
                made.append((path, name, f"st{station}"))
    return made


def untidy_stations(root):
    """A manifest of six stations, whose names come in two cases and as NA, and in which some photos have a copy."""
    rows = []
    for number, (path, name, station) in enumerate(station_photos(root, range(6), 4)):
        rows.append((path.relative_to(root), name, [station, station.upper(), station, "NA"][number % 4]))
        if number % 6 == 0:
            rows.append((write(path.with_stem(f"{path.stem} (1)"), path.read_bytes()).relative_to(root), *rows[-1][1:]))
    return table(root / "labels.csv", ["path", "label", "site"], rows)


def wide_deep_photos(root, each, seed):
    """Three classes of 16-bit images that are twice as wide as high, and fill little of their type's range."""
    images, labels = pictures(3, each, 16, seed)
    folders(root, 20_000 + 8 * images[:, :8, :, 0].astype("<u2"), ["abc"[label] for label in labels], "{number}.png")


def parquet(path, images, labels, columns=("image", "label"), names=None):
    table = pa.table({columns[0]: [{"bytes": png(image), "path": None} for image in images], columns[1]: labels})
    if names:
        card = {"info": {"features": {columns[1]: {"names": list(names)}}}}
        table = table.replace_schema_metadata({"huggingface": json.dumps(card)})
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path)


def cifar(root, name, layout, train, test):
    """``train`` and ``test`` are (images, labels)."""
    classes, hundred = get_benchmark(name).classes, name == "cifar100"
    for part, (images, labels) in (("train", train), ("test", test)):
        if layout == "parquet":
            columns, card = ("img", "fine_label" if hundred else "label"), [c[:3] for c in classes]
            parquet(root / name / f"{part}-00000-of-00001.parquet", images, labels, columns, card)
        elif layout == "folders":
            folders(root / part, images, [classes[label] for label in labels])
        else:
            files = (
                [part] if hundred else ["test_batch"] if part == "test" else [f"data_batch_{i}" for i in range(1, 6)]
            )
            for file, rows in zip(files, np.array_split(np.arange(len(labels)), len(files)), strict=True):
                planes = images[rows].transpose(0, 3, 1, 2).reshape(len(rows), -1)
                if layout == "pickles":
                    key = b"fine_labels" if hundred else b"labels"
                    dump(root / "batches-py" / file, {b"data": planes, key: labels[rows].tolist()})
                else:
                    records = np.column_stack([*[labels[rows] % 20] * hundred, labels[rows], planes])
                    write(root / "batches-bin" / f"{file}.bin", records.astype(np.uint8).tobytes())


def mnist(root, layout, train, test):
    for part, prefix, (images, labels) in (("train", "train", train), ("test", "t10k", test)):
        if layout == "parquet":
            parquet(root / f"{part}-00000-of-00001.parquet", images[..., 0], labels)
        elif layout == "folders":
            folders(root / f"{part}ing", images[..., 0], [str(label) for label in labels])
        else:
            pack, end = (gzip.compress, ".gz") if layout == "gzip" else (bytes, "")
            header = struct.pack(">4i", 2051, *images.shape[:3])
            write(root / f"MNIST/raw/{prefix}-images-idx3-ubyte{end}", pack(header + images[..., 0].tobytes()))
            header = struct.pack(">2i", 2049, len(labels))
            write(root / f"MNIST/raw/{prefix}-labels-idx1-ubyte{end}", pack(header + bytes(labels.tolist())))


def by_split(name, images, labels):
    """Yield each split with its images, their class names and their numbers within the split."""
    benchmark = get_benchmark(name)
    names = np.array(benchmark.classes)[labels]
    for split in SPLITS:
        mine = np.isin(names, benchmark.split_classes(split))
        yield split, images[mine], names[mine].tolist(), np.unique(names[mine], return_inverse=True)[1]


def tiered_npz(root, images, labels):
    root.mkdir(parents=True, exist_ok=True)
    for split, pixels, _, numbers in by_split("tiered_imagenet", images, labels):
        np.savez_compressed(root / f"{split}_images.npz", images=pixels[..., ::-1])
        dump(root / f"{split}_labels.pkl", {"labels": numbers.tolist()})


def ren(root, images, labels):
    for split, pixels, names, _ in by_split("mini_imagenet", images, labels):
        rows = {name.encode(): [i for i, other in enumerate(names) if other == name] for name in set(names)}
        file = f"mini-imagenet-cache-{split.replace('val', 'validation')}.pkl"
        dump(root / file, {b"image_data": pixels, b"class_dict": rows})


def omniglot(root):
    """Two drawings of every character, in two halves as it is published."""
    characters = sorted({name.rpartition("/")[0] for name in get_benchmark("omniglot").classes})
    images, labels = pictures(len(characters), 2, 4)
    names = [f"images_{'background' if label < 900 else 'evaluation'}/{characters[label]}" for label in labels]
    folders(root, images, names, "{number:02d}.png")


def write_standard_sets(root):
    omniglot(root / "omniglot")
    cifar(root / "cifar100", "cifar100", "binary", pictures(100, 5, 32), pictures(100, 1, 32, seed=1))
    cifar(root / "cifar10", "cifar10", "pickles", pictures(10, 8, 32), pictures(10, 2, 32, seed=1))
    mnist(root / "mnist", "gzip", pictures(10, 8, 28), pictures(10, 2, 28, seed=1))
    ren(root / "mini_imagenet", *pictures(100, 6))
    tiered_npz(root / "tiered_imagenet", *pictures(608, 6))
    photos(root / "folder", ["ant", "bee", "cat"], 8)
    return root


def feature_file(path, classes=6, each=20, width=8, seed=0):
    """Features in which each class lies at both +c and -c, so that a head gains much from training."""
    random, labels = np.random.default_rng(seed), np.arange(classes * each) % classes
    centres = np.random.default_rng(99).normal(size=(100, width))[labels] * random.choice([-1, 1], (len(labels), 1))
    np.savez(path, features=(centres + 0.7 * random.normal(size=centres.shape)).astype("f4"), labels=labels)
    return path


TREE = {"apple": "plant/fruit", "pear": "plant/fruit", "oak": "plant/tree", "cat": "animal/pet", "dog": "animal/pet"}
TREE |= {"owl": "animal/bird", "elm": "plant/tree", "hen": "animal/bird", "fig": "plant/fruit", "ash": "plant/tree"}


def tree_features(path, each=30, width=12, noise=0.8):
    """Features of the ten classes of ``TREE``. The first value of each is its class's place in the alphabet."""
    random, names = np.random.default_rng(0), np.array(sorted(TREE))
    numbers = np.arange(len(names) * each) % len(names)
    features = random.normal(size=(len(names), width))[numbers] + noise * random.normal(size=(len(numbers), width))
    features[:, 0] = numbers
    np.savez(path, features=features.astype("f4"), labels=names[numbers], parents=[TREE[n] for n in names[numbers]])
    return path


def steps_apart(one, other):
    """How many steps up ``TREE`` two classes meet."""
    (kingdom, kind), (other_kingdom, other_kind) = TREE[one].split("/"), TREE[other].split("/")
    return 0 if one == other else 1 if kind == other_kind else 2 if kingdom == other_kingdom else 3


def cached_rows():
    """Every row in the cache's shards of features, with its key, in the order of the keys."""
    found = []
    for keys in Path("cache/features").glob("*/*.keys"):
        names = np.fromfile(keys, "V16")
        rows = np.fromfile(keys.with_suffix(".rows"), np.uint8).reshape(len(names), -1)
        found += zip(map(bytes, names), map(bytes, rows), strict=True)
    return sorted(found)
