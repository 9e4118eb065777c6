"""The parts of an older model that checkpoints and classifiers both hold."""

from typing import Any


def with_logit_scale(record: dict[str, Any]) -> dict[str, Any]:
    """Return a calibration, or the record of an encoder's training, with today's name for its factor on the logits."""
    record = dict(record)
    if "sharpness" in record:
        record["logit_scale"] = record.pop("sharpness")
    return record


def choices_of(settings: dict[str, Any]) -> dict[str, float] | None:
    """Return the curvature and the restored radius of a head of format 1 or 2, which had them among its settings."""
    head, radius = settings.get("head"), settings.get("restore_radius")
    if head not in ("adaptive", "hyp_protonet"):
        return None
    radius = 0 if head == "hyp_protonet" else 1.0 if radius is None else radius
    return {"curvature": settings["base_curvature"], "restore_radius": radius}
