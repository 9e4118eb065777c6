"""What a sweep is to run: its flags, its search space and its seeds, checked before any trial starts.

A *setting* is one choice of the swept parameters, and a *trial* is a run of one setting with one seed.
"""

import json
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from hypmetric.errors import InputError, reading, require
from hypmetric.experiments.configs.layers import Config, variant
from hypmetric.experiments.parsing.experiment import EVALUATION_ONLY, ExperimentCLI
from hypmetric.experiments.parsing.flags import read_flags
from hypmetric.experiments.records.code_record import code_hashes, code_of
from hypmetric.experiments.records.run_folder import RUNS, identity
from hypmetric.experiments.runs.trainer import device_asked_for
from hypmetric.experiments.sweeps.spaces import DEFAULT_COUNT, choices, require_feasible, some_settings
from hypmetric.experiments.sweeps.sweep_file import SweepFile
from hypmetric.files.destinations import require_outside_results, results_in
from hypmetric.files.storage import digest
from hypmetric.runtime.console import log
from hypmetric.runtime.idle import IdleSettings, refuse_idle

PLAIN = "adaptive"  # The variant that changes nothing.
SEED = "seed_everything"
PLACES = ("data.root", "encoder.checkpoint")  # These paths are absolute, and change when a project is moved.


def as_flags(parameters: Config) -> list[str]:
    """Return parameters as flags of ``hypmetric run``."""
    return [f"--{name}={value if isinstance(value, str) else json.dumps(value)}" for name, value in parameters.items()]


def mark_of(cli: ExperimentCLI) -> str:
    """Hash a run's code and its config."""
    code = code_of(cli.classes, cli.resolved)
    config = {key: value for key, value in identity(cli.resolved).items() if key not in PLACES}
    return digest(code_hashes(code), code["own"], config)


class Plan:
    """A sweep as it was asked for. Making one checks the flags. Workers get a copy.

    Args:
        file: The sweep file.
        overrides: Flags for every trial. A flag that names a swept parameter pins it.
        seeds: The seeds for each setting. By default they are the file's, or else the experiment's one seed.
        count: How many settings to try. By default it follows from the file's ``run_cap``.
        folder: Where the trials go. By default it is named after the flags, so that the same command resumes.

    Attributes:
        spaces: The values or the distribution of each parameter, without the seed.
        varied: The parameters that have more than a fixed value.
        device: The kind of device that the trials ask for, or ``auto``.
    """

    def __init__(
        self, file: SweepFile, overrides: list[str], seeds: list[int] | None, count: int | None, folder: Path | None
    ) -> None:
        self.file, self.arguments = file, [*file.arguments, *overrides]
        cli = self.experiment  # A wrong flag stops the sweep before it starts.
        settings = cli.config_init
        is_single = settings.trainer.devices in (1, "1", [0]) and settings.trainer.num_nodes == 1
        require(is_single, "A trial runs on one device. To use more of them, pass --workers.")
        self._mines, self.device = settings.model.mine_in_training, device_asked_for(settings.trainer)

        pinned = {flag.key for flag in read_flags(overrides)}
        self.spaces = {name: space for name, space in file.parameters.items() if name not in pinned}
        default_seeds = choices(SEED, self.spaces.pop(SEED)) if SEED in self.spaces else [cli.resolved[SEED]]
        self.varied = [name for name, space in self.spaces.items() if "value" not in space]
        self.seeds = list(dict.fromkeys(seeds or default_seeds))
        if count is None and file.run_cap is not None:  # As in W&B, the cap counts runs, and each seed is a run.
            self.seeds, count = self.seeds[: file.run_cap], max(file.run_cap // len(self.seeds), 1)
        self.count = count or (None if file.method == "grid" else DEFAULT_COUNT)
        require_feasible(file.method, self.spaces, self.count)
        # The file's own flags were written for its own experiment, so they may well mean nothing to another.
        is_changed = file.is_redirected or bool(overrides)
        of_the_file = {flag.key for flag in read_flags(file.arguments)} - pinned - set(self.spaces)
        self._require_effect(excused=of_the_file if is_changed else set())

        self.folder = folder or RUNS / f"sweep-{file.name}-{digest(self.arguments, self.spaces)[:6]}"
        if folder is not None:
            require_outside_results(folder, "--run_dir")
            require(results_in(folder) != "run", f"{folder} holds a run. Choose another --run_dir.")
        path = self.folder / "sweep.json"
        if path.exists():
            with reading(path, "Remove it; finished trials are kept."):
                same = json.loads(path.read_text(encoding="utf-8"))["arguments"] == self.arguments
            require(same, f"{self.folder} holds a sweep with other flags. Choose another --run_dir.")

    def parse(self, parameters: Config) -> ExperimentCLI:
        """Return the experiment under these parameters."""
        return ExperimentCLI("run", [*self.arguments, *as_flags(parameters)], lenient=True)

    @cached_property
    def experiment(self) -> ExperimentCLI:
        """The experiment under none of the parameters."""
        return self.parse({})

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the experiment, so that a worker reads the config and imports the user's classes itself."""
        return {name: value for name, value in vars(self).items() if name != "experiment"}

    def mark(self) -> str:
        """Hash the experiment's code and config, and the code of the classes that are swept."""
        return digest(mark_of(self.experiment), code_hashes(code_of({}, self.spaces)))

    def _require_effect(self, excused: set[str]) -> None:
        """Refuse the sweep if something that it asks for has no effect in any of its settings."""
        never: IdleSettings | None = None  # What has been idle in every setting so far.
        for setting in some_settings(self.file.method, self.spaces):
            with suppress(InputError):  # That trial will fail, and say why.
                idle = self.parse(setting).idle
                if "variant" in setting and not variant(setting["variant"]):
                    continue  # It asks for nothing, and so says nothing of the other variants.
                so_far = idle if never is None else never
                never = {key: why for key, why in idle.items() if key in so_far and key not in excused}
                if not never:
                    return
        refuse_idle(never or {})

    def without_idle(self, setting: Config) -> Config:
        """Drop the parameters that have no effect beside the others, so that such trials run and are ranked once."""
        with suppress(InputError):
            idle = self.parse(setting).idle
            plain = {"variant": PLAIN} if "variant" in setting and "variant" in idle else {}
            if plain:
                log.warning("A variant would have no effect, as %s. It runs as %s.", idle["variant"].reason, PLAIN)
            return {name: value for name, value in setting.items() if name not in idle} | plain
        return setting

    def trials_of(self, setting: Config) -> list[Config]:
        """Return the parameters of a setting's trials."""
        return [{**setting, SEED: seed} for seed in self.seeds]

    def shared_training(self, parameters: Config) -> Config | None:
        """Return the parameters of the training that a trial shares with those that only evaluate otherwise, if any."""
        mines = parameters.get("model.mine_in_training", self._mines)
        after_training = set(EVALUATION_ONLY) - ({"model.threshold", "model.hard_share"} if mines else set())
        training = {name: value for name, value in parameters.items() if name not in after_training}
        return None if training == parameters else training
