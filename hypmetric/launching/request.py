"""The flags that say where work is to run: ``--workers``, ``--launcher`` and ``--slurm.NAME``."""

import argparse
import re
from collections.abc import Sequence
from typing import NamedTuple

from hypmetric.errors import listing, require
from hypmetric.runtime import limits

LOCAL, SLURM = "local", "slurm"
PREFIX = "--slurm."
HELP = (
    "With --launcher slurm, --slurm.partition, .gpus, .cpus and .time describe each job, and any other --slurm.NAME "
    "goes to sbatch as --NAME."
)


class Launch(NamedTuple):
    """Where to run, and with how many workers. ``slurm`` has the ``--slurm.NAME`` flags. A switch has no value."""

    launcher: str
    workers: int
    slurm: dict[str, str | None]

    @property
    def is_in_process(self) -> bool:
        """Whether the command's own process does all the work."""
        return self.launcher == LOCAL and self.workers == 1


def add_launch_flags(parser: argparse.ArgumentParser, with_workers: bool = True) -> None:
    """Add ``--launcher``, and ``--workers`` if the work can be divided."""
    parser.add_argument("--launcher", default=LOCAL, metavar="local|slurm", help="by default local, on this machine")
    if with_workers:
        meaning = "how many processes or jobs share the work. Here each gets a GPU, or an equal share of the cores"
        parser.add_argument("--workers", type=int, default=1, metavar="N", help=meaning)


def split_slurm_flags(arguments: Sequence[str]) -> tuple[dict[str, str | None], list[str]]:
    """Return the ``--slurm.NAME`` flags by their names, and the other arguments."""
    slurm: dict[str, str | None] = {}
    others: list[str] = []
    awaiting = None  # The flag whose value may be the next word.
    for word in arguments:
        if word.startswith(PREFIX):
            name, equals, value = word.removeprefix(PREFIX).partition("=")
            name = name.replace("_", "-")
            is_plain = re.fullmatch(r"[a-z][a-z-]*", name) and value.isprintable()
            require(bool(is_plain), f"{word!r} is no option of sbatch. Write one such as --slurm.partition gpu.")
            slurm[name], awaiting = (value, None) if equals else (None, name)
        elif awaiting and not word.startswith("-"):
            require(word.isprintable(), f"The value of {PREFIX}{awaiting} must be one line.")
            slurm[awaiting], awaiting = word, None
        else:
            others.append(word)
            awaiting = None
    return slurm, others


def launch_of(options: argparse.Namespace, slurm: dict[str, str | None]) -> Launch:
    """Check the parsed flags."""
    launcher, workers = options.launcher, getattr(options, "workers", 1)
    require(launcher in (LOCAL, SLURM), f"There is no launcher '{launcher}'. Use {LOCAL} or {SLURM}.")
    require(workers >= 1, f"--workers must be at least 1, not {workers}.")
    limits.require_at_most("--workers", workers, limits.WORKERS)
    flags = listing(PREFIX + name for name in slurm)
    require(launcher == SLURM or not slurm, f"{flags} would have no effect. Add --launcher slurm, or drop it.")
    return Launch(launcher, workers, slurm)


def split_launch_flags(command: str, arguments: Sequence[str]) -> tuple[Launch, list[str]]:
    """Take the launcher's flags out of the arguments of a command that has no workers."""
    parser = argparse.ArgumentParser(f"hypmetric {command}", add_help=False, allow_abbrev=False)
    add_launch_flags(parser, with_workers=False)
    slurm, others = split_slurm_flags(arguments)
    options, others = parser.parse_known_args(others)
    return launch_of(options, slurm), others
