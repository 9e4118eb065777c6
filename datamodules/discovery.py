"""Finding a data set on disk, and recognising its layout from the files."""

import os
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np

from hypmetric.datamodules.corpus import Corpus, Found
from hypmetric.datamodules.encoded.containers import description_of
from hypmetric.datamodules.encoded.reading import read_encoded
from hypmetric.datamodules.own_data import read_own
from hypmetric.datamodules.settings import DataSettings
from hypmetric.datamodules.standard import array_files, image_files, omniglot
from hypmetric.datamodules.standard.benchmarks import Benchmark, get_benchmark
from hypmetric.datamodules.standard.download import download, remotes
from hypmetric.errors import InputError, listing, require
from hypmetric.files.storage import cache_root, data_root
from hypmetric.images.folders import subfolders
from hypmetric.readers.column_names import LayoutFlags
from hypmetric.runtime.console import log

Reader = Callable[[Path, Benchmark, Found], None]
_CIFAR = ("cifar10", "cifar100", "cifar_fs", "fc100")

# The layouts, in the order in which they are tried. A row has the layout's name, the data sets that come in it, a
# pattern that something in the folder must match, and the reader. No data sets means all of them.
LAYOUTS: tuple[tuple[str, tuple[str, ...], str, Reader], ...] = (
    ("idx", ("mnist",), "t*-images?idx3-ubyte*", array_files.read_mnist),
    ("CIFAR pickles", _CIFAR, "*", array_files.read_cifar),
    ("CIFAR binary", _CIFAR, "*.bin", partial(array_files.read_cifar, suffix=".bin")),
    ("Ren pickles", ("mini_imagenet",), "mini-imagenet-cache-*.pkl", array_files.read_ren),
    ("Gidaris pickles", ("mini_imagenet", "cifar_fs", "fc100"), "*.pickle", array_files.read_gidaris),
    ("CSV lists", ("mini_imagenet",), "*", image_files.read_ravi),
    ("PNG pickles", ("tiered_imagenet",), "*_images_png.pkl", array_files.read_tiered),
    ("npz", ("tiered_imagenet",), "*_images.npz", partial(array_files.read_tiered, suffix=".npz")),
    ("alphabet folders", ("omniglot",), "images_*", omniglot.read_omniglot),
    ("Parquet", (), "*.parquet", image_files.read_parquet),
    ("class folders", (), "*", image_files.read_class_folders),
)


def _search(root: Path, benchmark: Benchmark) -> Corpus | None:
    """Return the data set from the first folder that a reader claims, or ``None``.

    Archives unpack into folders of their own, so up to three levels below ``root`` are tried as well. At most 64
    folders are tried on each level, so that a tree of class folders is not searched through.
    """
    layouts = [(name, pattern, read) for name, sets, pattern, read in LAYOUTS if benchmark.name in sets or not sets]
    level = [root] if root.is_dir() else []
    for _ in range(4):
        for folder, (name, pattern, read) in product(level, layouts):
            found = Found(name, [])
            if any(folder.glob(pattern)):
                read(folder, benchmark, found)
            if found.collections:
                return Corpus(found, benchmark.classes, folder)
        level = [child for folder in level for child in subfolders(folder)][:64]
    return None


def _writable(folder: Path) -> bool:
    """Return whether the folder can be written to, or can be created."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    return os.access(nearest, os.W_OK) and bool(nearest.stat().st_mode & 0o222)


def _find(settings: DataSettings, benchmark: Benchmark) -> Corpus:
    """Read a standard data set from disk, downloading it first if it is absent and the settings allow that."""
    roots = [data_root() / benchmark.folder, cache_root() / "data" / benchmark.folder]
    if settings.root is not None:
        roots = [Path(settings.root).expanduser()]
    for root in roots:
        corpus = _search(root, benchmark)
        if corpus is not None:
            return corpus
    absent = f"Found no {benchmark.name} in {roots[0]}."
    archives = [p.name for pattern in ("*.tar", "*.tar.gz", "*.tgz", "*.zip") for p in roots[0].glob(pattern)]
    require(not archives and not roots[0].is_file(), f"{absent} Unpack {listing(archives) or 'it'} first.")
    unasked = settings.root is None and not benchmark.from_imagenet
    terms = " ImageNet's terms apply to it." if benchmark.from_imagenet else ""
    allowed = unasked if settings.download is None else settings.download
    require(allowed, f"{absent} Point --data.root at your copy, or pass --data.download true.{terms}")
    target = roots[0] if _writable(roots[0]) else roots[-1]
    download(remotes(benchmark.folder), target)
    corpus = _search(target, benchmark)
    if corpus is None:
        raise InputError(f"The files downloaded to {target} are in no known layout. Remove them and try again.")
    return corpus


def _read_encoded(settings: DataSettings) -> Found | None:
    """Read the data if it is a file of ``hypmetric encode``."""
    description = description_of(settings.root)
    if description is None:
        return None
    root, dataset = Path(settings.root or "").expanduser(), description["dataset"]
    what = "your own images" if dataset == "folder" else dataset
    require(dataset == settings.dataset, f"{root} holds the features of {what}. Set data.dataset to {dataset}.")
    found = read_encoded(root, description, LayoutFlags.of(settings))
    rows = sum(len(some.labels) for some in found.collections)
    log.info("Read %s: the features of %s images, by %s.", root, f"{rows:,}", description["encoder"]["name"])
    return found


def load_corpus(settings: DataSettings) -> Corpus:
    """Read the data set that the settings name, downloading it if allowed."""
    root, encoded = Path(settings.root or "").expanduser(), _read_encoded(settings)
    if settings.dataset == "folder":
        remedy = "class folders, a manifest or features."
        require(settings.root is not None, f"Say where your data is with --data.root: {remedy}")
        found = encoded or read_own(root, LayoutFlags.of(settings))
        return Corpus(found, sorted({label for some in found.collections for label in some.labels if label}), root)
    benchmark = get_benchmark(settings.dataset)
    if encoded is not None:
        return _as_published(Corpus(encoded, benchmark.classes, root), benchmark)
    if benchmark.name == "digits":
        return _as_published(Corpus(array_files.read_digits(), benchmark.classes), benchmark)
    return _as_published(_find(settings, benchmark), benchmark)


def _as_published(corpus: Corpus, benchmark: Benchmark) -> Corpus:
    """Refuse a standard set that lacks classes. Other differences from the published set are added to its notes."""
    place = f"{corpus.found.layout} in {corpus.root}" if corpus.root else corpus.found.layout
    log.info("%s", f"Read {benchmark.name} from {place}: {len(corpus):,} images of {len(corpus.classes)} classes.")
    counts = np.bincount(corpus.labels, minlength=len(benchmark.classes))
    missing = [name for name, count in zip(benchmark.classes, counts, strict=True) if not count]
    require(
        not missing,
        f"{corpus.root} lacks {len(missing)} of the {len(counts)} classes of {benchmark.name}: "
        f"{listing(missing, 20)}. Use a complete copy, or run the `folder` experiment on this one.",
    )
    if corpus.found.unnamed:
        corpus.found.notes.append("The files do not name their classes, so their split was checked by size only.")
    if len(corpus) != benchmark.images:
        corpus.found.notes.append(
            f"This copy has {len(corpus):,} images where {benchmark.name} has {benchmark.images:,}, so the "
            "results are not comparable with published ones."
        )
    if not corpus.holds_features and corpus.name(0).lower().endswith((".jpg", ".jpeg")):
        size = corpus.image(0).size
        if not benchmark.from_imagenet or size == (84, 84):
            corpus.found.notes.append(f"The images are lossy JPEG re-encodes of {size[0]}×{size[1]} pixels.")
    corpus.found.notes = list(dict.fromkeys(corpus.found.notes))  # Encoded features have their images' notes too.
    corpus.found.ancestors = benchmark.ancestors
    return corpus
