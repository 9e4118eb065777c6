"""What every worker of a sweep does: take the next trial from the board, run it, and record its result."""

import time
from collections.abc import Iterator
from contextlib import AbstractContextManager
from functools import partial
from statistics import fmean

from optuna.trial import TrialState

from hypmetric.errors import Stopped, require
from hypmetric.experiments.configs.layers import Config
from hypmetric.experiments.runs.trainer import Hardware
from hypmetric.experiments.sweeps.board import Board, Entry
from hypmetric.experiments.sweeps.journal import one_at_a_time
from hypmetric.experiments.sweeps.plan import Plan
from hypmetric.experiments.sweeps.search import Score, Search
from hypmetric.experiments.sweeps.spaces import listed_settings
from hypmetric.experiments.sweeps.summary import write_summary
from hypmetric.experiments.sweeps.trials import Trials, name_of
from hypmetric.runtime.console import progress
from hypmetric.runtime.devices import synchronize

BOARD, SEARCH = ".board", "search.jsonl"
PAUSE_SECONDS = 0.5  # Between two looks at the board, while every waiting trial needs a training that is under way.


class Work:
    """One process's part in a sweep. Workers need only the sweep's folder, and nothing of the command that began it."""

    def __init__(self, plan: Plan) -> None:
        self.plan, self._trials = plan, Trials(plan)
        self.board = Board(plan.folder / BOARD / "trials.jsonl")
        self._search = Search(plan.folder / SEARCH, plan.spaces) if plan.file.method == "bayes" else None

    @classmethod
    def begin(cls, plan: Plan) -> "Work":
        """Set up a new board with every trial that is known beforehand. No worker may be running."""
        (plan.folder / BOARD).mkdir(exist_ok=True)
        for leftover in [*(plan.folder / BOARD).iterdir(), plan.folder / f"{SEARCH}.lock"]:
            leftover.unlink(missing_ok=True)
        work = cls(plan)
        if work._search is None:
            for setting in progress(listed_settings(plan.file.method, plan.spaces, plan.count), "Checking settings"):
                work._add(plan.without_idle(setting))
        else:
            for setting in work._search.settings()[: plan.count]:
                work._add(setting)
        write_summary(plan, work.board.entries())
        return work

    def _alone(self) -> AbstractContextManager[None]:
        return one_at_a_time(self.plan.folder / BOARD / "turn")

    def _add(self, setting: Config) -> None:
        for parameters in self.plan.trials_of(setting):
            if not self.board.has(parameters):
                earlier = self._trials.finished_before(parameters)
                self.board.add(parameters, self.plan.shared_training(parameters), earlier)

    @property
    def settings_to_come(self) -> int:
        """How many settings the Bayesian search has yet to draw."""
        return max((self.plan.count or 0) - len(self._search.settings()), 0) if self._search else 0

    def _score(self, entries: dict[str, Entry], setting: Config) -> Score:
        """A setting's score is its mean validation accuracy, once every seed has finished."""
        results = [entries[name_of(parameters)].result for parameters in self.plan.trials_of(setting)]
        if any(result and result.error for result in results):
            return TrialState.FAIL, None
        accuracies = [result.figures["validation"] for result in results if result]
        return (TrialState.COMPLETE, fmean(accuracies)) if all(results) else (TrialState.RUNNING, None)

    def _take(self, worker: str) -> Entry | None:
        """Take the first trial that can start. The search is asked only when none waits, so that it knows most."""
        with self._alone():
            while self._search and self.settings_to_come and not self.board.has_waiting():
                entries = {entry.name: entry for entry in self.board.entries()}
                suggested, drawn = self._search.suggest(partial(self._score, entries))
                setting = self.plan.without_idle(suggested)
                self._add(setting)
                self._search.keep(drawn, setting)  # Last, so that no setting is ever without its trials.
            ready = self.board.ready()
            if ready:
                self.board.take(ready[0], worker)
            return ready[0] if ready else None

    def _mark_trained(self, entry: Entry) -> None:
        with self._alone():
            self.board.mark_trained(entry)

    def take_back(self, worker: str, death: str | None = None) -> None:
        """See ``Board.take_back``."""
        with self._alone():
            self.board.take_back(worker, death)

    def run_trials(self, worker: str) -> Iterator[Entry]:
        """Run trials until none is left to take, and yield each with its result once that is recorded."""
        while True:
            entry = self._take(worker)
            if entry is not None:
                result = self._trials.run(entry.parameters, entry.is_trained, partial(self._mark_trained, entry))
                with self._alone():
                    self.board.finish(entry, result)
                    write_summary(self.plan, self.board.entries())
                yield entry._replace(result=result)
            elif self.board.has_waiting() or self.settings_to_come:
                time.sleep(PAUSE_SECONDS)
            else:
                return


def work_in_a_job(plan: Plan, mark: str, job: str) -> None:
    """Be one of a sweep's workers. ``mark`` is the plan's, as the command that began the sweep found it."""
    changed = "The code or the config has changed since the sweep began, and its trials would not be alike."
    require(plan.mark() == mark, f"{changed} Undo that, or run the command again to repeat them.")
    device = Hardware(plan.experiment.config_init.trainer).device  # A GPU that does not work would fail every trial.
    work = Work(plan)
    work.take_back(job)  # A job that was requeued has its former id.
    try:
        for _ in work.run_trials(job):
            synchronize(device)  # After some errors CUDA refuses all work, and only a new process can go on.
    except (Stopped, SystemExit):  # It was cancelled, or is being requeued.
        work.take_back(job)
        raise
