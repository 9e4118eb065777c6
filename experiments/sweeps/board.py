"""The board on which a sweep's trials wait, run and end. All its workers share it, as a study of Optuna's."""

from pathlib import Path
from typing import Any, NamedTuple

import optuna
from optuna.trial import FrozenTrial, TrialState

from hypmetric.experiments.configs.layers import Config
from hypmetric.experiments.sweeps.journal import open_journal
from hypmetric.experiments.sweeps.trials import Result, name_of

DEATHS = 2  # A trial fails once so many workers have died in it. Otherwise it could kill them all.


class Entry(NamedTuple):
    """One trial on the board.

    Attributes:
        number: Its place there.
        state: Whether it is ``WAITING``, ``RUNNING``, or has ended.
        parameters: Its setting and its seed.
        training: The name of the training that it shares with others, if any.
        is_trained: Whether it has done that training.
        worker: The job that took it last.
        deaths: How many workers have died in it.
        result: How it ended, once it has.
        seconds: How long that took, unless it had finished before the sweep was resumed.
    """

    number: int
    state: TrialState
    parameters: Config
    training: str | None = None
    is_trained: bool = False
    worker: str | None = None
    deaths: int = 0
    result: Result | None = None
    seconds: float | None = None

    @property
    def name(self) -> str:
        """The name of its folder."""
        return name_of(self.parameters)


def _entry(trial: FrozenTrial) -> Entry:
    entry = Entry(trial.number, trial.state, **trial.user_attrs)
    if entry.result is None or not trial.state.is_finished():
        return entry._replace(result=None)
    seconds = trial.duration.total_seconds() if entry.worker is not None and trial.duration else None
    return entry._replace(result=Result(*entry.result), seconds=seconds)


class Board:
    """The trials of one start of a sweep. Whoever changes it must be the only one to do so, as ``Work`` ensures."""

    def __init__(self, path: Path) -> None:
        self._storage = open_journal(path)
        self._study = optuna.create_study(storage=self._storage, study_name="trials", load_if_exists=True)
        self._study_id = self._storage.get_study_id_from_name("trials")
        self._names: dict[int, str] = {}  # Of the trials, by their numbers.

    def entries(self) -> list[Entry]:
        """Return all the trials as they stand, in the order in which they were added."""
        return list(map(_entry, self._study.get_trials(deepcopy=False)))

    def _change(self, entry: Entry, state: TrialState | None = None, **attributes: Any) -> None:
        trial = self._storage.get_trial_id_from_study_id_trial_number(self._study_id, entry.number)
        for name, value in attributes.items():
            self._storage.set_trial_user_attr(trial, name, value)
        if state is not None:
            self._storage.set_trial_state_values(trial, state, [0.0] if state is TrialState.COMPLETE else None)

    def has(self, parameters: Config) -> bool:
        """Return whether the trial is on the board. Two settings can have the same trials."""
        for trial in self._study.get_trials(deepcopy=False)[len(self._names) :]:
            self._names[trial.number] = name_of(trial.user_attrs["parameters"])
        return name_of(parameters) in self._names.values()

    def add(self, parameters: Config, training: Config | None, result: Result | None) -> None:
        """Add a trial. It waits for a worker, unless it has a result from before."""
        attributes = {"parameters": parameters, "training": training and name_of(training), "result": result}
        state, value = (TrialState.WAITING, None) if result is None else (TrialState.COMPLETE, 0.0)
        self._study.add_trial(optuna.trial.create_trial(state=state, value=value, user_attrs=attributes))

    def ready(self) -> list[Entry]:
        """Return the waiting trials, but for those whose shared training another worker is doing now.

        ``is_trained`` says of each whether that training is done.
        """
        entries = self.entries()
        trained = {entry.training for entry in entries if entry.is_trained}
        being_trained = {entry.training for entry in entries if entry.state is TrialState.RUNNING} - trained - {None}
        waiting = (entry for entry in entries if entry.state is TrialState.WAITING)
        return [e._replace(is_trained=e.training in trained) for e in waiting if e.training not in being_trained]

    def has_waiting(self) -> bool:
        """Return whether any trial waits, for a worker or for its shared training."""
        return any(entry.state is TrialState.WAITING for entry in self.entries())

    def take(self, entry: Entry, worker: str) -> None:
        """Give a waiting trial to a worker."""
        self._change(entry, TrialState.RUNNING, worker=worker)

    def mark_trained(self, entry: Entry) -> None:
        """Let the trials that share this one's training start."""
        self._change(entry, is_trained=True)

    def finish(self, entry: Entry, result: Result) -> None:
        """Record how a trial has ended."""
        self._change(entry, TrialState.FAIL if result.error else TrialState.COMPLETE, result=result)

    def take_back(self, worker: str, death: str | None = None) -> None:
        """Have this worker's trial wait for another. ``death`` tells of a worker that died."""
        for entry in (one for one in self.entries() if one.state is TrialState.RUNNING and one.worker == worker):
            if death is not None and entry.deaths + 1 >= DEATHS:
                error = f"{DEATHS} workers died in it, perhaps for lack of memory. {death}"
                self.finish(entry, Result(error, {}, {}, []))
            else:
                self._change(entry, TrialState.WAITING, deaths=entry.deaths + (death is not None))
