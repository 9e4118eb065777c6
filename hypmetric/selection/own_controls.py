"""A user's own head as a control or a method, with its options and the grid that it is tuned over."""

from collections.abc import Iterable, Mapping
from itertools import product
from math import prod
from typing import Any, NamedTuple, Self

from hypmetric.errors import listing, require
from hypmetric.runtime import limits
from hypmetric.runtime.own_code import OwnCode
from hypmetric.selection.grids import Options

EXAMPLE = "{class_path: mine.Head, init_args: {width: 8}, grid: {scale: [1, 10]}}"

# An entry of `model.controls`. Its values are spelt out, since the parser would import a class that an `Any` names.
Scalar = bool | int | float | str | None
Value = Scalar | list[Scalar] | list[list[Scalar]]
Entry = str | dict[str, str | dict[str, Value] | list[dict[str, Value]]]


class OwnControl(NamedTuple):
    """One such head.

    Attributes:
        code: Its class, with no arguments.
        init_args: The options that stay as they are.
        grid: The further options to try, the likeliest first. It is ``[{}]`` if there are none.
    """

    code: OwnCode
    init_args: Options
    grid: list[Options]

    @classmethod
    def of(cls, given: Any) -> Self:
        """Read an import path, a class, a ``partial``, or a dictionary like the ``EXAMPLE``."""
        grid = None
        if isinstance(given, Mapping):
            fits = "class_path" in given and set(given) <= {"class_path", "init_args", "grid"}
            require(fits, f"Give a control as {EXAMPLE}, and not with {listing(given) or 'nothing'}.")
            grid, given = given.get("grid"), {key: value for key, value in given.items() if key != "grid"}
        code = OwnCode.of(given)
        remedy = "Give its class, and its arguments as init_args."
        require(not code.built, f"The control {code.class_path} is built anew for each try. {remedy}")
        remedy = "A shipped method has a grid of its own, so give only its name."
        require("." in code.class_path, f"'{code.class_path}' is no import path such as mine.Head. {remedy}")
        control = cls(code._replace(init_args={}), code.init_args or {}, _tries(grid, code.class_path))
        both = control.init_args.keys() & {key for options in control.grid for key in options}
        require(not both, f"{code.class_path} has {listing(sorted(both))} in both init_args and grid. Drop one.")
        return control

    @property
    def name(self) -> str:
        """Its row's name in results, such as ``mine.Head(width=8)``."""
        arguments = ", ".join(f"{key}={value}" for key, value in self.init_args.items())
        return f"{self.code.class_path}({arguments})" if arguments else self.code.class_path

    def as_entry(self) -> Entry:
        """Return it as plain values, for ``model.controls``."""
        further: dict[str, Any] = {"init_args": self.init_args, "grid": [] if self.grid == [{}] else self.grid}
        further = {key: value for key, value in further.items() if value}
        return {"class_path": self.code.class_path, **further} if further else self.code.class_path


def _tries(grid: Any, class_path: str) -> list[Options]:
    """Return the options to try, from a list of them or from each option's values."""
    if isinstance(grid, Mapping):
        for key, values in grid.items():
            is_list = isinstance(values, list | tuple) and len(values) > 0
            require(is_list, f"The grid of {class_path} needs a list of values for {key}, as in {key}: [1, 10].")
        limits.require_at_most(f"The size of {class_path}'s grid", prod(map(len, grid.values())), limits.GRID)
        grid = [dict(zip(grid, chosen, strict=True)) for chosen in product(*grid.values())]
    grid = [{}] if grid is None else grid
    is_list = isinstance(grid, list) and len(grid) > 0 and all(isinstance(options, Mapping) for options in grid)
    require(is_list, f"The grid of {class_path} must list each option's values, as in {EXAMPLE}.")
    return [OwnCode.of(class_path, options).init_args or {} for options in grid]  # This checks that they can be stored.


def is_own(entry: Any) -> bool:
    """Return whether an entry of ``model.controls`` or ``--methods`` is the user's, and no name of the table."""
    return not isinstance(entry, str) or "." in entry


def own_among(entries: Iterable[Any] | None) -> dict[str, OwnControl]:
    """Return the user's own among these entries, by name."""
    found: dict[str, OwnControl] = {}
    for control in map(OwnControl.of, filter(is_own, entries or ())):
        is_new = found.setdefault(control.name, control).grid == control.grid
        require(is_new, f"{control.name} is given twice, with different grids. Join them.")
    return found


def name_of(entry: Any) -> str:
    """Return the name under which an entry is tuned and listed."""
    return OwnControl.of(entry).name if is_own(entry) else str(entry)


def class_path_of(name: str) -> str:
    """Return the import path in the name of an own control."""
    return name.partition("(")[0]
