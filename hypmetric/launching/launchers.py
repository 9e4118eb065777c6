"""Choosing the launcher that the flags ask for."""

from hypmetric.launching.jobs import Jobs
from hypmetric.launching.local import LocalJobs
from hypmetric.launching.request import LOCAL, Launch
from hypmetric.launching.sbatch import Shape
from hypmetric.launching.slurm import SlurmJobs


def make_workers(launch: Launch, device: str, cpu_flag: str, purpose: str, remedy: str) -> Jobs:
    """Return workers of one process each, which are not started yet. The two launchers explain the arguments."""
    if launch.launcher == LOCAL:
        return LocalJobs(launch.workers, device, cpu_flag)
    return SlurmJobs(launch.slurm, Shape(device), purpose, remedy)
