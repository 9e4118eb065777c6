"""Older classifiers, saved or pickled."""

from typing import Any

from hypmetric.formats import older_encoders
from hypmetric.formats.older_configs import upgraded_settings
from hypmetric.formats.older_heads import choices_of, with_logit_scale


def upgraded(stored: dict[str, Any]) -> dict[str, Any]:
    """Return a classifier in today's form."""
    settings = upgraded_settings(stored["settings"])
    if stored.get("logistic"):  # Format 1 has logistic regression apart from the settings.
        settings = {"head": "logistic", "head_args": stored["logistic"]}
    choices = choices_of(settings)
    method = stored["calibration"]["method"]
    head_in_words = method.partition(", refined by")[0].partition(", without")[0]
    return stored | {
        "settings": settings,
        "head": stored["head"] if choices is None else {"_extra_state": choices} | stored["head"],
        "encoder": stored["encoder"] and older_encoders.upgraded(stored["encoder"]),
        "calibration": {"head": head_in_words} | with_logit_scale(stored["calibration"]),
        "support": stored.get("support") and _upgraded_support(stored["support"]),
        "embeds_itself": stored.get("embeds_itself", True),  # Before format 4 there was no hook `embed`.
        "grey_stack": stored.get("grey_stack", stored.get("format", 1) < 3),
    }


def _upgraded_support(support: dict[str, Any]) -> dict[str, Any]:
    """Format 2 has one view of a photo, and no later field. Formats 2 and 3 knew each photo by its file hash."""
    support = dict(support)
    lacking = {"names": {}, "unchecked": (), "no_class": (), "former_keys": support["keys"]}
    lacking["group_keys"] = support.pop("occasions", ())
    views = {key: features.view(-1, features.shape[-1]) for key, features in support["views"].items()}
    return lacking | support | {"views": views}
