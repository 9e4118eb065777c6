"""The Bayesian search. Its settings are kept in the sweep's folder, for all workers and for resuming."""

from collections.abc import Callable
from pathlib import Path

import optuna
from optuna.trial import FrozenTrial, TrialState, create_trial

from hypmetric.errors import reading
from hypmetric.experiments.configs.layers import Config
from hypmetric.experiments.sweeps.journal import open_journal
from hypmetric.experiments.sweeps.spaces import Space, draw
from hypmetric.files.storage import digest

RANDOM_START = 5  # Until so many settings have a score, new ones are drawn at random.

Score = tuple[TrialState, float | None]  # Whether a setting's trials run, have failed or are complete, and its value.


class Search:
    """The settings that have been drawn from these spaces. Their scores are not kept, as changed code outdates them."""

    def __init__(self, path: Path, spaces: dict[str, Space]) -> None:
        self.spaces = spaces
        with reading(path, "Remove it. The search then begins again, and finished trials are kept."):
            self._drawn = optuna.create_study(
                storage=open_journal(path), study_name=digest(spaces), load_if_exists=True
            )

    def settings(self) -> list[Config]:
        """Return the settings so far, in their order."""
        return [trial.user_attrs["setting"] for trial in self._drawn.get_trials(deepcopy=False)]

    def suggest(self, score: Callable[[Config], Score]) -> tuple[Config, FrozenTrial]:
        """Return the setting to try next, and what ``keep`` needs of it.

        Settings that are still running count as poor, so that workers do not crowd into one place. The seed is the
        setting's number, so a resumed search goes on as an uninterrupted one would.
        """
        earlier = self._drawn.get_trials(deepcopy=False)
        sampler = optuna.samplers.TPESampler(n_startup_trials=RANDOM_START, seed=len(earlier), constant_liar=True)
        study = optuna.create_study(direction="maximize", sampler=sampler)
        for trial in earlier:
            state, value = score(trial.user_attrs["setting"])
            study.add_trial(
                create_trial(state=state, value=value, params=trial.params, distributions=trial.distributions)
            )
        asked = study.ask()
        setting = {name: draw(asked, name, space) for name, space in self.spaces.items()}
        return setting, create_trial(state=TrialState.RUNNING, params=asked.params, distributions=asked.distributions)

    def keep(self, drawn: FrozenTrial, setting: Config) -> None:
        """Record a suggestion, with the setting that runs for it."""
        drawn.set_user_attr("setting", setting)
        self._drawn.add_trial(drawn)
