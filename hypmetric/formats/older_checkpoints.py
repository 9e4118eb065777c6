"""Older checkpoints, of a task or of a pretraining."""

import math
from collections.abc import Mapping
from typing import Any

from hypmetric.formats.hashes import validation_key, weights_digest
from hypmetric.formats.older_configs import RENAMED_HEADS, upgraded_config, upgraded_settings, with_new_names
from hypmetric.formats.older_encoders import upgraded_spec
from hypmetric.formats.older_heads import choices_of, with_logit_scale

MODEL_PARTS = ("encoder.", "head.", "controls.")  # Formats 1 to 3 have their keys without the task's prefix `model.`.


def marked(contents: dict[str, Any]) -> dict[str, Any]:
    """Add the kind and the format number, which a plain Trainer's checkpoint of format 1 lacks."""
    return {"format": 1, "kind": "checkpoint"} | contents if "task" in contents else contents


def upgraded(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """Return a checkpoint in today's form."""
    for state in checkpoint.get("callbacks", {}).values():
        if isinstance(state, dict) and state.keys() == {"best"} and isinstance(state["best"], float):
            state["best"] = [state["best"]]  # Format 1 has the best validation's accuracy alone.
    if "task" not in checkpoint:
        return checkpoint
    weights, task = upgraded_weights(checkpoint["state_dict"]), checkpoint["task"]
    task = _upgraded_task(task if "kind" in task else _task_from_format_1(task, weights))
    if checkpoint.get("format", 1) < 4:  # There was no hook `embed`, so a head that has one has called it itself.
        task["embeds_itself"] = True

    # Formats 1 and 2 kept the adaptive head's choices apart from its weights.
    chosen, usual = task.pop("choices", None), choices_of(task["settings"])
    if usual is not None:
        is_tuned = chosen and task["settings"]["head"] == "adaptive"
        weights.setdefault("model.head._extra_state", chosen if is_tuned else usual)
    return checkpoint | {"task": task, "state_dict": weights}


def upgraded_weights(state: Mapping[str, Any]) -> dict[str, Any]:
    """Return a task's state dict under today's keys."""
    weights = {}
    for key, value in state.items():
        key = f"model.{key}" if key.startswith(MODEL_PARTS) else key
        for old, new in RENAMED_HEADS.items():
            key = key.replace(f"model.controls.{old}.", f"model.controls.{new}.")
        weights[key] = value
    return weights


def encoder_hash_as_stored(checkpoint: Mapping[str, Any]) -> str | None:
    """Return the hash of the encoder's weights, if it is of format 1 or 2. Those took them in the order of the file."""
    if checkpoint["format"] >= 3:
        return None
    return weights_digest(v for key, v in checkpoint["state_dict"].items() if key.startswith("model.encoder.network."))


def _upgraded_task(task: dict[str, Any]) -> dict[str, Any]:
    provenance = dict(task["provenance"])
    if "config" in provenance:
        provenance["config"] = upgraded_config(provenance["config"])
        provenance["recipe"] = upgraded_settings(provenance["recipe"], "model.")
        if task["kind"] == "episodic" and "budget" not in task:
            task = task | {"budget": _budget_in(provenance["config"])}
    begun = task.get("encoder_training")
    return task | {
        "provenance": provenance,
        "settings": upgraded_settings(task["settings"]),
        "arguments": upgraded_settings(task["arguments"]),
        "tuned": {with_new_names(name): record for name, record in task["tuned"].items()},
        "encoder": upgraded_spec(task["encoder"]),
        "calibration": with_logit_scale(task["calibration"]),
        "encoder_training": begun and with_logit_scale(begun),
    }


def _budget_in(config: dict[str, Any]) -> dict[str, int]:
    """Formats 1 to 3 state how much training the head had only in the run's config."""
    data, epochs = config["data"], config["trainer"].get("max_epochs") or 0
    in_an_epoch = math.ceil(data["train_episodes"] / data["episodes_per_step"])
    return {
        **({"steps": epochs * in_an_epoch} if epochs > 0 else {}),
        "validate_every": in_an_epoch,
        "ways": data["train_ways"] or data["ways"],
        "queries": data["train_queries"] or data["queries"],
        "episodes_per_step": data["episodes_per_step"],
        "seed": config["seed_everything"],
    }


def _task_from_format_1(stored: dict[str, Any], weights: dict[str, Any]) -> dict[str, Any]:
    episodic = not len(weights["model.head.classes"]) and stored["settings"]["head"] in ("adaptive", "protonet")
    provenance, tuned_on = stored["provenance"], None
    config = provenance.get("config")
    if config:
        tuned_on = validation_key(provenance["inputs"], episodic, config["data"], config["seed_everything"])
    return stored | {
        "kind": "episodic" if episodic else "classification",
        "on_features": provenance.get("on_features", False),
        "choices": stored["tuned"]["hyperbolic"]["options"],
        "tuned_on": tuned_on,
        "calibration": {},
        "arguments": {"encoder": None, "seed": stored["seed"]},
    }
