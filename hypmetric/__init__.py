"""Geometry-aware hyperbolic distances.

The public names load on first use, so that ``hypmetric --help`` does not wait for PyTorch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from hypmetric.errors import InputError

if TYPE_CHECKING:
    from hypmetric import geometry
    from hypmetric.classifier import FewShotClassifier
    from hypmetric.heads.distance import AdaptiveDistance

__version__ = "0.1.0"
__all__ = ["AdaptiveDistance", "FewShotClassifier", "InputError", "geometry"]

_HOMES = {"AdaptiveDistance": "hypmetric.heads.distance", "FewShotClassifier": "hypmetric.classifier"}


def __getattr__(name: str) -> Any:
    if name == "geometry":
        return import_module("hypmetric.geometry")
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    raise AttributeError(f"module 'hypmetric' has no attribute {name!r}")
