"""Loading any supported file of rows or arrays as named columns. The module ``columns`` decides what they mean."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from hypmetric.errors import InputError, listing, reading, require
from hypmetric.files.paths import ARCHIVES, UNPACK, is_file
from hypmetric.images.folders import walk
from hypmetric.readers import arrays, json_lists, sheets
from hypmetric.readers.column_names import SPLIT_NAMES, SPLITS, LayoutFlags, find_column, split_in, splits_among
from hypmetric.runtime import limits
from hypmetric.runtime.skipped import Skipped


@dataclass
class Table:
    """The named columns of one file, or of one split in a file of arrays.

    Attributes:
        path: The file.
        columns: Each column's cells, which are text, numbers, lists or rows of an array. An empty cell is ``None`` or
            ``""``.
        split: The split that the table's name states, or ``""``.
        lines: The line of the file on which each row starts, if the format has lines.
        class_names: For a column of class numbers, the names that the numbers stand for.
        images: The columns that hold encoded images. Their cells are ``None``, and ``image_cells`` reads them.
        problem: Why a file that is not empty has no columns.
    """

    path: Path
    columns: dict[str, Any]
    split: str = ""
    lines: Sequence[int] | None = None
    class_names: dict[str, list[str]] = field(default_factory=dict)
    images: list[str] = field(default_factory=list)
    problem: str = ""

    def texts(self, name: str, count: int) -> list[str]:
        """Return the cells of the named column as text, or ``count`` empty strings if there is no such column."""
        column = name if name in self.columns else find_column(self.columns, [name])
        cells = [""] * count if column is None else self.columns[column]
        return [cell.strip() if type(cell) is str else "" if np.ndim(cell) else sheets.as_text(cell) for cell in cells]

    def where(self, row: int) -> str:
        """Name a row for the start of a message, such as "Line 3 of list.csv"."""
        return f"Row {row} of {self.path}" if self.lines is None else f"Line {self.lines[row]} of {self.path}"


def _from_grid(path: Path, grid: sheets.Grid) -> Table:
    """Turn rows of text into columns. A blank or repeated name gets the column's number added."""
    require(bool(grid.rows) or not grid.header, f"{path} lists nothing. Add a row for each example.")
    limits.require_within(len(grid.rows) * len(grid.header), limits.TABLE_CELLS, path, "cells")
    columns: dict[str, Any] = {}
    for place, name in enumerate(grid.header):
        name = name if name and name not in columns else f"{name} (column {place + 1})".strip()
        columns[name] = [cells[place] if place < len(cells) else "" for _, cells in grid.rows]
    return Table(path, columns, lines=[line for line, _ in grid.rows])


def image_cells(path: Path, column: str) -> Iterator[bytes]:
    """Yield the bytes of each image in a Parquet column, without holding the whole column in memory."""
    with reading(path):
        for batch in pq.ParquetFile(path).iter_batches(256, columns=[column]):
            yield from (cell["bytes"] if isinstance(cell, dict) else cell for cell in batch[0].to_pylist())


def class_label_names(schema: Any) -> dict[str, list[str]]:
    """Return the class names that Hugging Face stores for each ``ClassLabel`` column in a Parquet schema."""
    features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    return {name: about["names"] for name, about in features.items() if isinstance(about, dict) and "names" in about}


def _parquet(path: Path) -> Table:
    """Load a Parquet file, apart from the contents of its columns of images."""
    file = pq.ParquetFile(path)
    limits.require_within(file.metadata.num_rows, limits.PARQUET_ROWS, path, "rows")
    table = Table(path, {}, class_names=class_label_names(file.schema_arrow))
    for column in file.schema_arrow:
        name, kind = column.name, column.type
        packed = pa.types.is_struct(kind) and kind.get_field_index("bytes") >= 0
        if (packed or pa.types.is_binary(kind) or pa.types.is_large_binary(kind)) and _holds_images(path, name):
            table.columns[name] = [None] * file.metadata.num_rows
            table.images.append(name)
        elif packed:  # An image column of Hugging Face's may hold paths and no bytes.
            table.columns[name] = [cell and cell.get("path") for cell in file.read([name])[0].to_pylist()]
        elif pa.types.is_temporal(kind) and getattr(kind, "unit", "") == "ns":  # Only pandas has values so fine.
            plain = pa.timestamp("ns") if pa.types.is_timestamp(kind) else kind
            table.columns[name] = file.read([name])[0].cast(plain).cast(pa.string()).to_pylist()
        elif pa.types.is_floating(kind) or pa.types.is_nested(kind):
            table.columns[name] = file.read([name])[0].to_numpy()
        else:
            table.columns[name] = file.read([name])[0].to_pylist()
    return table


def _holds_images(path: Path, column: str) -> bool:
    """Return whether a binary column holds encoded images. If its first value is printable text, it holds names."""
    first = next(filter(None, image_cells(path, column)), b"")
    return not first.decode(errors="replace").isprintable()


TEXT = (".csv", ".tsv", ".txt")
SUFFIXES = (*TEXT, ".jsonl", ".json", ".xlsx", ".parquet", *arrays.LOADERS)


def tables_in(folder: Path) -> list[Path]:
    """Return the files at the top of the folder that could be read as tables."""
    return [path for path in walk(folder, 0) if path.suffix.lower() in SUFFIXES and is_file(path)]


def split_of_file(path: Path) -> str:
    """Return the split that a file's name states, as ``train.csv`` does, or ``base.json`` beside ``novel.json``."""
    split = split_in(path.stem)
    if split or not split_in(path.stem, ambiguous=True):
        return split
    return splits_among(other.stem for other in tables_in(path.parent) if other.suffix == path.suffix).get(
        path.stem, ""
    )


def read_tables(path: Path, flags: LayoutFlags, skipped: Skipped) -> list[Table]:
    """Load the file as one table, or as one table for each split if a file of arrays has several."""
    suffix = path.suffix.lower()
    require(suffix not in ARCHIVES, f"{path} {UNPACK}")
    require(suffix in SUFFIXES, f"Cannot use {path}. Give a folder, or a {listing(SUFFIXES, 20)} file.")
    with reading(path, "Save it again."):
        if suffix in arrays.LOADERS:
            found = arrays.read_arrays(path, flags.encoding)
            return [Table(path, columns, split or split_in(path.stem)) for split, columns in found.items()]
        if suffix in (*TEXT, ".xlsx"):
            read_grid = sheets.from_text if suffix in TEXT else sheets.from_workbook
            table = _from_grid(path, read_grid(path, flags, skipped))
        elif suffix == ".parquet":
            table = _parquet(path)
        else:
            columns, lines, problem = json_lists.read_json(path, flags.encoding)
            table = Table(path, columns, lines=lines, problem=problem)
    table.split = split_of_file(path)
    return [table]


SHARD = re.compile(rf"({'|'.join(SPLIT_NAMES)})(?:-\d+-of-(\d+))?(?:-\w+)?\.parquet")


def require_all_shards(folder: Path) -> dict[str, list[Path]]:
    """Return the folder's Parquet shards by split, and refuse a split with fewer shards than their names state."""
    matches = {path: match for path in sorted(folder.glob("*.parquet")) if (match := SHARD.fullmatch(path.name))}
    shards = {split: [path for path, match in matches.items() if SPLIT_NAMES[match[1]] == split] for split in SPLITS}
    for split, paths in shards.items():
        if paths and len(paths) < (total := int(matches[paths[-1]][2] or 0)):
            raise InputError(f"{folder} has {len(paths)} of the {total} {split} shards. Download the rest.")
    return {split: paths for split, paths in shards.items() if paths}
