"""Reading an experiment's command line, once, into keys and their text."""

from collections.abc import Sequence
from typing import NamedTuple

from hypmetric.errors import require
from hypmetric.readers.column_names import LayoutFlags

# Other spellings of a key. The data's layout is spelled as `classify` has it.
ALIASES = {"-c": "config", "-h": "help"} | {f"--{name}": f"data.{name}" for name in LayoutFlags._fields}


class Flag(NamedTuple):
    """``--key text``, or ``--key=text``."""

    key: str
    text: str | None

    def __str__(self) -> str:
        return f"--{self.key}" if self.text is None else f"--{self.key}={self.text}"


def with_experiment_flag(arguments: list[str]) -> list[str]:
    """Return the arguments of ``run NAME …`` as those of ``run --config NAME …``."""
    return ["--config", *arguments] if arguments and not arguments[0].startswith("-") else arguments


def read_flags(arguments: Sequence[str]) -> list[Flag]:
    """Return the flags in their order, which matters to such flags as ``--trainer.callbacks+``."""
    flags: list[Flag] = []
    for word in arguments:
        name, equals, text = word.partition("=")
        if name.startswith("--") or name in ALIASES:
            flags.append(Flag(ALIASES.get(name, name[2:]), text if equals else None))
        else:
            require(bool(flags) and flags[-1].text is None, f"'{word}' follows no flag. Write --key value.")
            flags[-1] = Flag(flags[-1].key, word)
    return flags
