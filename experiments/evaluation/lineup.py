"""Which heads ``--methods`` asks for: rows of the table, or the user's own."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from hypmetric.errors import require
from hypmetric.experiments.parsing.own_classes import yaml_value
from hypmetric.runtime.process import find_modules_here
from hypmetric.selection.making import OwnHeads
from hypmetric.selection.own_controls import EXAMPLE, Entry, is_own, name_of, own_among
from hypmetric.selection.table import HEADS, hint_for

ADAPTIVE = "adaptive"  # It comes as a trained run.
OURS = "adaptive_transductive"  # It works in the learned space of such a run, where there is one.


class Lineup(NamedTuple):
    """The methods to score.

    Attributes:
        names: Their names, each once.
        entries: The user's own among them, as ``model.controls`` would have them.
        own: The classes of those.
    """

    names: list[str]
    entries: list[Entry]
    own: OwnHeads


def _table_rows(asked: str) -> list[str]:
    """Return the rows that a name, a title or a kind of method stands for."""
    runs = [ADAPTIVE, *(name for name, row in HEADS.items() if row.needs_encoder)]
    able = [name for name, row in HEADS.items() if row.head.can.episodes and name not in runs]
    kinds = {
        "all": able,
        "inductive": [name for name in able if not HEADS[name].head.can.transductive],
        "transductive": [name for name in able if HEADS[name].head.can.transductive],
    }
    name = next((name for name, row in HEADS.items() if row.title == asked), asked)  # As a table prints it.
    remedy = f"Give inductive, transductive, all, any of {', '.join(able)}, or your own as mine.Head or '{EXAMPLE}'."
    require(name in HEADS or name in kinds, f"There is no method '{name}'.{hint_for(name, [*able, *kinds])} {remedy}")
    require(name not in runs, f"{name} is scored as a run. Train one with `hypmetric fit`, and give --model.")
    require(name in able or name in kinds, f"{name} cannot score episodes. Remove it from --methods.")
    return kinds.get(name, [name])


def lineup(asked: Sequence[str]) -> Lineup:
    """Read the arguments of ``--methods``, and import the user's own classes."""
    given: list[Any] = [yaml_value(text) if text.lstrip().startswith("{") else text for text in asked]
    names = [name for one in given for name in ([name_of(one)] if is_own(one) else _table_rows(one))]
    controls = own_among(given).values()
    for control in controls:
        find_modules_here()
        control.code.factory()  # A mistyped path need not wait for the features.
    own = {control.code.class_path: control.code for control in controls}
    return Lineup(list(dict.fromkeys(names)), [control.as_entry() for control in controls], own)
