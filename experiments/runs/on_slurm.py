"""Submitting one run to SLURM, with its devices and nodes, and following it."""

import sys
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

from hypmetric.errors import require
from hypmetric.experiments.parsing.experiment import ExperimentCLI
from hypmetric.experiments.runs.run import claim_folder, execute, require_free_place
from hypmetric.experiments.runs.trainer import device_asked_for
from hypmetric.launching.inside import End
from hypmetric.launching.sbatch import Flags, Shape
from hypmetric.launching.slurm import SlurmJobs
from hypmetric.runtime import distributed

UNSEEN = "Give --run_dir a place on a disk that all nodes share."


def _in_a_task(command: str, arguments: list[str], job: str) -> str:
    """Be one of the run's processes. A requeued one resumes from the last checkpoint, as the same command does."""
    message = execute(command, arguments)
    distributed.finish()
    return message


def _shape(cli: ExperimentCLI) -> Shape:
    trainer = cli.config_init.trainer
    is_count = str(trainer.devices).isdecimal() and int(trainer.devices) > 0
    require(is_count, f"Under --launcher slurm, trainer.devices is the number on each node, not {trainer.devices}.")
    return Shape(device_asked_for(trainer), trainer.num_nodes, int(trainer.devices))


def _echo(log: Path, start: int) -> int:
    """Print the whole lines that a log has gained after ``start`` bytes, and return where they end."""
    with suppress(FileNotFoundError), log.open("rb") as file:
        file.seek(start)
        lines, end, _ = file.read().rpartition(b"\n")
        for line in lines.decode(errors="replace").splitlines():
            if not line.startswith("error: "):  # The command ends with that message itself.
                print(line, file=sys.stderr, flush=True)
        return start + len(lines + end)
    return start


def submit(command: str, arguments: Sequence[str], flags: Flags) -> str:
    """Carry out ``run`` or ``fit`` as a job, and return what to tell the user."""
    cli = ExperimentCLI(command, arguments)
    require_free_place(cli)
    jobs = SlurmJobs(flags, _shape(cli), [str(Path.cwd()), command, *arguments], UNSEEN)
    with ExitStack() as stack:
        folder = claim_folder(cli, stack)
    with jobs:
        jobs.start(folder / "jobs", partial(_in_a_task, command, [*arguments, f"--run_dir={folder}"]), 1)
        (job,), shown = jobs.live, 0
        while True:
            ended = jobs.poll()
            shown = _echo(jobs.log_of(job), shown)
            if ended and ended[0].end is End.FINISHED:
                return str(ended[0].value)
            jobs.require_live()
