"""Deciding which runs may be averaged as seeds of one setting, and naming what tells the others apart."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

from hypmetric.experiments.configs.layers import Config, look_up
from hypmetric.experiments.records.code_record import Code, code_hashes
from hypmetric.files.storage import digest
from hypmetric.runtime.console import log

T = TypeVar("T")
# The prefixes of the settings that decide each hash. A hash is shown only if it differs while those settings agree.
FOLLOWS = {"data": ("task", "data."), "weights": ("task", "data.", "encoder.", "pretrain.")}
FOLLOWS["inputs"] = FOLLOWS["weights"]


class Provenance(NamedTuple):
    """Everything that went into one run.

    Attributes:
        settings: The run's flat config.
        seed: The run's seed.
        hashes: Hashes of its ``data`` and its encoder's ``weights``, or one hash of both under ``inputs``.
        code: The record of the code that it ran.
        place: The run's folder or checkpoint, by which messages name it.
    """

    settings: Config
    seed: int
    hashes: dict[str, str]
    code: Code
    place: Path


def without_repeats(
    runs: Iterable[T], provenance: Callable[[T], Provenance], outcome: Callable[[T], object]
) -> list[T]:
    """Drop each run that has the ``provenance`` and ``outcome`` of an earlier one, as it would pass for a new seed."""
    kept: dict[str, T] = {}
    for run in runs:
        made = provenance(run)
        key = digest(made.settings, made.seed, made.hashes, code_hashes(made.code), outcome(run))
        first = kept.setdefault(key, run)
        if first is not run:
            log.warning(
                "%s has the settings, seed and data of %s, and is left out.", made.place, provenance(first).place
            )
    return list(kept.values())


def differences(runs: list[Provenance], keys: list[str] | None = None) -> list[Config]:
    """Return, for each run, its values of everything in which the runs differ, apart from the seed.

    Runs with equal entries may be averaged. A sweep passes the ``keys`` that it has varied, since any other settings
    that differ follow from those. Without ``keys``, every setting is compared.
    """
    if keys is None:
        every = dict.fromkeys(["experiment", "variant", *(key for run in runs for key in run.settings)])
        keys = [key for key in every if key != "seed_everything" and _vary(run.settings.get(key) for run in runs)]
    found = [{key: look_up(run.settings, key) for key in keys} for run in runs]
    hashes = [{name: value[:6] for name, value in run.hashes.items()} | code_hashes(run.code) for run in runs]
    for name in dict.fromkeys(name for some in hashes for name in some):
        alike = defaultdict(set)
        for run, some in zip(runs, hashes, strict=True):
            followed = {key: value for key, value in run.settings.items() if key.startswith(FOLLOWS.get(name, ()))}
            alike[digest(followed)].update([some[name]] if name in some else [])
        if any(len(values) > 1 for values in alike.values()):
            found = [entry | {name: some.get(name)} for entry, some in zip(found, hashes, strict=True)]

    # Runs that agree even in their seed, such as tests of two checkpoints, are told apart by their folders.
    seeds = Counter((repr(entry), run.seed) for entry, run in zip(found, runs, strict=True))
    repeated = {entry for (entry, _), count in seeds.items() if count > 1}
    if repeated:
        for entry, run in zip(found, runs, strict=True):
            entry["run"] = str(run.place) if repr(entry) in repeated else None
    return found


def _vary(values: Iterable[object]) -> bool:
    first, *others = values
    return any(other != first for other in others)


def described(entry: Config, digits: int = 6) -> str:
    """Return one entry of ``differences`` as a label, such as ``rank=4, lr=0.001``."""
    words = [
        str(value) if key in ("variant", "experiment") else f"{key.removeprefix('model.')}={_short(value, digits)}"
        for key, value in entry.items()
        if value is not None or "." in key
    ]
    return ", ".join(words)


def told_apart(entries: Sequence[Config], least: int = 6) -> list[str]:
    """Return a label for each entry, with as many digits as it takes for different entries to get different labels."""
    wanted = len(set(map(repr, entries)))
    for digits in range(least, 18):
        labels = [described(entry, digits) for entry in entries]
        if len(set(labels)) >= wanted:
            return labels
    return [", ".join(f"{key.removeprefix('model.')}={value!r}" for key, value in entry.items()) for entry in entries]


def _short(value: object, digits: int) -> str:
    if isinstance(value, dict) and "class_path" in value:
        arguments = (f"{name}={_short(item, digits)}" for name, item in (value.get("init_args") or {}).items())
        return f"{value['class_path']}({', '.join(arguments)})"
    if not isinstance(value, float):
        return str(value)
    rounded = f"{value:.{digits}g}"
    return repr(value) if float(rounded) == 1 != value else rounded  # A threshold just below 1 is not 1.


def untrained_mark(untrained: int, runs: int) -> str:
    """Return the words to put after a head's name if ``untrained`` of its ``runs`` kept the untrained weights."""
    return "" if not untrained else " (untrained)" if untrained == runs else f" ({untrained} of {runs} untrained)"
