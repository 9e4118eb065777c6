"""The descriptions of older encoders, which stand in pretrained encoders, checkpoints and classifiers."""

import re
from typing import Any

# The presets of formats 1 to 3 that say which set they were trained on.
PRESET_SETS = {
    **dict.fromkeys(("feat_mini", "rfs_mini"), "mini_imagenet"),
    **dict.fromkeys(("feat_tiered", "rfs_tiered"), "tiered_imagenet"),
}


def upgraded_spec(spec: dict[str, Any]) -> dict[str, Any]:
    """Formats 1 to 3 say only in words what an encoder was trained on: by a preset's name, or after its epochs."""
    words = spec.get("weights", "")
    presets = [PRESET_SETS[name] for name in re.findall(r"(\w+): ", words) if name in PRESET_SETS]
    sets = {*presets, *re.findall(r"epochs on (\w+) from", words)} - {"folder"}
    return {"trained_sets": tuple(sorted(sets))} | spec


def upgraded(stored: dict[str, Any]) -> dict[str, Any]:
    """Return an encoder's spec and weights in today's form."""
    return stored | {"spec": upgraded_spec(stored["spec"])}
