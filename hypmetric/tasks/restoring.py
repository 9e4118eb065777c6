"""Checking a checkpoint against a task's settings."""

from dataclasses import asdict
from typing import Any

import numpy as np

from hypmetric.encoders.encoder import EncoderSpec
from hypmetric.errors import listing, require
from hypmetric.models.checkpoint import StoredTask
from hypmetric.models.settings import EVALUATION_ONLY, RETRAINABLE, ModelSettings
from hypmetric.selection.table import HEADS

FREE = (*EVALUATION_ONLY, *RETRAINABLE, "lr_schedule", "controls", "head_args")  # No stored weight depends on these.


def _compared(settings: ModelSettings, encoder: EncoderSpec) -> dict[str, Any]:
    return (
        asdict(settings)
        | asdict(encoder.preprocessing)
        | {"mirror": encoder.mirror, "curvature_range": settings.curvature_bounds}
    )


def require_fit(stored: StoredTask, kind: str, settings: ModelSettings, encoder: EncoderSpec) -> None:
    """Refuse settings that differ from the checkpoint's, if its weights were trained for the old value."""
    require(stored.kind == kind, f"That checkpoint is of a {stored.kind.title()}Task. Open it as one.")
    then = _compared(ModelSettings(**stored.settings), EncoderSpec.from_dict(stored.encoder))
    now = _compared(settings, encoder)
    if then["head"] not in HEADS and now["head"] not in HEADS:
        del then["head"]  # The user's own class may have moved to another module.
    changed = [key for key in then if key not in FREE and not np.array_equal(then[key], now[key])]
    require(not changed, f"The checkpoint was trained with another {listing(changed)}. Keep that, or train anew.")


def require_same_optimization(stored: StoredTask, given: list[str]) -> None:
    """Refuse to load the state of the user's optimiser or scheduler into ours, or the other way round."""
    then = given if stored.own_optimization is None else stored.own_optimization
    lacking = " and ".join(name for name in then if name not in given)
    require(not lacking, f"That training had your own {lacking}. To resume it, pass the same again.")
    added = " and ".join(name for name in given if name not in then)
    require(not added, f"That training had no {added} of yours. To change it, load the task and fit with no ckpt_path.")
