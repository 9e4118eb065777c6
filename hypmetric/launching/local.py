"""Workers on this machine. Each has a GPU of its own if there are any, and an equal share of the cores."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import submitit
import torch

from hypmetric.errors import require
from hypmetric.launching.inside import End, Outcome
from hypmetric.launching.jobs import GRACE_SECONDS, PAUSE_SECONDS, Jobs

MINUTES = 10**8  # submitit needs a time limit.
STDERR = 2


def _gpus(device: str) -> list[str]:
    """Return the GPUs that a choice such as ``auto``, ``cpu`` or ``cuda:1`` allows, named as CUDA's variable does."""
    kind, _, number = device.partition(":")
    count = torch.cuda.device_count() if kind in ("auto", "gpu", "cuda") else 0
    if not count:
        return ["mps"] if kind != "cpu" and torch.backends.mps.is_available() else []
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = visible.split(",")[:count] if visible else list(map(str, range(count)))
    return [name for place, name in enumerate(names) if number in ("", str(place))]


@contextmanager
def _errors_into(path: Path) -> Iterator[None]:
    """Have processes that start within this context write their errors to a file. On Ctrl-C, submitit's have many."""
    sys.stderr.flush()
    terminal = os.dup(STDERR)
    try:
        with path.open("ab") as file:
            os.dup2(file.fileno(), STDERR)
        yield
    finally:
        os.dup2(terminal, STDERR)
        os.close(terminal)


class LocalJobs(Jobs):
    """Processes on this machine.

    Args:
        workers: How many run at once.
        device: The kind of device that the user has chosen, or ``auto``.
        cpu_flag: The flag that chooses the CPU, for a message.
    """

    def __init__(self, workers: int, device: str, cpu_flag: str) -> None:
        super().__init__()
        require(sys.platform != "win32", "Several workers need Linux or macOS. Drop --workers, or use WSL.")
        self._gpus, self._threads = _gpus(device), max(torch.get_num_threads() // workers, 1)
        has_enough = workers <= len(self._gpus) or (not self._gpus and device in ("auto", "cpu"))
        require(
            has_enough,
            f"--workers {workers} needs a GPU for each, and this machine has {len(self._gpus)} to use. Lower it, or "
            f"pass {cpu_flag} to share the cores.",
        )
        self._gpu_of: dict[str, str] = {}

    def _variables(self) -> dict[str, str]:
        return {"OMP_NUM_THREADS": str(self._threads), **os.environ}

    def _submit(self, count: int) -> list[submitit.Job[Outcome]]:
        executor = submitit.LocalExecutor(self.folder)
        executor.update_parameters(timeout_min=MINUTES, stderr_to_stdout=True)
        taken = {self._gpu_of[job] for job in self.live}
        gpus = [gpu for gpu in self._gpus if gpu not in taken][:count] if self._gpus else [""] * count
        with _errors_into(self.folder / "launcher.log"):
            jobs = executor.submit_array([self._job({"CUDA_VISIBLE_DEVICES": gpu}, os.getpid()) for gpu in gpus])
        self._gpu_of |= {job.job_id: gpu for job, gpu in zip(jobs, gpus, strict=True)}
        return jobs

    def _outcomes(self) -> dict[str, Outcome]:
        return {name: self._stored_outcome(job) or Outcome(End.DIED) for name, job in self.live.items() if job.done()}

    def _cancel(self) -> None:
        for job in self.live.values():
            job.cancel()  # submitit kills one that has not stopped a second later.
        deadline = time.monotonic() + GRACE_SECONDS
        while not all(job.done() for job in self.live.values()) and time.monotonic() < deadline:
            time.sleep(PAUSE_SECONDS)
