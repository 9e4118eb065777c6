"""Jobs on a SLURM cluster. They are followed with ``squeue``, since submitit's ``sacct`` needs a database."""

import os
import shutil
import signal
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import submitit

from hypmetric.errors import InputError, require
from hypmetric.files.storage import digest
from hypmetric.launching.inside import End, Outcome
from hypmetric.launching.jobs import GRACE_SECONDS, Jobs
from hypmetric.launching.sbatch import Flags, Shape, ask_slurm, job_parameters, require_slurm
from hypmetric.runtime.console import log

REQUEUES = 50  # How often a job may run out of time. One whose epoch is longer than its time would never end.
LEAST_PAUSE, MOST_PAUSE = 1, 15  # The seconds between two calls of squeue, which a whole cluster shares.
FILE_SECONDS = 10  # How long a network disk may take to show what an ended job has written.
OVER = {
    "BOOT_FAIL",
    "CANCELLED",
    "COMPLETED",
    "DEADLINE",
    "FAILED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "PREEMPTED",
    "TIMEOUT",
}
# sbatch would prefer these variables to what a job's script says.
OVERRIDING = [f"SBATCH_{name}" for name in ("JOB_NAME", "OUTPUT", "ERROR", "SIGNAL", "ARRAY_INX", "NO_REQUEUE")]
NEVER_STARTS = {
    "PartitionTimeLimit": "asks for more time than its partition allows. Lower --slurm.time; a job is requeued.",
    "PartitionNodeLimit": "asks for a number of nodes that its partition does not allow. Change trainer.num_nodes.",
    "PartitionConfig": "asks for more than any node of its partition has. Change the --slurm flags.",
    "BadConstraints": "asks for what no node has. Change the --slurm flags.",
}


class Queued(NamedTuple):
    """A job's state as ``squeue`` names it, and the reason why it waits."""

    state: str
    reason: str = ""


FORGOTTEN = Queued("COMPLETED")  # SLURM lists an ended job for only a few minutes.


class Queue:
    """The jobs of one piece of work in SLURM's queue. They are named after the hash of its ``purpose``."""

    def __init__(self, purpose: object) -> None:
        self.name = f"hypmetric-{digest(purpose)[:8]}"
        self._ours = [f"--name={self.name}", f"--user={os.getuid()}"]

    def states(self) -> dict[str, Queued]:
        """Return the state of each job."""
        rows = ask_slurm("squeue", "--noheader", "--all", "--array", "--states=all", "--format=%i|%T|%r", *self._ours)
        return {job: Queued(state, reason) for job, state, reason in rows}

    def cancel(self) -> None:
        """Cancel by name, which also finds a job whose submission was interrupted."""
        handler = signal.signal(signal.SIGINT, signal.SIG_IGN)  # A second Ctrl-C would end scancel too.
        try:
            ask_slurm("scancel", *self._ours)
        finally:
            signal.signal(signal.SIGINT, handler)

    def remaining(self) -> list[str]:
        """Return the jobs that wait or run, once those that are on their way out have left the queue."""
        deadline = time.monotonic() + GRACE_SECONDS
        while True:
            left = {job: state for job, (state, _) in self.states().items() if state not in OVER}
            if "COMPLETING" not in left.values() or time.monotonic() > deadline:
                return list(left)
            time.sleep(LEAST_PAUSE)

    def require_empty(self) -> None:
        """Refuse to begin while an earlier command's jobs do the same work."""
        earlier = " ".join(self.remaining())
        remedy = f"They go on by themselves. Wait for them, or stop them with `scancel --name {self.name}`."
        require(not earlier, f"This work has jobs in the queue already: {earlier}. {remedy}")


def require_none_left_in(folder: Path, purpose: object) -> None:
    """Refuse to do work here while jobs that were submitted for it, with their logs in ``folder``, may be at it."""
    if any(folder.glob("*_submission.sh")) and shutil.which("squeue"):
        Queue(purpose).require_empty()


class SlurmJobs(Jobs):
    """Jobs in SLURM's queue. They outlive a command that is killed, or that loses its terminal.

    Args:
        flags: The ``--slurm.NAME`` flags.
        shape: The processes of each job.
        purpose: What tells this work from any other.
        remedy: What to do if the nodes cannot see the folder of the logs.
    """

    def __init__(self, flags: Flags, shape: Shape, purpose: object, remedy: str) -> None:
        super().__init__()
        require_slurm()
        self._queue, self._remedy = Queue(purpose), remedy
        self._parameters = job_parameters(flags, shape) | {"job_name": self._queue.name}
        self._states: dict[str, Queued] = {}
        self._requeued: list[str] = []
        self._asked_at = self._submitted_at = 0.0
        self._ended_at: dict[str, float] = {}
        self._queue.require_empty()

    def _variables(self) -> dict[str, str]:
        """Inside another job, that one's variables are dropped. srun would take them for the new job's."""
        is_inside = "SLURM_JOB_ID" in os.environ
        dropped = [name for name in os.environ if is_inside and name.startswith("SLURM_") and "CONF" not in name]
        kept = {name: value for name, value in os.environ.items() if name not in (*dropped, *OVERRIDING)}
        return {"OMP_NUM_THREADS": str(self._parameters["cpus_per_task"]), **kept}

    def _submit(self, count: int) -> list[submitit.Job[Outcome]]:
        executor = submitit.SlurmExecutor(self.folder, max_num_timeout=REQUEUES)
        executor.update_parameters(**self._parameters)
        self._submitted_at = time.monotonic()
        try:
            jobs = executor.submit_array([self._job({}, None) for _ in range(count)])
        except submitit.core.utils.FailedJobError as error:
            lines = (line.removeprefix("sbatch: ").removeprefix("error: ") for line in str(error).strip().splitlines())
            raise InputError(f"sbatch refuses the job: {'; '.join(lines)}. Change the --slurm flags.") from error
        self._states |= {job.job_id: Queued("PENDING") for job in jobs}
        number = jobs[0].job_id.partition("_")[0]
        what = f"the job {number}" if count == 1 else f"the job array {number} of {count}"
        log.info(
            "Submitted %s, with logs in %s. Ctrl-C cancels it, and so does `scancel %s`.", what, self.folder, number
        )
        return jobs

    @property
    def waiting(self) -> int:
        return sum(self._states.get(job, FORGOTTEN).state == "PENDING" for job in self.live)

    def newly_requeued(self) -> list[str]:
        requeued, self._requeued = self._requeued, []
        return requeued

    def _outcomes(self) -> dict[str, Outcome]:
        now = time.monotonic()
        pause = min(max((now - self._submitted_at) / 20, LEAST_PAUSE), MOST_PAUSE)
        if now < self._asked_at + pause:
            return {}
        self._asked_at = now
        with suppress(InputError):  # A busy controller fails to answer now and then, and the jobs go on.
            before, self._states = self._states, self._queue.states()
            had_started = (job for job, (state, _) in before.items() if state != "PENDING")
            self._requeued += [job for job in had_started if self._states.get(job, FORGOTTEN).state == "PENDING"]
        outcomes = {name: self._outcome(name, self._states.get(name, FORGOTTEN)) for name in self.live}
        return {name: outcome for name, outcome in outcomes.items() if outcome is not None}

    def _outcome(self, name: str, queued: Queued) -> Outcome | None:
        """Return how a job has ended, or ``None`` if that is not known yet."""
        if queued.state == "PENDING" and queued.reason in NEVER_STARTS:
            raise InputError(f"The job {name} would wait for ever, as it {NEVER_STARTS[queued.reason]}")
        if queued.state not in OVER:
            return None
        stored = self._stored_outcome(self.live[name])
        if queued.state in ("CANCELLED", "PREEMPTED") and not (stored and stored.end is End.FINISHED):
            return Outcome(End.STOPPED)
        if stored is not None:
            return stored
        if time.monotonic() < self._ended_at.setdefault(name, time.monotonic()) + FILE_SECONDS:
            return None
        if queued.state == "FAILED" and not self.log_of(name).exists():
            unseen = f"A job could not write its log, so its node does not see {self.folder}."
            return Outcome(End.REFUSED, InputError(f"{unseen} {self._remedy}"))
        return Outcome(End.DIED)

    def _cancel(self) -> None:
        if not self._submitted_at:
            return
        try:
            self._queue.cancel()
            if self.live:
                log.info("Cancelled the jobs %s.", " ".join(self.live))
                self._queue.remaining()
        except InputError as error:
            remedy = f"Stop them with `scancel --name {self._queue.name}`."
            log.warning("%s Jobs may still be in the queue. %s", error, remedy)
