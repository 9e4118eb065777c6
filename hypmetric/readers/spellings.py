"""The words in a class's name, and which names are spellings of one class."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from hypmetric.files.spreadsheet import as_spreadsheets_save, is_error_cell

_NO_VALUE = re.compile(r"n/?a|<na>|nan|nat|null|none|unknown|[-?.–—]*")  # What tables have for a missing value.


def in_words(name: object) -> str:
    """Turn a folder's name into plain lower-case words: ``004.Groove_billed_Ani``, ``LivingRoom``, ``5_euro``.

    A number goes only if it plainly counts the classes, by its full stop or its leading 0.
    """
    unnumbered = re.sub(r"^(\d+\.|0\d+[_ -])\s*(?=[^\W\d])", "", str(name))
    spaced = re.sub(r"[_/]|(?<=[a-z])(?=[A-Z])", " ", unnumbered)
    return " ".join(spaced.split()).lower()


def spelling_key(name: object) -> str:
    """Return what is left of a name without its case and spacing."""
    return re.sub(r"[\s_]|(?<=\w)-(?=[^\W\d])", "", str(name).casefold())


def group_key(name: str) -> str:
    """Return what is equal for all spellings of a group, such as ``st1`` and ``ST 1``, or ``1`` and ``1.0``.

    It is ``""`` for a name that stands for no group, such as ``NA``.
    """
    key = spelling_key(unicodedata.normalize("NFKC", name))
    if is_error_cell(name) or _NO_VALUE.fullmatch(key):
        return ""
    saved = as_spreadsheets_save(key)
    return key if isinstance(saved, str) else str(saved.as_integer_ratio())


def same_classes(names: Iterable[Any], known: Iterable[Any]) -> dict[Any, Any]:
    """Return, for each of the names that is not ``known`` itself, the one known class that it is another spelling of.

    Two names differ only in spelling if they differ in case and spacing, or if only one of them numbers its class.
    """
    exact, wanted = set(known), set(names)
    by_key: dict[str, set[Any]] = {}
    for name in exact - wanted:
        by_key.setdefault(spelling_key(name), set()).add(name)
        by_key.setdefault(spelling_key(in_words(name)), set()).add(name)
    found = {}
    for name in wanted - exact:
        unnumbered = {one for one in by_key.get(spelling_key(in_words(name)), ()) if not str(one)[:1].isdecimal()}
        meant = by_key.get(spelling_key(name)) or unnumbered
        if len(meant) == 1:
            (found[name],) = meant
    uses = Counter(found.values())
    return {name: meant for name, meant in found.items() if uses[meant] == 1}


def spelt_as(known: Iterable[Any], described: Mapping[Any, str]) -> dict[Any, str]:
    """Return the descriptions, each under the ``known`` class whose name it only spells differently."""
    same = same_classes(described, known)
    return {same.get(name, name): text for name, text in described.items()}
