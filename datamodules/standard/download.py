"""Downloading standard data sets. The files are put in place only when all of them have passed their checks."""

import errno
import shutil
from pathlib import Path
from typing import NamedTuple

import pyarrow.parquet as pq
import requests

from hypmetric.datamodules.standard.benchmarks import shipped_table
from hypmetric.datamodules.standard.opening import load_pickle
from hypmetric.errors import InputError, impostor, reading
from hypmetric.files.storage import file_hash, locked
from hypmetric.runtime.console import log, progress

CHUNK = 2**16


class Remote(NamedTuple):
    """One file to download, as a row of ``downloads.csv`` describes it.

    Attributes:
        source: A data set repository on the Hugging Face Hub, or the URL of a folder on another site.
        revision: The pinned commit of the repository. It is empty for another site.
        path: The file's path in the source.
        checksum: ``algorithm:hex``. It is empty where none is published.
    """

    source: str
    revision: str
    path: str
    checksum: str

    @property
    def name(self) -> str:
        """What it is called once it is in place. A zip file holds one folder of its own name, which is kept instead."""
        return Path(self.path).name.removesuffix(".zip")

    @property
    def url(self) -> str:
        """The file's address, which starts with ``hf://`` for one on the Hub."""
        return f"hf://datasets/{self.source}/{self.path}" if self.revision else f"{self.source}/{self.path}"


def remotes(folder: str) -> list[Remote]:
    """Return the files of the data set that is kept in a folder of this name."""
    return [Remote(**row) for row in shipped_table("standard/downloads.csv") if row.pop("folder") == folder]


def _transfer(url: str, part: Path) -> None:
    """Download a URL into ``part``, continuing after the bytes that it holds already if the server allows that."""
    have = part.stat().st_size if part.exists() else 0
    headers = {"Accept-Encoding": "identity", **({"Range": f"bytes={have}-"} if have else {})}
    with requests.get(url, headers=headers, stream=True, timeout=30) as response:
        if response.status_code == 416:  # The file is complete already.
            return
        response.raise_for_status()
        chunks = -(-int(response.headers.get("Content-Length", 0)) // CHUNK) or None
        with part.open("ab" if response.status_code == 206 else "wb") as file:
            file.writelines(progress(response.iter_content(CHUNK), part.name, chunks))


def _verify(remote: Remote, part: Path) -> None:
    """Check the downloaded file against its checksum or, where none is published, check that it can be read."""
    remedy = "Try again later, or fetch it yourself and set data.root."
    reason = impostor(part)
    if reason:
        raise InputError(f"{remote.url} did not send the data: {reason}. {remedy}")
    if remote.checksum:
        algorithm, _, expected = remote.checksum.partition(":")
        if file_hash(part, algorithm) != expected:
            raise InputError(f"{remote.url} sent a file with the wrong checksum. {remedy}")
    elif part.suffix == ".parquet":
        with reading(part, remedy):
            pq.read_metadata(part)
    else:
        load_pickle(part)


def _cause(error: BaseException) -> str:
    """Return the HTTP status behind an error, or else the name of its innermost cause."""
    response = getattr(error, "response", None)
    if response is not None:
        return f"HTTP {response.status_code}"
    return _cause(error.__cause__) if error.__cause__ else type(error).__name__


def _fetch(remote: Remote, staging: Path, folder: Path) -> None:
    """Download one file into ``staging``, and turn any failure but one of the local disk into an ``InputError``.

    The Hub's own client handles tokens, offline mode and retries. Its ``snapshot_download`` is not used, because that
    may return a half-filled folder without an error when the Hub cannot be reached.
    """
    from huggingface_hub import hf_hub_download

    source, revision, path, _ = remote
    log.info("Downloading %s", remote.url)
    try:
        if revision:
            hf_hub_download(source, path, repo_type="dataset", revision=revision, local_dir=staging)
        else:
            _transfer(remote.url, staging / path)
    except Exception as error:  # Each HTTP client has exception classes of its own.
        if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EACCES):
            raise
        raise InputError(
            f"{folder} holds no data, and {remote.url} could not be downloaded ({_cause(error)}). Check the "
            "network and run again to resume, or point data.root at a copy."
        ) from error


def download(wanted: list[Remote], folder: Path) -> None:
    """Download the files that ``folder`` lacks, resuming whatever an earlier attempt left."""
    staging = folder / ".download"
    staging.mkdir(parents=True, exist_ok=True)
    with locked(staging / "lock"):
        parts = {remote: staging / remote.path for remote in wanted if not (folder / remote.name).exists()}
        for remote, part in parts.items():
            _fetch(remote, staging, folder)
            try:
                _verify(remote, part)
            except InputError:
                part.unlink(missing_ok=True)
                raise
            if part.suffix == ".zip":
                shutil.unpack_archive(part, part.parent)
        for remote, part in parts.items():
            part.with_name(remote.name).replace(folder / remote.name)
            part.unlink(missing_ok=True)
