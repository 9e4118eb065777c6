"""Pickled classifiers of format 1 name our classes by the modules that they had then.

Later pickles hold only tensors and plain values, so this list never grows with a new format.
"""

import sys
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

# Below ``hypmetric``: the name in a pickle → where that class is now.
MOVED = {
    "predictor.Predictor": "models.model:Model",
    "heads.settings.ModelSettings": "models.settings:ModelSettings",
    "heads.preparation.Recipe": "heads.preparation:Preparation",
    "predictor.Calibration": "selection.calibration:Calibration",
    "images.Preprocessing": "images.preprocessing:Preprocessing",
    "encoders.convnets.GlobalMean": "encoders.networks.convnets:GlobalMean",
    "encoders.published.TransformersNetwork": "encoders.networks.published:TransformersNetwork",
    "encoders.resnet11.ResNet11": "encoders.networks.resnet11:ResNet11",
    **{f"encoders.{name}.Block": f"encoders.networks.{name}:Block" for name in ("resnet11", "resnet12", "wrn")},
}


def keep_old_names() -> None:
    """Let ``pickle`` find each class by its old name. Importing ``classifier``, as a pickle does, calls this."""
    for old, new in MOVED.items():
        found, (module, _, name) = resolve_name(f"hypmetric.{new}"), f"hypmetric.{old}".rpartition(".")
        setattr(sys.modules.setdefault(module, ModuleType(module)), name, found)


def stored_from_pickle(old: Any) -> dict[str, Any]:
    """Return the stored form of a model that ``pickle`` has filled with the attributes of format 1."""
    old.head.preparation.steps = vars(old.head.preparation)["recipe"]
    old.options = old.training_classes = None
    options = {name: value for name, value in vars(old.head).items() if name in ("inverse_penalty", "balanced")}
    stored: dict[str, Any] = old.stored()
    return stored | {"logistic": options, "calibration": vars(old.calibration)}
