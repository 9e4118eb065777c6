"""What a task needs in order to work under Lightning's weight averaging. The tasks bring all of this themselves."""

from collections.abc import Mapping
from typing import Any

from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import StochasticWeightAveraging


class BuildModelFirst(Callback):
    """Has a task build its model before any other callback is set up, since those that average weights copy it then.

    Lightning itself sets a module up only after the callbacks. This one must be the first in the Trainer's list.
    """

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        getattr(pl_module, "prepare_model", lambda: None)()  # The Trainer may go on to another kind of module.


class ValidateAverage(Callback):
    """Validates SWA's average, which exists only once training ends.

    That sets its threshold, and makes it a candidate for the best weights. It must come after SWA in the list.
    """

    def on_train_end(self, trainer: Any, pl_module: LightningModule) -> None:
        if trainer.enable_validation and any(isinstance(one, StochasticWeightAveraging) for one in trainer.callbacks):
            trainer.validating = True
            trainer.fit_loop.epoch_loop.val_loop.run()  # `Trainer.validate` cannot be called during a fit.


def with_live_choices(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """Return the state dict that is to be written, from the one that Lightning has collected.

    Weight averaging puts its own copy of the task there. That copy has averaged weights, but not the threshold that
    validation has set since, so such values are taken from the live task.
    """
    live = checkpoint.get("current_model_state", {})
    return {**checkpoint["state_dict"], **{key: value for key, value in live.items() if key.endswith("_extra_state")}}


def _copies(checkpoint: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the other state dicts of the task that Lightning's weight averaging keeps in a checkpoint."""
    of_callbacks = (state for state in checkpoint.get("callbacks", {}).values() if isinstance(state, dict))
    copies = [checkpoint.get("current_model_state"), *(state.get("average_model_state") for state in of_callbacks)]
    return [copy for copy in copies if copy]


def _encoder_in(state: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in state.items() if key.startswith("model.encoder.")}


def drop_encoder_from_copies(checkpoint: dict[str, Any]) -> None:
    """Remove a frozen encoder from weight averaging's copies of the task, so that it is stored only once."""
    for copy in _copies(checkpoint):
        for key in _encoder_in(copy):
            del copy[key]


def add_encoder_to_copies(checkpoint: dict[str, Any]) -> None:
    """Put the encoder back into the copies that lack it."""
    for copy in _copies(checkpoint):
        copy.update(_encoder_in(copy) or _encoder_in(checkpoint["state_dict"]))
