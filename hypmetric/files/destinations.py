"""Checking output paths before any work starts: they must be writable, and must not overwrite inputs or results."""

import os
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from hypmetric.errors import InputError, require
from hypmetric.files.paths import SUFFIXES
from hypmetric.files.project import LOG
from hypmetric.files.storage import behind_links

RUN_HEADER = "# The resolved settings of this run. `hypmetric run` on this file repeats it.\n"
RESULTS = (
    *("config.yaml", "results.json", "analysis.json", "metrics.csv", "curvature.csv", "predictions.csv", "checkpoints"),
    *("report.html", "report_files", "sweep.json", "summary.csv"),
)


def _identity(path: Path) -> object:
    """Return a key that is equal for any two names of one file, even through links or on a disk that ignores case."""
    try:
        found = path.stat()
    except OSError:
        return os.path.normcase(os.path.realpath(path))
    return found.st_dev, found.st_ino


def require_writable_folder(flag: str, folder: Path) -> None:
    """Refuse the folder that ``flag`` names unless files can be created in it, or it can itself be created."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    remedy = f"Give {flag} another place."
    require(nearest.is_dir(), f"{nearest} is not a folder. {remedy}")
    require(bool(nearest.stat().st_mode & 0o222), f"{nearest} is read-only. {remedy}")
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise InputError(f"Cannot write in {nearest}: {error.strerror}. {remedy}") from error


def require_safe_files(
    targets: Mapping[str, Path | None], inputs: Iterable[Path], sources: Sequence[Path] = (), own_page: bool = False
) -> None:
    """Refuse output files that cannot be written, or that would replace an input, an image or one another.

    Args:
        targets: The file that each flag would write, or ``None`` if the flag was not given.
        inputs: The files that the command reads.
        sources: See ``require_outside_results``.
        own_page: See ``require_outside_results``.
    """
    taken = dict.fromkeys(map(_identity, inputs), "one of the inputs")
    for flag, target in targets.items():
        if target is None:
            continue
        require(not target.is_dir(), f"{target} is a folder. Give {flag} a file name.")
        is_image = target.suffix.lower() in SUFFIXES and target.exists()
        is_log = behind_links(target).name == LOG and target.exists()
        what = taken.get(_identity(target), "an image" if is_image else "a project's log" if is_log else "")
        require(not what, f"{target} is {what}, and would be lost. Give {flag} another name.")
        if target.exists():
            require(target.is_file(), f"{target} is no ordinary file. Give {flag} another name.")
            require(bool(target.stat().st_mode & 0o222), f"{target} is read-only. Give {flag} another name.")
        require_outside_results(target, flag, sources, own_page)
        require_writable_folder(flag, behind_links(target).parent)
        taken[_identity(target)] = f"also the file of {flag}"


def results_in(folder: Path) -> str:
    """Return ``"run"`` or ``"sweep"`` if the folder holds the results of one, and otherwise ``""``."""
    for kind, name, mark in (("sweep", "sweep.json", b'"trials"'), ("run", "config.yaml", RUN_HEADER.encode().strip())):
        with suppress(OSError):
            if mark in (folder / name).read_bytes():
                return kind
    return "run" if (folder / "results.json").is_file() and (folder / "checkpoints").is_dir() else ""


def require_outside_results(target: Path, flag: str, sources: Iterable[Path] = (), own_page: bool = False) -> None:
    """Refuse an output file or folder that lies inside the folder of a run or a sweep.

    Args:
        target: The file or folder that is to be written.
        flag: The flag that named it, for the message.
        sources: The runs, sweeps or checkpoints that the output is made from. It may lie inside those, as long as it
            replaces none of their own files.
        own_page: Whether the output is the report of the folder that holds it, and so may replace ``report.html``.
    """
    target, sources = Path(os.path.realpath(target)), [source.resolve() for source in sources]
    for folder in target.parents:
        kind = results_in(folder)
        if kind:
            entry, remedy = target.relative_to(folder).parts[0], f"Give {flag} another place."
            related = any(source.is_relative_to(folder) or folder.is_relative_to(source) for source in sources)
            require(related, f"{target} lies among the results of the {kind} {folder}. {remedy}")
            theirs = entry in RESULTS and not (own_page and target == folder / "report.html")
            require(not theirs, f"{folder / entry} belongs to that {kind}, and would be lost. {remedy}")
