"""Screening the config that a checkpoint holds, so that opening one imports nothing that it names.

jsonargparse imports every class path that it meets, in a dictionary, in text or in a file that text points to.
So the settings that can hold a class pass only if they are on a list of what is known to be harmless.
"""

import inspect
import re
from contextlib import suppress
from datetime import timedelta
from functools import cache
from importlib import import_module
from pathlib import Path
from types import NoneType
from typing import Any, Literal, get_args, get_origin, get_type_hints

from lightning.pytorch.accelerators import AcceleratorRegistry
from lightning.pytorch.strategies import StrategyRegistry

from hypmetric.errors import require
from hypmetric.experiments.configs.layers import Config

CLASS_SETTINGS = (
    *(f"trainer.{name}" for name in ("callbacks", "logger", "plugins", "strategy", "profiler", "accelerator")),
    "optimizer",
    "lr_scheduler",
)
TOP_LEVEL = ("seed_everything", "experiment", "variant", "task", "analysis", "optimizer", "lr_scheduler")
LIGHTNING = ("callbacks", "loggers", "plugins", "plugins.environments", "strategies", "profilers", "accelerators")
HOMES = (
    *(f"lightning.pytorch.{name}" for name in LIGHTNING),
    "torch.optim",
    "torch.optim.lr_scheduler",
    "hypmetric.callbacks",
)
PLAIN_TYPES = (str, int, float, bool, NoneType, Path, timedelta, Any, Ellipsis)


@cache
def _known_classes() -> dict[str, type]:
    """Return Lightning's, PyTorch's and our classes, under each name that a config may have for them."""
    from lightning.pytorch.cli import ReduceLROnPlateau

    known: dict[str, type] = {"lightning.pytorch.cli.ReduceLROnPlateau": ReduceLROnPlateau}
    for home in map(import_module, HOMES):
        for name, found in inspect.getmembers(home, inspect.isclass):
            if found.__module__.startswith(("lightning.", "torch.optim.", "hypmetric.")):
                known |= dict.fromkeys((f"{home.__name__}.{name}", f"{found.__module__}.{name}"), found)
    return known


def _plain_type(hint: Any) -> bool:
    """Return whether jsonargparse takes text of this type as text, and not as something to import."""
    if get_origin(hint) is Literal or hint in PLAIN_TYPES:
        return True
    container = get_origin(hint) is not type and "Callable" not in str(hint)
    return container and bool(get_args(hint)) and all(map(_plain_type, get_args(hint)))


def _plain(value: Any, is_text: bool) -> bool:
    """Return whether the value names no class. Where text might be imported, it has to be single words."""
    if isinstance(value, dict):
        plain_keys = all(re.fullmatch(r"[\w/ -]+", str(key)) and key != "class_path" for key in value)
        return plain_keys and _plain([*value.values()], is_text)
    if isinstance(value, list | tuple):
        return all(_plain(item, is_text) for item in value)
    if not isinstance(value, str):
        return True
    if is_text:
        return "${" not in value and "class_path" not in value
    return bool(re.fullmatch(r"[\w #-]*|\.?\d+f", value))


def _harmless(spec: Any) -> bool:
    """Return whether one callback, logger or the like is a known class with plain arguments, or no class at all."""
    if isinstance(spec, str):
        return spec in ("auto", "gpu", "simple", "advanced", "pytorch", *StrategyRegistry, *AcceleratorRegistry)
    if not isinstance(spec, dict):
        return spec is None or isinstance(spec, bool)
    known, arguments = _known_classes().get(str(spec.get("class_path"))), spec.get("init_args") or {}
    if known is None or not isinstance(arguments, dict) or set(spec) - {"class_path", "init_args", "dict_kwargs"}:
        return False
    hints: dict[str, Any] = {}
    for base in reversed(known.__mro__):
        with suppress(NameError):  # A type of a library that is not installed.
            hints |= get_type_hints(vars(base).get("__init__", object.__init__))
    return _plain(spec.get("dict_kwargs"), is_text=False) and all(
        _plain({name: value}, name in hints and _plain_type(hints[name])) for name, value in arguments.items()
    )


def screened(stored: Config) -> tuple[Config, dict[str, list[str]]]:
    """Return a stored flat config without the classes that are not known, and for each key the names of those."""
    kept, left_out = {}, {}
    for key, value in stored.items():
        in_a_section = bool(re.fullmatch(r"\w+\.\w+", key)) and not key.startswith(("optimizer.", "lr_scheduler."))
        unknown_key = f"The checkpoint has the setting '{key}', which no run writes. Train it again."
        require(key in TOP_LEVEL or in_a_section, unknown_key)
        if key not in CLASS_SETTINGS:
            kept[key] = value
            continue
        specs = value if isinstance(value, list) else [value]
        unknown = [spec for spec in specs if not _harmless(spec)]
        if unknown:
            left_out[key] = [str(spec.get("class_path") if isinstance(spec, dict) else spec) for spec in unknown]
        known = [spec for spec in specs if spec not in unknown]
        if known:
            kept[key] = known if isinstance(value, list) else value
    return kept, left_out
