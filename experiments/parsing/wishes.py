"""Telling the settings that the user has asked for from those that an experiment merely comes with."""

from typing import Any, NamedTuple

from hypmetric.experiments.configs import layers
from hypmetric.experiments.configs.layers import WHOLE, Config, Stated
from hypmetric.models.settings import TASK_DEFAULTS
from hypmetric.runtime.idle import Idle, IdleSettings

SECTIONS = ("data", "encoder", "pretrain", "model")


class Wishes(NamedTuple):
    """Where the settings of a command come from.

    Attributes:
        flagged: The keys of its flags.
        stated: What the user's own config files say.
        below: The flat settings before the flags: the defaults, the configs and the checkpoint's.
        below_variant: The same before a flag's variant went over them. It is empty if no flag gives one.
        defaults: The flat defaults alone.
        resolved: The flat settings in force.
        restates_checkpoint: Whether a flag may repeat a checkpoint's setting, which asks for nothing.
    """

    flagged: list[str]
    stated: list[Stated]
    below: Config
    below_variant: Config
    defaults: Config
    resolved: Config
    restates_checkpoint: bool

    def names(self, key: str) -> bool:
        """Return whether a flag or a file of the user's has this key."""
        return self._is_flagged(key) or any(key in file.own for file in self.stated)

    def _is_flagged(self, key: str) -> bool:
        is_changed = self.resolved.get(key) != self.below.get(key)
        if key in self.flagged or any(flag.startswith(f"{key}.") for flag in self.flagged):
            return is_changed or not self.restates_checkpoint
        return is_changed and key.partition(".")[0] in set(SECTIONS) & set(self.flagged)  # A section in a file.

    def _is_written_for(self, file: Stated, cause: str) -> bool:
        """Return whether the file was written for the present value of ``cause``, and not for one that was replaced."""
        then = (self.defaults | file.below | file.own).get(cause)
        return not file.is_of_a_run and _gist(cause, then) == _gist(cause, self.resolved.get(cause))

    def _is_asked(self, key: str, cause: str) -> bool:
        usual = [self.defaults.get(key), *(model.get(key.removeprefix("model.")) for model in TASK_DEFAULTS.values())]
        files = [file for file in self.stated if key in file.own and self._is_written_for(file, cause)]
        unusual = [file for file in files if file.own[key] not in (*usual, file.below.get(key))]
        return self._is_flagged(key) or bool(unusual)

    def _idle_variant(self, idle: IdleSettings) -> IdleSettings:
        """A variant is idle if it is for another head, or if none of its settings has an effect."""
        name = self.resolved.get("variant")
        changes = layers.variant(name)
        restated = [key for key, value in changes.items() if self.below_variant.get(key, ...) == value]
        found = dict.fromkeys(restated, Idle("the experiment has that value already", "variant"))
        found |= {key: idle[key] for key in changes if key in idle}
        of_other_heads = {key: why for key, why in found.items() if why.cause == "model.head"}
        blamed = found if found.keys() == changes.keys() else of_other_heads
        for key, (reason, cause) in blamed.items():
            if self._is_asked("variant", cause):
                return {"variant": Idle(f"{name} sets {key}, and {reason}", cause)}
        return {}

    def asked_among(self, idle: IdleSettings) -> IdleSettings:
        """Return those of these settings that the user has asked for. An experiment's own are no mistake."""
        return {key: why for key, why in idle.items() if self._is_asked(key, why.cause)} | self._idle_variant(idle)


def _gist(key: str, value: Any) -> Any:
    """Return what decides whether other settings have an effect: a class without its arguments, or its presence."""
    if key in WHOLE:
        return bool(value)
    return value.get("class_path") if isinstance(value, dict) else value
