"""Features computed elsewhere, in ``.npy``, ``.npz`` or Parquet files."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from hypmetric.datamodules.corpus import Labelled
from hypmetric.datamodules.readers.tables import LABEL_COLUMNS, SPLIT_COLUMNS, find_column, part_name
from hypmetric.datamodules.sources import Vectors
from hypmetric.errors import InputError, reading, require
from hypmetric.files.folders import clean_name
from hypmetric.files.text import read_text

FEATURE_COLUMNS = ("features", "feature", "embeddings", "embedding", "vector", "x")
Columns = dict[str, NDArray[Any]]


def _npy(path: Path) -> Columns:
    stems = (f"{path.stem}_labels", f"{path.stem.removesuffix('features')}labels", "labels")
    for beside in (path.with_name(stem + suffix) for stem in stems for suffix in (".npy", ".txt")):
        if beside.exists():
            with reading(beside, "Save the labels as numbers or strings, not Python objects."):
                labels = np.load(beside) if beside.suffix == ".npy" else read_text(beside).strip().splitlines()
            return {"features": np.load(path), "labels": np.asarray(labels)}
    raise InputError(f"{path} has no labels beside it. Add labels.npy, or labels.txt with one label a line.")


def _npz(path: Path) -> Columns:
    with np.load(path) as arrays:
        known = FEATURE_COLUMNS + LABEL_COLUMNS + SPLIT_COLUMNS
        return {name: arrays[name] for name in arrays.files if find_column([name], known) is not None}


def _parquet(path: Path) -> Columns:
    table = pq.read_table(path)
    columns = {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        if find_column([name], FEATURE_COLUMNS) is not None and pa.types.is_nested(column.type):
            require(not column.null_count, f"{path} has empty cells in '{name}'. Fill them in or drop the rows.")
            columns[name] = np.stack(column.to_numpy())
        elif find_column([name], LABEL_COLUMNS + SPLIT_COLUMNS) is not None:
            columns[name] = np.array(column.to_pylist(), dtype=object)
    if find_column(list(columns), FEATURE_COLUMNS) is None:
        # One column for each feature. Whole-number columns are more likely ids.
        floats = [f.name for f in table.schema if pa.types.is_floating(f.type) and f.name not in columns]
        if floats:
            columns["features"] = np.stack([table[name].to_numpy() for name in floats], axis=1)
    return columns


PARSERS = {".npy": _npy, ".npz": _npz, ".parquet": _parquet}


def _name(value: Any, path: Path) -> str:
    require(value is not None and value == value and value != "", f"{path} has an empty label or split. Fill it in.")
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return clean_name(value.decode() if isinstance(value, bytes) else str(value))


def read_features(path: Path, part: str) -> Labelled:
    """One file's features and labels. A split column in the file takes the place of ``part``."""
    with reading(path, "Save it again, with numbers and strings in the place of Python objects."):
        columns = PARSERS[path.suffix.lower()](path)
    names, values = list(columns), list(columns.values())
    features, labels, splits = (find_column(names, known) for known in (FEATURE_COLUMNS, LABEL_COLUMNS, SPLIT_COLUMNS))
    if features is None or labels is None:
        raise InputError(f"{path} needs an array or column named 'features' and one named 'label'.")
    classes = [_name(value, path) for value in values[labels].reshape(-1).tolist()]
    parts = None if splits is None else [part_name(_name(value, path), str(path)) for value in values[splits].tolist()]
    require(parts is None or len(parts) == len(classes), f"{path} must have one split for each label.")
    return Labelled(Vectors(values[features], path), classes, part if parts is None else parts)
