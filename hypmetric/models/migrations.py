"""Bringing checkpoints, classifiers and configs of formats 1 and 2 to today's. See ``docs/compatibility.md``."""

from collections.abc import Mapping
from typing import Any

from hypmetric.models.data import validation_key

# Settings that a config of formats 1 and 2 lacks, with the values that its run had in effect.
UNSTATED = {"data.keep_copies_together": False, "data.group_level": 0}


def upgraded_checkpoint(checkpoint: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return a checkpoint in today's form. Formats 1 and 2 kept the adaptive head's choices apart from its weights."""
    task, weights = checkpoint["task"], checkpoint["state_dict"]
    task = dict(task) if "kind" in task else _task_from_format_1(task, weights)
    choices = task.pop("choices", None)
    if choices and task["settings"]["head"] == "adaptive":
        weights = weights | {"head._extra_state": choices}
    return {**checkpoint, "task": task, "state_dict": weights}


def _task_from_format_1(stored: dict[str, Any], weights: dict[str, Any]) -> dict[str, Any]:
    episodic = not len(weights["head.classes"]) and stored["settings"]["head"] in ("adaptive", "protonet")
    provenance, tuned_on = stored["provenance"], None
    if config := provenance.get("config"):
        tuned_on = validation_key(provenance["inputs"], episodic, config["data"], config["seed_everything"])
    return stored | {
        "kind": "episodic" if episodic else "classification",
        "on_features": provenance.get("on_features", False),
        "choices": stored["tuned"]["hyperbolic"]["options"],
        "tuned_on": tuned_on,
        "calibration": {},
        "arguments": {"encoder": None, "seed": stored["seed"]},
    }


def upgraded_classifier(stored: dict[str, Any]) -> dict[str, Any]:
    """Return a classifier in today's form: logistic regression is in its settings, and the head has a name."""
    if stored.get("logistic"):
        stored = stored | {"settings": {"head": "logistic", "head_args": stored["logistic"]}}
    head = stored["calibration"]["method"].partition(", refined by")[0].partition(", without")[0]
    return stored | {"calibration": {"head": head} | stored["calibration"]}
