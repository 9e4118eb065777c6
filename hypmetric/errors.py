"""The exceptions that end a command without a traceback, and helpers that word their messages."""

import difflib
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import NoneType
from typing import Literal, get_args, get_origin, get_type_hints


class InputError(ValueError):
    """A mistake in a flag, config or input file. The message names the cause and the remedy."""


class Stopped(BaseException):
    """Raised when SIGINT or SIGTERM arrives. Its one argument is the signal's number."""


def require(condition: bool, message: str) -> None:
    """Raise ``InputError(message)`` unless the condition holds."""
    if not condition:
        raise InputError(message)


def listing(items: Iterable[object], most: int = 8) -> str:
    """Join the first ``most`` items with commas, and say how many more there are."""
    names = [str(item) for item in items]
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def first_line(error: BaseException) -> str:
    """Return the first line of an error's message, to quote in a message of ours."""
    return str(error).strip().partition("\n")[0]


def suggestion(name: str, known: Iterable[str]) -> str:
    """Return " Did you mean …?" with the nearest known name, or an empty string if none is near."""
    close = difflib.get_close_matches(name, list(known), n=1)
    return f" Did you mean '{close[0]}'?" if close else ""


def require_known(names: Iterable[str], known: Collection[str]) -> None:
    """Raise ``InputError`` for the first name that is not among the ``known`` settings."""
    for name in names:
        require(name in known, f"There is no setting '{name}'.{suggestion(name, known)}")


def require_choices(section: str, settings: object) -> None:
    """Refuse any field of a dataclass whose value is not among those of its ``Literal`` type."""
    for name, hint in get_type_hints(type(settings)).items():
        kinds, value = (hint, *get_args(hint)), getattr(settings, name)
        choices = [choice for kind in kinds if get_origin(kind) is Literal for choice in get_args(kind)]
        if choices and value not in choices and not (value is None and NoneType in kinds):
            raise InputError(f"{section}.{name} must be one of {listing(choices)}, not {value!r}.")


def extra_needed(purpose: str, extra: str) -> InputError:
    """Return the error for an optional dependency that is not installed."""
    return InputError(f"{purpose} needs the '{extra}' extra. In the checkout, run: pip install '.[{extra}]'")


@contextmanager
def reading(path: Path | str, remedy: str = "Copy or download it again.") -> Iterator[None]:
    """Turn whatever a parser raises on a damaged file into an ``InputError`` that names the file."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.filename and Path(error.filename) != Path(path):
            raise  # The fault lies with another file, such as a cache on a full disk.
        detail = first_line(error) or type(error).__name__
        raise InputError(f"Cannot read {path}: {impostor(Path(path)) or detail}. {remedy}") from error


def impostor(path: Path) -> str | None:
    """Say what a file is if it is missing, empty, an HTML page or a Git LFS pointer. Otherwise return ``None``.

    Failed downloads leave such files in the place of the real ones.
    """
    try:
        with path.open("rb") as file:
            start = file.read(256).lstrip().lower()
    except FileNotFoundError:
        return "there is no such file"
    except OSError:
        return None
    if start.startswith((b"<!doctype html", b"<html", b"<head")):
        return "it is an HTML page, such as a login or quota notice"
    if start.startswith(b"version https://git-lfs"):
        return "it is a Git LFS pointer (`git lfs pull` fetches the real file)"
    return None if start else "it is empty"
