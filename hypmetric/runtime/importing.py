"""Importing a library without a companion that it would otherwise load."""

import sys
from importlib import import_module
from types import ModuleType


def load_without(name: str, optional: str) -> ModuleType:
    """Import a module as if an ``optional`` one that it looks for were not installed."""
    if name in sys.modules:
        return import_module(name)
    present = sys.modules.get(optional)
    sys.modules[optional] = None  # type: ignore[assignment]  # Its import now fails.
    try:
        return import_module(name)
    finally:
        del sys.modules[optional]
        sys.modules.update({optional: present} if present else {})
