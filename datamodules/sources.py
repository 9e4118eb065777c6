"""Containers of many images that decode one at a time. Each is cheap enough to pickle for a loader process."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from PIL import Image

from hypmetric.errors import require
from hypmetric.files import storage
from hypmetric.files.memos import container_digest, file_hashes, repay_threads
from hypmetric.files.shards import Keys, as_keys, key_of
from hypmetric.images.decoding import load_image
from hypmetric.images.inspection import keys_of_files, read_unchanged, require_unchanged
from hypmetric.images.tone_mapping import USUAL, ToneMapping
from hypmetric.runtime.arrays import LOSSY, offset_in_spreads, require_usable


class Source:
    """A sequence of ``count`` images. ``origin`` names it in messages, and ``fingerprint`` hashes its contents."""

    repays_threads = False  # Containers hold small images, and a Dataset may not be thread-safe.

    def __init__(self, origin: Path | str, count: int, fingerprint: str) -> None:
        self.origin, self.count, self.fingerprint = str(origin), count, fingerprint

    def __len__(self) -> int:
        return self.count

    def image(self, row: int, at_least: int | None = None, tone_mapping: ToneMapping = USUAL) -> Image.Image:
        """Decode one image to RGB. See ``load_image`` for ``at_least`` and ``tone_mapping``."""
        raise TypeError(f"{self.origin} holds features, not images")

    def name(self, row: int) -> str:
        """Return what the image is called in messages and predictions."""
        return f"{self.origin}#{row}"

    def keys(self) -> Keys:
        """Return the keys under which the images' features are cached, ``[count]``.

        A standard set's container never changes, so an image is known by that and by its place in it.
        """
        return as_keys(key_of(f"{self.fingerprint}#{row}".encode()) for row in range(self.count))


class Files(Source):
    """Images with one file each.

    Args:
        paths: The files.
        names: What to call each image. One with a blank name, or with none, is called by its path.
        hashes: The files' hashes, if the caller has them already.
    """

    def __init__(self, paths: Sequence[Path], names: Sequence[str] = (), hashes: Sequence[str] = ()) -> None:
        self.names = {row: name for row, name in enumerate(names) if name}
        self.paths = [str(path) for path in paths]  # Strings take a fifth of the memory of Path objects.
        hashes = hashes or file_hashes(paths)
        self.hashes, self.repays_threads = np.array(hashes, "S64"), repay_threads(paths)
        super().__init__("the image files", len(paths), storage.digest(hashes))

    def image(self, row: int, at_least: int | None = None, tone_mapping: ToneMapping = USUAL) -> Image.Image:
        path = Path(self.paths[row])
        data = read_unchanged(path, self.hashes[row].decode())
        return load_image(data, self.names.get(row, path), at_least, tone_mapping)

    def name(self, row: int) -> str:
        return self.names.get(row, self.paths[row])

    def keys(self) -> Keys:
        return keys_of_files([one.decode() for one in self.hashes.tolist()])


class Pixels(Source):
    """Images in one uint8 array, ``[N, H, W, 3]`` for RGB or ``[N, H, W]`` for grey."""

    def __init__(self, array: NDArray[np.uint8], origin: Path | str) -> None:
        check_pixels(array.shape, array.dtype, origin)
        self.array = np.ascontiguousarray(array)
        super().__init__(origin, len(array), storage.digest(array.shape, self.array.data))

    def image(self, row: int, at_least: int | None = None, tone_mapping: ToneMapping = USUAL) -> Image.Image:
        return Image.fromarray(self.array[row]).convert("RGB")


class Packed(Source):
    """Encoded images that are memory-mapped from an Arrow file in the cache.

    This is for containers that are too large to hold in memory. ``streams`` lazily yields the bytes of each image in
    ``origin``, and is consumed only if the cache has no intact copy.
    """

    def __init__(self, origin: Path, streams: Iterator[bytes]) -> None:
        fingerprint = container_digest(origin)
        folder = storage.cache_entry("images", fingerprint, about=origin)
        self.path, seal = folder / "images.arrow", folder / "digest"  # The seal reveals a damaged Arrow file.
        with storage.holding(folder):
            if not (self.path.exists() and seal.exists() and seal.read_bytes() == self._seal().encode()):
                storage.remove_leftovers(folder)
                self._pack(streams)
                require_unchanged(origin, container_digest(origin) == fingerprint)
                storage.write_text(seal, self._seal())
        super().__init__(origin, len(self._column), fingerprint)

    def _seal(self) -> str:
        return container_digest(self.path)

    def _pack(self, streams: Iterator[bytes]) -> None:
        schema = pa.schema([("image", pa.large_binary())])
        with storage.atomic_path(self.path) as path, path.open("wb") as file, pa.ipc.new_file(file, schema) as writer:
            while chunk := list(islice(streams, 256)):
                writer.write(pa.record_batch([chunk], schema=schema))

    @cached_property
    def _column(self) -> Any:
        return pa.ipc.open_file(pa.memory_map(str(self.path))).read_all()["image"]

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_column"}

    def image(self, row: int, at_least: int | None = None, tone_mapping: ToneMapping = USUAL) -> Image.Image:
        return load_image(self._column[row].as_py() or b"", self.name(row), at_least, tone_mapping)


class Vectors(Source):
    """Precomputed features ``[N, n]`` that take the place of images.

    They are held as float32, unless their offset from 0 is so large that float32 would lose their differences.
    """

    def __init__(self, array: NDArray[Any], origin: Path | str) -> None:
        require(
            array.ndim == 2 and array.dtype.kind in "fiub" and array.size > 0,
            f"{origin} holds {array.dtype} of shape {array.shape}. Features are numbers, one row an example.",
        )
        require_usable(array, str(origin))
        exact = array.dtype.itemsize >= 4 and array.dtype != np.float32 and offset_in_spreads(array) > LOSSY
        self.array = np.ascontiguousarray(array, np.float64 if exact else np.float32)
        super().__init__(origin, len(array), storage.digest(array.shape, self.array.data))


def check_pixels(shape: tuple[int, ...], dtype: np.dtype[Any], origin: Path | str) -> None:
    """Refuse an array that is not a stack of 8-bit images."""
    require(
        dtype == np.uint8 and (len(shape) == 3 or (len(shape) == 4 and shape[-1] == 3)),
        f"{origin} holds {dtype} of shape {shape}, not uint8 images of shape (N, H, W, 3). Check the file.",
    )
