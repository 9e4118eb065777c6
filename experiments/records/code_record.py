"""Recording which code made a run, so that runs of different code are never averaged together.

A run's code is what it imports: a part of hypmetric, and the modules of each class of the user's that it names.
"""

import inspect
import json
import re
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from itertools import takewhile
from pathlib import Path
from types import ModuleType
from typing import Any

from hypmetric.experiments.records.imports import Module, imported_files, locate
from hypmetric.files.paths import is_file
from hypmetric.files.storage import digest
from hypmetric.runtime.own_code import OwnCode

Code = dict[str, Any]  # The entry `code` in `results.json`.

RUN = "hypmetric.experiments.runs.run"  # The module that carries out a run.


def _sources_hash(paths: list[Path]) -> str:
    """Hash the files that exist among ``paths``. Line endings make no difference."""
    return digest(*(path.read_bytes().replace(b"\r\n", b"\n") for path in paths if path.is_file()))


def _is_ours(module: Module) -> bool:
    return module.name.partition(".")[0] == "hypmetric"


@cache
def _our_files() -> frozenset[Path]:
    return frozenset(imported_files(RUN, _is_ours))


@cache  # The files may be edited later, but what runs is what was imported.
def _our_hash() -> str:
    """Hash the part of hypmetric that a run imports, since a version number would not notice an edit or a pull."""
    return digest(sorted(_sources_hash([path]) for path in _our_files()))


def _git(*arguments: str) -> str | None:
    """Run git in the working folder and return its output, or ``None`` if there is no git or no repository."""
    with suppress(OSError, subprocess.CalledProcessError):
        done = subprocess.run(["git", "--no-optional-locks", *arguments], capture_output=True, check=True)
        return done.stdout.decode(errors="surrogateescape").strip()
    return None


def code_of(classes: Mapping[str, OwnCode], config: Mapping[str, Any]) -> Code:
    """Return the record of a run's code. The working folder's commit is in it too, but tells no runs apart."""
    commit, own = _git("rev-parse", "--verify", "HEAD"), _own_code(classes)
    others = {
        path: module for path, module in _named_in(config) if path not in {c.class_path for c in classes.values()}
    }
    return {
        "commit": commit,
        "dirty": None if commit is None else bool(_git("status", "--porcelain", "--untracked-files=no")),
        "hypmetric": _our_hash(),
        "own": own,
        "others": {path: _hash_of(module) for path, module in others.items()},
    }


def _named_in(value: Any) -> Iterator[tuple[str, str]]:
    """Yield each import path of the user's that a config has at any depth, such as a callback's, with its module.

    Nothing is imported for this, since the config may come from a file that is not trusted.
    """
    if isinstance(value, Mapping | list):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _named_in(item)
    elif isinstance(value, str) and re.fullmatch(r"[^\W\d]\w*([.:]\w+)+", value) and not is_file(Path(value)):
        parts = re.split("[.:]", value)
        modules = list(takewhile(bool, (locate(".".join(parts[:end])) for end in range(1, len(parts)))))
        module = modules[-1] if modules else None
        if module and module.file and not module.is_installed and not _is_ours(module):
            yield value, module.name


def _own_code(classes: Mapping[str, OwnCode]) -> Code:
    """Return a hash of the code and all the arguments, defaults included, of each of the user's classes in a config."""
    record = {}
    for section, own in classes.items():
        factory = own.factory()
        parameters = inspect.signature(factory).parameters.values()
        arguments = {p.name: p.default for p in parameters if p.default is not p.empty} | (own.init_args or {})
        plain = json.loads(json.dumps(arguments, default=_name_of), parse_constant=str)
        record[section] = {"class_path": own.class_path, "hash": _hash_of(factory.__module__), "arguments": plain}
    return record


def _name_of(value: Any) -> str:
    """Name a value that JSON cannot hold, leaving out the memory address that its ``repr`` may contain."""
    return getattr(value, "__qualname__", None) or repr(value).partition(" at 0x")[0]


def _hash_of(name: str) -> str:
    """Hash a module and all that it imports, apart from installed libraries and from what every run imports.

    Of an installed library's module, only its own file is hashed.
    """
    return _hash_as_imported(sys.modules[name]) if name in sys.modules else _hash_on_disk(name)


@cache  # As above.
def _hash_as_imported(module: ModuleType) -> str:
    return _hash_on_disk(module.__name__)


def _hash_on_disk(name: str) -> str:
    home = locate(name)

    def follows(module: Module) -> bool:
        return not (home is None or home.is_installed or module.is_installed or module.file in _our_files())

    return _sources_hash(imported_files(name, follows))


def code_hashes(code: Code) -> dict[str, str]:
    """Return short hashes that are equal for two runs of the same code, even if they ran at different commits."""
    # Only earlier runs have `repository`, a hash of every tracked file.
    parts = [code.get(name) for name in ("hypmetric", "repository", "trained_with")]
    classes = {own["class_path"]: own["hash"] for own in code.get("own", {}).values()} | code.get("others", {})
    shared = digest(*parts)[:6] if code else "unrecorded"
    return {"code": shared} | {f"code of {path}": value[:6] for path, value in classes.items()}
