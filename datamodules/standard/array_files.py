"""Readers of the standard data sets that are shared as arrays, in pickles, npz, idx or binary files."""

import gzip
import zipfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from hypmetric.datamodules.corpus import Collection, Found
from hypmetric.datamodules.sources import Packed, Pixels, check_pixels
from hypmetric.datamodules.standard.benchmarks import Benchmark, by_index, by_rank
from hypmetric.datamodules.standard.opening import existing, load_pickle, text
from hypmetric.errors import reading
from hypmetric.readers.arrays import read_header
from hypmetric.readers.column_names import SPLITS

PIXEL_BYTES = 3 * 32 * 32
CIFAR_FILES = {
    "cifar10": {**{f"data_batch_{number}": "train" for number in range(1, 6)}, "test_batch": "test"},
    "cifar100": {"train": "train", "test": "test"},
}
TIERED_PREFIXES = ("", "tiered-imagenet-")


def _cifar_records(path: Path, has_coarse_labels: bool) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    """Return the pixels ``[N, 3072]`` and the labels ``[N]`` of one of CIFAR's binary files or pickles."""
    if path.suffix != ".bin":
        batch = load_pickle(path)
        return batch["data"], batch["fine_labels" if has_coarse_labels else "labels"]
    label_bytes = 2 if has_coarse_labels else 1  # The coarse label precedes the fine one.
    data = np.fromfile(path, dtype=np.uint8)
    if not len(data) or len(data) % (label_bytes + PIXEL_BYTES):
        raise ValueError("it ends in the middle of a record")
    records = data.reshape(-1, label_bytes + PIXEL_BYTES)
    return records[:, label_bytes:], records[:, label_bytes - 1]


def read_cifar(folder: Path, benchmark: Benchmark, found: Found, suffix: str = "") -> None:
    """Read CIFAR-10 or CIFAR-100 from its Python pickles, which have no suffix, or from its ``.bin`` files."""
    files = {name + suffix: split for name, split in CIFAR_FILES[benchmark.folder].items()}
    if any((folder / name).is_file() for name in files):
        for name, split in files.items():
            path = existing(folder, name)
            with reading(path):
                planes, labels = _cifar_records(path, has_coarse_labels=benchmark.folder == "cifar100")
                pixels = Pixels(planes.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), path)
            found.collections.append(Collection(pixels, by_index(labels, benchmark.classes, path), split))


def _idx_array(folder: Path, stem: str, dims: int) -> tuple[NDArray[np.uint8], Path]:
    """Return the array of ``dims`` dimensions in the idx file that starts with ``stem``, and that file's path."""
    path = existing(folder, *(f"{stem}{dash}idx{dims}-ubyte{end}" for dash in "-." for end in (".gz", "")))
    with reading(path):
        data = path.read_bytes()
        if data.startswith(b"\x1f\x8b"):  # Browsers unpack the file and keep its name.
            data = gzip.decompress(data)
        magic, *shape = np.frombuffer(data, ">u4", count=1 + dims).tolist()
        if magic != 2048 + dims:
            raise ValueError("it is not an idx file")
        values = np.frombuffer(data, np.uint8, offset=4 * (1 + dims))
        if len(values) != np.prod(shape):
            raise ValueError("it is cut short")
        return values.reshape(shape), path


def read_mnist(folder: Path, benchmark: Benchmark, found: Found) -> None:
    """Read MNIST from its four idx files, which may be gzipped."""
    for prefix, split in (("train", "train"), ("t10k", "test")):
        labels, path = _idx_array(folder, f"{prefix}-labels", 1)
        pixels = Pixels(*_idx_array(folder, f"{prefix}-images", 3))
        found.collections.append(Collection(pixels, by_index(labels, benchmark.classes, path), split))


def read_digits() -> Found:
    """Return the 1,797 digits of 8 × 8 pixels that ship with scikit-learn, which need no download."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    pixels = Pixels(np.round(digits.images * (255 / 16)).astype(np.uint8), "digits")
    return Found("scikit-learn", [Collection(pixels, [str(label) for label in digits.target])])


def read_ren(folder: Path, benchmark: Benchmark, found: Found) -> None:
    """Read mini-ImageNet from the pickles of Ren et al. learn2learn calls the val file ``validation``."""
    for names in (("train",), ("val", "validation"), ("test",)):
        path = existing(folder, *(f"mini-imagenet-cache-{name}.pkl" for name in names))
        with reading(path):
            cache = load_pickle(path)
            labels = np.full(len(cache["image_data"]), "", dtype=object)
            for name, rows in cache["class_dict"].items():
                labels[rows] = text(name)
            found.collections.append(Collection(Pixels(cache["image_data"], path), labels.tolist()))


def _holds_classes(path: Path, count: int) -> bool:
    """Return whether the pickle exists and has exactly ``count`` classes."""
    with reading(path):
        return path.is_file() and len(np.unique(load_pickle(path)["labels"])) == count


def read_gidaris(folder: Path, benchmark: Benchmark, found: Found) -> None:
    """Read mini-ImageNet from Gidaris and Komodakis's pickles, or CIFAR-FS and FC100 from MetaOptNet's or RFS's.

    ``train_phase_val`` and ``train_phase_test`` hold more images of the training classes, and are not read. RFS calls
    its files ``train.pickle`` and so on for both CIFAR sets, so the number of val classes tells them apart.
    """
    prefix = "miniImageNet_category_split_" if benchmark.from_imagenet else f"{benchmark.name.upper()}_"
    if not any(folder.glob(f"{prefix}*.pickle")):
        if benchmark.from_imagenet or not _holds_classes(folder / "val.pickle", len(benchmark.split_classes("val"))):
            return
        prefix = ""
    for split in SPLITS:
        name = "train_phase_train" if split == "train" and benchmark.from_imagenet else split
        path = existing(folder, f"{prefix}{name}.pickle")
        with reading(path):
            contents = load_pickle(path)
            if "catname2label" in contents:
                names = {int(number): text(name) for name, number in contents["catname2label"].items()}
                labels = [names[int(number)] for number in contents["labels"]]
            else:
                labels, found.unnamed = by_rank(contents["labels"], benchmark, split, path), True
            found.collections.append(Collection(Pixels(contents["data"], path), labels))


def _png_streams(path: Path) -> Iterator[bytes]:
    """Yield the PNG files in a pickle. OpenCV encoded them from BGR arrays, so they decode to correct RGB."""
    with reading(path):
        yield from (np.asarray(stream).tobytes() for stream in load_pickle(path))


def _npz_streams(path: Path) -> Iterator[bytes]:
    """Yield each BGR image of an npz array as an RGB file in PPM format, without loading the whole array."""
    with reading(path), zipfile.ZipFile(path) as archive, archive.open("images.npy") as file:
        shape, fortran, dtype = read_header(file)
        check_pixels(shape, dtype, path)
        if fortran:
            raise ValueError("its array is in Fortran order")
        count, height, width, _ = shape
        for _ in range(count):
            bgr = np.frombuffer(file.read(height * width * 3), np.uint8).reshape(height, width, 3)
            yield b"P6 %d %d 255\n" % (width, height) + bgr[..., ::-1].tobytes()


def _synsets(names: list[str], classes: list[str]) -> list[str] | None:
    """Return the WordNet id for each of Ren's readable class names, or ``None`` if any name is unknown.

    Each id is given out only once, because two classes are both called "crane".
    """
    from timm.data.imagenet_info import ImageNetInfo

    describe, free = ImageNetInfo().label_name_to_description, list(classes)
    synsets = []
    for name in names:
        match = next((synset for synset in free if name.strip() in (synset, describe(synset))), None)
        if match is None:
            return None
        free.remove(match)
        synsets.append(match)
    return synsets


def read_tiered(folder: Path, benchmark: Benchmark, found: Found, suffix: str = "_png.pkl") -> None:
    """Read tiered-ImageNet from Ren's pickles of PNG files or from ``.npz`` arrays, one image at a time."""
    streams = _npz_streams if suffix == ".npz" else _png_streams
    for split in SPLITS:
        images = existing(folder, *(f"{prefix}{split}_images{suffix}" for prefix in TIERED_PREFIXES))
        path = existing(folder, *(f"{prefix}{split}_labels.pkl" for prefix in TIERED_PREFIXES))
        with reading(path):
            contents = load_pickle(path)
            numbers = contents["label_specific" if "label_specific" in contents else "labels"]
            names = [text(name) for name in contents.get("label_specific_str", ())]
        synsets = _synsets(names, benchmark.split_classes(split))
        if synsets:
            labels = by_index(numbers, synsets, path)
        else:
            labels, found.unnamed = by_rank(numbers, benchmark, split, path), True
        found.collections.append(Collection(Packed(images, streams(images)), labels))
