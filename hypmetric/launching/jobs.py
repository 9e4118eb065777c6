"""What both launchers share: submitting jobs, learning how they end, and leaving none behind."""

import os
import pickle
import secrets
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, Self

import submitit

from hypmetric.errors import InputError, require
from hypmetric.launching.inside import End, Job, Outcome, refusal_file
from hypmetric.runtime.console import log

Work = Callable[[str], Any]  # It is given its job's id, and must be picklable.

PAUSE_SECONDS = 0.25
GRACE_SECONDS = 40  # SLURM gives a cancelled job 30 seconds by default, and then kills it.
# The working folder stays off the import path, as it does for the command itself.
VARIABLES = {"PYTHONSAFEPATH": "1"}


class Ended(NamedTuple):
    """A job that has ended, with what its work returned."""

    job: str
    end: End
    value: Any


@contextmanager
def _environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Replace the environment within this context. submitit hands the submitting process's own to its jobs."""
    before = dict(os.environ)
    os.environ.clear()
    os.environ.update(variables)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)


class Jobs(ABC):
    """Jobs that all do the same work. Leaving the ``with`` block cancels those that have not ended.

    Attributes:
        live: The jobs that wait or run, by their ids.
        folder: Where their logs go.
    """

    def __init__(self) -> None:
        self.live: dict[str, submitit.Job[Outcome]] = {}
        self.folder = Path()
        self._logs: dict[str, Path] = {}
        self._work: Path | None = None
        self._last: Ended | None = None  # The job that ended last.
        self._refusals: dict[str, Exception] = {}  # By their messages.

    # What a launcher has to supply

    @abstractmethod
    def _submit(self, count: int) -> list[submitit.Job[Outcome]]:
        """Submit so many jobs."""

    @abstractmethod
    def _variables(self) -> dict[str, str]:
        """Return the jobs' environment."""

    @abstractmethod
    def _outcomes(self) -> dict[str, Outcome]:
        """Return the outcome of each live job that has ended meanwhile."""

    @abstractmethod
    def _cancel(self) -> None:
        """Tell all the live jobs to stop."""

    @property
    def waiting(self) -> int:
        """How many of the live jobs have not started."""
        return 0

    def newly_requeued(self) -> list[str]:
        """Return the live jobs that have gone back into the queue since the last call."""
        return []

    # What the commands use

    def start(self, folder: Path, work: Work, count: int) -> None:
        """Submit so many jobs that do this work, with their logs in ``folder``."""
        self.folder, self._last, self._refusals = folder.absolute(), None, {}
        require("%" not in str(self.folder), f"Jobs cannot keep their logs in {self.folder}, as it has a %. Rename it.")
        self.folder.mkdir(parents=True, exist_ok=True)
        self._work = self.folder / f"work-{secrets.token_hex(4)}.pickle"
        with self._work.open("wb") as file:
            pickle.dump(work, file)
        self.add(count)

    def add(self, count: int) -> None:
        """Submit so many more."""
        with _environment(VARIABLES | self._variables()):
            for job in self._submit(count):
                self.live[job.job_id], self._logs[job.job_id] = job, job.task(0).paths.stdout

    def log_of(self, job: str) -> Path:
        """Return the file that has a job's output."""
        return self._logs[job]

    def poll(self) -> list[Ended]:
        """Wait a moment, and return the jobs that have ended since the last call."""
        time.sleep(PAUSE_SECONDS)
        outcomes = self._outcomes()
        self.live = {name: job for name, job in self.live.items() if name not in outcomes}
        ended = [Ended(job, *outcome) for job, outcome in outcomes.items()]
        for job, end, error in ended:
            if end is End.REFUSED and str(error) not in self._refusals:
                self._refusals[str(error)] = error
                if self.live:  # The cause may lie with its node alone.
                    log.warning("The job %s has given up: %s", job, error)
        self._last = ended[-1] if ended else self._last
        return ended

    def wind_down(self) -> None:
        """Let the running jobs end by themselves, now that the work is done, so that none counts as cancelled."""
        deadline = time.monotonic() + GRACE_SECONDS
        while len(self.live) > self.waiting and time.monotonic() < deadline:
            self.poll()

    def require_live(self) -> None:
        """Raise the reason why work is left undone, if no job is left to do it."""
        last = self._last
        if self.live or last is None:
            return
        if self._refusals:
            raise list(self._refusals.values())[-1]
        resume = "and no other is left. Run the same command to resume."
        require(last.end is not End.STOPPED, f"The job {last.job} was cancelled, {resume}")
        path = self.log_of(last.job)
        lines = path.read_text(encoding="utf-8", errors="replace").strip().splitlines() if path.exists() else []
        words = f" Its last line is: {lines[-1][:300]}" if lines else ""
        raise InputError(f"The job {last.job} crashed or was killed, {resume} Its log is {path}.{words}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._cancel()
        self.live = {}
        if self._work is not None:
            self._work.unlink(missing_ok=True)

    # For the launchers

    def _job(self, variables: dict[str, str], command: int | None) -> Job:
        assert self._work is not None
        return Job(self._work, variables, command)

    def _stored_outcome(self, job: submitit.Job[Outcome]) -> Outcome | None:
        """Return what a job has left behind. One that was killed leaves nothing."""
        task, refusal = job.task(0), refusal_file(self.folder, job.job_id)
        if refusal.exists():
            error = pickle.loads(refusal.read_bytes())
            refusal.unlink()  # A later job may get the same id.
            return Outcome(End.REFUSED, error)
        if not task.paths.result_pickle.exists():
            return None
        try:
            return task.result()
        except (submitit.core.utils.FailedJobError, submitit.core.utils.UncompletedJobError):
            return Outcome(End.DIED)
