"""Loading ``.npy``, ``.npz``, ``.safetensors`` and ``.pt`` files as named arrays, without running code from them."""

import math
import pickle
import zipfile
from collections.abc import Callable, Iterator
from itertools import product
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.torch import load_file

from hypmetric.errors import InputError, listing, reading, require
from hypmetric.files.spreadsheet import cell_text
from hypmetric.files.text import read_text
from hypmetric.images.folders import walk
from hypmetric.readers.column_names import FEATURES, LABELS, find_column, split_in, words
from hypmetric.runtime import limits
from hypmetric.runtime.arrays import as_array

Arrays = dict[str, NDArray[Any]]
ALONE = "features"  # The name given to an array that is alone in its file.
_HOLDS_OBJECTS = "holds Python objects, which could run code. Save numbers and strings in their place."


def read_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """Read a ``.npy`` header, and return the array's shape, whether it is in Fortran order, and its dtype."""
    old = np.lib.format.read_magic(file) == (1, 0)
    return (np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0)(file)


def _array(file: IO[bytes], size: int, name: str, where: str) -> Arrays:
    """Load one ``.npy`` stream of ``size`` bytes under ``name``. An unneeded array of Python objects is left out.

    The header is checked first, because ``np.load`` allocates whatever size the header claims. Its ``mmap_mode`` would
    avoid that, but has no effect inside an ``.npz`` file.
    """
    shape, _, dtype = read_header(file)
    limits.require_at_most(f"The number of values in {where}", math.prod(shape), limits.ARRAY_VALUES)
    if dtype.hasobject:
        require(_role(name) not in (*FEATURES, *LABELS, "split"), f"{where} {_HOLDS_OBJECTS}")
        return {}
    require(math.prod(shape) * dtype.itemsize <= size, f"{where} is too short for its shape {shape}. Save it again.")
    file.seek(0)
    return {name: np.load(file)}


def _npy(path: Path) -> Arrays:
    with path.open("rb") as file:
        return _array(file, path.stat().st_size, ALONE, str(path))


def _npz(path: Path) -> Arrays:
    found: Arrays = {}
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            name = member.filename.removesuffix(".npy")
            with archive.open(member) as file:
                found |= _array(file, member.file_size, name, f"'{name}' of {path}")
    return found


def _tensors(path: Path) -> Arrays:
    """Load a file that holds a dictionary of tensors, a pair of features and labels, or one tensor."""
    is_safetensors = path.suffix.lower() == ".safetensors"
    try:
        stored = load_file(path) if is_safetensors else torch.load(path, "cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise InputError(f"{path} {_HOLDS_OBJECTS}") from error
    if isinstance(stored, tuple | list) and len(stored) == 2:
        stored = {"features": stored[0], "labels": stored[1]}
    named = stored.items() if isinstance(stored, dict) else [(ALONE, stored)]
    return {str(name): np.asarray(as_array(v)) for name, v in named if isinstance(v, torch.Tensor | list | tuple)}


LOADERS: dict[str, Callable[[Path], Arrays]] = {".npy": _npy, ".npz": _npz, ".safetensors": _tensors, ".pt": _tensors}


def _role(name: str) -> str:
    """Return an array's name without its split, so that ``X_train`` becomes ``x``."""
    return "".join(word for word in words(name) if not split_in(word))


def is_label_file(path: Path) -> bool:
    """Return whether the file is named as the labels of another file are, such as ``y_train.npy``."""
    return path.suffix.lower() in (*LOADERS, ".txt") and not set(words(path.stem)).isdisjoint(LABELS)


def _label_files(path: Path) -> Iterator[Path]:
    """Yield the files beside a lone array that may hold its labels, with the likeliest first.

    For ``clip_train.npy`` these are ``clip_train_labels.npy``, then ``y_train.npy``, then ``labels.npy``.
    """
    own = {word for word in words(path.stem) if word not in FEATURES}
    beside = filter(is_label_file, walk(path.parent, 0))
    for rest, other in product((own, set(filter(split_in, own)), set()), beside):
        if set(words(other.stem)) - {*LABELS, *FEATURES} == rest and other != path and (rest or _alone_in_split(path)):
            yield other


def _alone_in_split(path: Path) -> bool:
    """Return whether a plain ``labels.npy`` can belong to this file, which it cannot if other splits have features."""
    splits = {split_in(other.stem) for other in walk(path.parent, 0) if other.name.endswith(path.suffix)}
    return not split_in(path.stem) or len(splits - {""}) == 1


def _labels_in(path: Path, encoding: str | None) -> NDArray[Any]:
    """Read a file of labels: text with one on each line that is not blank, or arrays of which one is the labels."""
    if path.suffix.lower() == ".txt":
        return np.array([cell_text(line.strip()) for line in read_text(path, encoding).splitlines() if line.strip()])
    arrays = LOADERS[path.suffix.lower()](path)
    name = next(iter(arrays)) if len(arrays) == 1 else find_column(arrays, LABELS)
    if name is None:
        raise InputError(f"Cannot tell the labels among the arrays of {path}: {listing(arrays)}. Call them 'labels'.")
    return arrays[name]


def read_arrays(path: Path, encoding: str | None) -> dict[str, Arrays]:
    """Return the file's arrays by split and then by name. Where the names state no split, the split is ``""``.

    If the file holds a single array, its labels are loaded from the file beside it.
    """
    found = LOADERS[path.suffix.lower()](path)
    if len(found) == 1 and (beside := next(_label_files(path), None)):
        with reading(beside, "Save it again."):
            found["labels"] = _labels_in(beside, encoding)
    are_matrices = all(array.ndim == 2 and array.dtype.kind == "f" for array in found.values())
    is_unnamed = not any(split_in(name) or _role(name) in (*FEATURES, *LABELS) for name in found)
    if len(found) > 1 and are_matrices and is_unnamed and len({array.shape[1] for array in found.values()}) == 1:
        remedy = "Save them as one array 'features', beside a list 'labels' with the class of each row."
        raise InputError(f"{path} has an array for each of {listing(found)}, and no labels. {remedy}")
    splits: dict[str, Arrays] = {}
    for name, array in found.items():
        if array.ndim:
            splits.setdefault(split_in(name), {})[_role(name) if split_in(name) else name] = array
    if len(splits) > 1:
        splits.pop("", None)  # Arrays that belong to no split, such as the names of the classes, are not used.
    require(bool(splits), f"{path} holds no arrays. Save the features and the labels in it.")
    return splits
