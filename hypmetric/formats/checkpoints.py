"""Reading and writing our own files of tensors and plain values."""

import io
import os
import shutil
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from hypmetric.errors import InputError, reading, require
from hypmetric.files.storage import atomic_path, digest, locked
from hypmetric.formats import older_checkpoints, older_classifiers, older_encoders
from hypmetric.formats.hashes import weights_digest

FORMAT = 4
UPGRADES = {
    "checkpoint": older_checkpoints.upgraded,
    "classifier": older_classifiers.upgraded,
    "encoder": older_encoders.upgraded,
}
FROZEN_ENCODER = "model.encoder."  # The start of the keys that the trials of a sweep share.


def serialized(contents: dict[str, Any], kind: str) -> memoryview:
    """Return the bytes of a file of ``contents``, marked with its kind and the format number."""
    buffer = io.BytesIO()  # PyTorch's own writer reports a full disk as an obscure RuntimeError.
    torch.save({**contents, "format": FORMAT, "kind": kind}, buffer)
    return buffer.getbuffer()


def save(contents: dict[str, Any], path: Path, kind: str) -> None:
    """Write ``contents`` atomically."""
    with atomic_path(path) as temporary:
        temporary.write_bytes(serialized(contents, kind))


def load(path: Path, kind: str, *other_kinds: str) -> dict[str, Any]:
    """Read a file written by ``save`` onto the CPU and in the newest format, without running any code from it."""
    with reading(path, f"Check the path; if the {kind} is damaged, restore it or train it again."):
        with zipfile.ZipFile(path) as archive:
            if archive.testzip() is not None:  # PyTorch stores checksums but never checks them.
                raise ValueError("its contents do not match their checksum")
        contents = torch.load(path, map_location="cpu", weights_only=True)
    contents = older_checkpoints.marked(contents) if isinstance(contents, dict) else {}
    found = contents.get("kind")
    require(
        found in (kind, *other_kinds), f"{path} is not a hypmetric {kind}" + (f", but a {found}." if found else ".")
    )
    require(
        contents["format"] <= FORMAT,
        f"{path} has format {contents['format']}, and this version reads up to {FORMAT}. Upgrade hypmetric.",
    )
    add_shared_weights(contents, path)
    return UPGRADES.get(contents["kind"], dict)(contents)


def share_weights(checkpoint: dict[str, Any], path: Path, store: Path) -> None:
    """Move the encoder's weights out of a checkpoint for ``path``, into a file that many checkpoints share.

    That file lies in ``store``, and a hard link to it beside ``path``. So the disk holds it once, and yet a copy of
    the checkpoint's folder is complete.
    """
    state = checkpoint["state_dict"]
    weights = {key: state.pop(key) for key in list(state) if key.startswith(FROZEN_ENCODER)}
    if not weights:
        return
    name = checkpoint["shared_weights"] = f"encoder.{digest(list(weights), weights_digest(weights.values()))}.pt"
    if load_cached(path.with_name(name), "file of weights") is None:
        store.mkdir(parents=True, exist_ok=True)
        with locked(store / ".lock"):  # Two workers would each link to a copy of their own.
            if load_cached(store / name, "file of weights") is None:
                save({"weights": weights}, store / name, "file of weights")
        with atomic_path(path.with_name(name)) as link:
            link.unlink()
            try:
                os.link(store / name, link)
            except OSError:  # Some file systems have no hard links.
                shutil.copy(store / name, link)


def add_shared_weights(checkpoint: dict[str, Any], path: Path) -> None:
    """Put back what ``share_weights`` has moved out of the checkpoint at ``path``."""
    name = checkpoint.pop("shared_weights", None)
    if name:
        shared = path.resolve().parent / Path(name).name
        require(shared.exists(), f"{path} is from a sweep, and needs {shared.name} beside it. Copy its whole folder.")
        checkpoint["state_dict"] = load(shared, "file of weights")["weights"] | checkpoint["state_dict"]


def plain_entries(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the entries that ``load`` can read back: numbers and text, or lists and dictionaries of them."""

    def plain(value: Any) -> bool:
        if type(value) in (dict, list, tuple):
            return all(map(plain, value.items() if isinstance(value, dict) else value))
        return value is None or type(value) in (bool, int, float, str)

    return {name: value for name, value in values.items() if plain(value)}


def in_run_folder(path: Path) -> Path:
    """Return a run folder's best checkpoint, or the path itself if it is not a folder."""
    if not path.is_dir():
        return path
    best, shared = path / "checkpoints" / "best.ckpt", path.resolve().parent.parent / "trained"
    remedy = f"Run the sweep again, or give the run under {shared} that has its seed."
    require(best.exists() or not shared.is_dir(), f"{path} is a trial with no checkpoint of its own. {remedy}")
    return best


def load_cached(path: Path, kind: str) -> dict[str, Any] | None:
    """Read a file that can be rebuilt, as ``load`` does. Return ``None`` if it is absent or damaged."""
    try:
        return load(path, kind)
    except InputError:
        return None
