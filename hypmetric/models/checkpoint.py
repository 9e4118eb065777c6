"""What a checkpoint holds beside Lightning's own entries, and the model in it. Reading one needs no Lightning."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from hypmetric.errors import require
from hypmetric.models.model import Controls, Stored, module_name


class StoredTask(NamedTuple):
    """A checkpoint's ``task`` entry. All of it is plain values."""

    kind: str  # episodic or classification
    settings: dict[str, Any]  # Of ModelSettings
    encoder: dict[str, Any]  # Of EncoderSpec
    dim: int
    classes: list[str]
    seed: int
    on_features: bool  # Whether the data was features computed elsewhere, so that the encoder never ran.
    tuned: dict[str, dict[str, Any]]  # Control → its options and validation accuracy.
    tuned_on: str | None  # The `validation_key` of the data that they were tuned on.
    provenance: dict[str, Any]  # The hash of the training `inputs`, and whatever the command line keeps with a run.
    arguments: dict[str, Any]  # The plain arguments of the constructor, for a subclass.
    calibration: dict[str, Any]  # Of Calibration, from validation data.
    validated: dict[str, float] | None = None  # The head's accuracy and interval there.
    options: dict[str, Any] | None = None  # Those that validation chose, for a head with nothing to learn.
    encoder_training: dict[str, Any] | None = None  # Of EncoderTraining, if the encoder was trained through the head.
    seen: list[Mapping[str, Any]] | None = None  # The images of each training. Formats 1 to 3 do not know them.
    earlier_steps: int = 0  # How many steps the weights had been trained for when this training began.
    own_optimization: list[str] | None = None  # Which of `optimizer` and `lr_scheduler` the user has given.
    budget: dict[str, Any] | None = None  # Of Budget, for a task of episodes.
    training_classes: dict[str, Any] | None = None  # Of TrainingClasses, if the head has asked about them.
    embeds_itself: bool | None = None  # As in Head.


def stored_task(checkpoint: Mapping[str, Any]) -> StoredTask:
    """Return the ``task`` entry of a checkpoint."""
    require("task" in checkpoint, "That checkpoint holds no trained head. Give a run's checkpoints/best.ckpt.")
    return StoredTask(**checkpoint["task"])


def is_untrained(checkpoint: Mapping[str, Any]) -> bool:
    """Return whether it holds the weights from before the first step, of a head that has any to learn."""
    return steps_trained(checkpoint) == 0 and checkpoint.get("learns", True)


def steps_trained(checkpoint: Mapping[str, Any]) -> int:
    """Return how many steps its weights have been trained for, over all trainings that they have been through."""
    return int(checkpoint["global_step"] + checkpoint["task"].get("earlier_steps", 0))


def weights_under(prefix: str, checkpoint: Mapping[str, Any]) -> dict[str, Any]:
    """Return the state dict of one part, such as ``model.head.``, in the order in which it was stored."""
    return {key.removeprefix(prefix): v for key, v in checkpoint["state_dict"].items() if key.startswith(prefix)}


def encoder_weights(checkpoint: Mapping[str, Any]) -> dict[str, Any]:
    """Return the state dict of a task's network."""
    return weights_under("model.encoder.network.", checkpoint)


def with_controls(checkpoint: Mapping[str, Any], controls: Controls) -> dict[str, Any]:
    """Return the checkpoint with these controls in the place of its own."""
    others = {key: value for key, value in checkpoint["state_dict"].items() if not key.startswith("model.controls.")}
    task = checkpoint["task"] | {"tuned": controls.tuned, "tuned_on": controls.tuned_on}
    return {**checkpoint, "task": task, "state_dict": others | controls.state_dict(prefix="model.controls.")}


def stored_model(checkpoint: Mapping[str, Any]) -> Stored:
    """Return a checkpoint's model in the form that ``restored_model`` takes."""
    task = stored_task(checkpoint)
    states = {name: weights_under(f"model.controls.{module_name(name)}.", checkpoint) for name in task.tuned}
    return task._asdict() | {
        "encoder": {"spec": task.encoder, "weights": encoder_weights(checkpoint)},
        "head": weights_under("model.head.", checkpoint),
        "classifies": task.kind == "classification",
        "controls": {name: record | {"state": states[name]} for name, record in task.tuned.items()},
        "calibration": {"method": ""} | task.calibration,
    }


def as_classifier(checkpoint: Mapping[str, Any]) -> Stored:
    """Return a checkpoint's model in the form of a saved classifier. A head of episodes has no classes yet."""
    stored = stored_model(checkpoint)
    run = stored["provenance"].get("config", {}).get("experiment")
    head = stored["settings"]["head"]
    if is_untrained(checkpoint):
        head = f"untrained {head}"
    method = f"the {head} head of {f'the run {run}' if run else 'a checkpoint'}"
    return stored | {
        "encoder": None if stored["on_features"] else stored["encoder"],
        "origin": stored["encoder"]["spec"]["preprocessing"].get("origin"),
        "classes": stored["classes"] if stored["classifies"] else [],
        "controls": {},
        "calibration": stored["calibration"] | {"method": method, "head": method},
    }
