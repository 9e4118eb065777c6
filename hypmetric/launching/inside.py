"""What runs inside a job, around its work. It loads no PyTorch, which has to find the job's own GPU when it starts."""

import os
import pickle
import signal
import sys
import threading
import time
from contextlib import suppress
from enum import Enum, auto
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

from submitit import JobEnvironment
from submitit.helpers import Checkpointable

from hypmetric.errors import InputError, Stopped
from hypmetric.files.storage import atomic_path
from hypmetric.launching.sbatch import ask_slurm
from hypmetric.runtime import process
from hypmetric.runtime.console import log

WATCH_SECONDS = 0.2


class End(Enum):
    """The ways in which a job ends."""

    FINISHED = auto()  # Its work returned.
    REFUSED = auto()  # Its work met a mistake in the input, or a disk that it cannot use.
    STOPPED = auto()  # Someone cancelled it.
    DIED = auto()  # It crashed or was killed.


class Outcome(NamedTuple):
    """How a job ended, with what its work returned or the error that it met."""

    end: End
    value: Any = None


def _stop_with(command: int) -> None:
    """Stop this process once the command that started it is gone, or submitit's process between the two."""
    parent = os.getppid()
    with suppress(ProcessLookupError):
        while os.getppid() == parent:
            os.kill(command, 0)  # This only asks whether it exists.
            time.sleep(WATCH_SECONDS)
    os.kill(os.getpid(), signal.SIGTERM)


def refusal_file(folder: Path, job: str) -> Path:
    """Return the file in which any task of a job leaves the error that ends it."""
    return folder / f"{job}_refusal.pkl"


def _stop_if_not_requeued() -> None:
    """submitit's handler of SLURM's warning raises an error if it cannot requeue. That is no failure of the work."""
    number = getattr(signal, f"SIG{JobEnvironment.USR_SIG}")
    requeue: Any = signal.getsignal(number)

    def handle(number: int, frame: FrameType | None) -> None:
        try:
            requeue(number, frame)
        except Exception as error:
            log.warning("The job is not requeued: %s", error)
            raise Stopped(number) from error

    signal.signal(number, handle)


def _requeue_if_preempted(job: JobEnvironment) -> None:
    """A job that ends within the grace time of its pre-emption counts as complete, and SLURM would not requeue it."""
    if job.cluster == "slurm" and job.global_rank == 0:
        with suppress(InputError, OSError):
            (state, preempted_at), *_ = ask_slurm(
                "squeue", "-h", f"--jobs={job.job_id}", "--Format=State:|,PreemptTime:"
            )
            if state == "RUNNING" and any(map(str.isdigit, preempted_at)):
                ask_slurm("scontrol", "requeue", job.job_id)


class Job(Checkpointable):
    """Calls the work with the job's id. When its time is nearly up, submitit requeues it, and it is called again.

    Args:
        work: The file that has the pickled function.
        variables: Environment variables for this job alone.
        command: The process without which it is not to go on, if any.
    """

    def __init__(self, work: Path, variables: dict[str, str], command: int | None) -> None:
        self.work, self.variables, self.command, self.folder = work, variables, command, Path.cwd()

    def __call__(self) -> Outcome:
        job = JobEnvironment()
        job.paths.result_pickle.unlink(missing_ok=True)  # That of an attempt which was pre-empted.
        os.environ.update(self.variables)
        try:
            process.prepare()
            _stop_if_not_requeued()
            if self.command is not None:
                threading.Thread(target=_stop_with, args=[self.command], daemon=True).start()
            os.chdir(self.folder)  # SLURM would go on in another folder if a node lacks this one.
            with process.loading():
                work = pickle.loads(self.work.read_bytes())
            return Outcome(End.FINISHED, work(job.job_id))
        except Stopped:
            signal.signal(signal.SIGTERM, signal.SIG_IGN)  # Requeuing sends another.
            _requeue_if_preempted(job)
            return Outcome(End.STOPPED)
        except (InputError, OSError) as error:
            print(f"error: {error}", file=sys.stderr)
            with atomic_path(refusal_file(job.paths.folder, job.job_id)) as file:
                file.write_bytes(pickle.dumps(error))
            raise SystemExit(2) from error  # So that SLURM ends the job's other tasks, which would wait for this one.
