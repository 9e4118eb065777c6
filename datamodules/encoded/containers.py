"""Named columns and a description of them, as a Parquet or an npz file."""

import json
import zipfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from hypmetric.errors import reading, require
from hypmetric.files.paths import is_file
from hypmetric.readers.arrays import LOADERS
from hypmetric.runtime import limits

FORMAT = 1
DESCRIPTION = "hypmetric"  # The key in a Parquet schema's metadata, or the name of an array of text in an npz file.
PARQUET, NPZ = SUFFIXES = ".parquet", ".npz"
GROUP_BYTES = 2**25  # The features in one row group of a Parquet file.


class Column(NamedTuple):
    """A column that need not fit in memory. ``rows(start, stop)`` returns a part of it, ``[B]`` or ``[B, width]``."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    rows: Callable[[int, int], NDArray[Any]]

    @classmethod
    def of_text(cls, cells: list[str]) -> "Column":
        """Return a column of text. A file name that is not Unicode is escaped, since Parquet has only UTF-8."""
        cells = [cell if cell.isascii() else cell.encode(errors="backslashreplace").decode() for cell in cells]
        dtype = np.dtype(f"<U{max(1, *map(len, cells))}")
        return cls(dtype, (len(cells),), lambda start, stop: np.array(cells[start:stop], dtype))

    def parts(self, size: int | None = None) -> Iterator[NDArray[Any]]:
        """Yield the column in parts of ``size`` rows, or of about ``GROUP_BYTES``."""
        size = size or self.rows_in_a_part
        return (self.rows(start, min(start + size, self.shape[0])) for start in range(0, self.shape[0], size))

    @property
    def rows_in_a_part(self) -> int:
        """How many of its rows make ``GROUP_BYTES``."""
        return GROUP_BYTES // (self.dtype.itemsize * int(np.prod(self.shape[1:]))) + 1


def _as_arrow(part: NDArray[Any]) -> Any:
    return pa.array(part) if part.ndim == 1 else pa.FixedSizeListArray.from_arrays(part.reshape(-1), part.shape[1])


def _write_parquet(path: Path, columns: dict[str, Column], description: str) -> None:
    schema = pa.schema(
        {name: _as_arrow(column.rows(0, 1)).type for name, column in columns.items()}, {DESCRIPTION: description}
    )
    texts = [name for name, column in columns.items() if column.dtype.kind == "U"]
    size = min(column.rows_in_a_part for column in columns.values())
    with path.open("wb") as file, pq.ParquetWriter(file, schema, use_dictionary=texts, write_page_checksum=True) as out:
        for parts in zip(*(column.parts(size) for column in columns.values()), strict=True):
            out.write_batch(pa.record_batch(list(map(_as_arrow, parts)), schema=schema))


def _write_npz(path: Path, columns: dict[str, Column], description: str) -> None:
    with zipfile.ZipFile(path, "w") as archive:
        with archive.open(f"{DESCRIPTION}.npy", "w") as file:
            np.save(file, np.array(description))
        for name, column in columns.items():
            header = {"descr": column.dtype.str, "fortran_order": False, "shape": column.shape}
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                np.lib.format.write_array_header_1_0(file, header)
                file.writelines(part.tobytes() for part in column.parts())


def write_columns(path: Path, suffix: str, columns: dict[str, Column], description: dict[str, Any]) -> None:
    """Write the kind of file that ``suffix`` names, a part at a time."""
    write = _write_parquet if suffix.lower() == PARQUET else _write_npz
    write(path, columns, json.dumps({"format": FORMAT, **description}))


def _description_text(path: Path) -> str | None:
    with suppress(Exception):  # A file that cannot be opened is left to the readers of tables, which say why.
        if path.suffix.lower() == PARQUET:
            return str(pq.read_schema(path).metadata[DESCRIPTION.encode()].decode())
        with np.load(path) as arrays:
            return str(arrays[DESCRIPTION])
    return None


def description_of(path: Path | str | None) -> dict[str, Any] | None:
    """Return the description in a file of ``hypmetric encode``, or ``None`` for anything else."""
    path = Path(path or "").expanduser()
    text = _description_text(path) if path.suffix.lower() in SUFFIXES and is_file(path) else None
    if text is None:
        return None
    with reading(path, "Encode the images again."):
        description: dict[str, Any] = json.loads(text)
        number, _ = int(description["format"]), description["dataset"]
    require(number <= FORMAT, f"{path} has format {number}, and this version reads up to {FORMAT}. Upgrade hypmetric.")
    return description


def _as_numpy(column: Any) -> NDArray[Any]:
    if pa.types.is_nested(column.type):
        return np.concatenate([chunk.flatten().to_numpy() for chunk in column.chunks]).reshape(len(column), -1)
    return np.asarray(column if pa.types.is_boolean(column.type) else column.cast(pa.string()).fill_null(""))


def read_columns(path: Path, names: list[str]) -> dict[str, NDArray[Any]]:
    """Return those of the named columns that the file has."""
    if path.suffix.lower() == NPZ:
        return {name: column for name, column in LOADERS[NPZ](path).items() if name in names}
    with pq.ParquetFile(path, page_checksum_verification=True) as file:
        limits.require_within(file.metadata.num_rows, limits.PARQUET_ROWS, path, "rows")
        return {name: _as_numpy(file.read([name])[0]) for name in names if name in file.schema_arrow.names}
