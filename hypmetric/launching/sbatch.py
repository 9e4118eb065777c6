"""Turning the ``--slurm.NAME`` flags into what a job asks SLURM for."""

import math
import os
import re
import shutil
import subprocess
from typing import Any, NamedTuple

from hypmetric.errors import InputError, listing, require, suggestion

MINUTES = 240  # A job that needs longer is requeued, and a short one is quicker to start.
CPUS_PER_GPU = 4
WARNING_SECONDS = 90  # So long before its time is up, a job is told to requeue itself.
COMMANDS = ("sbatch", "srun", "sinfo", "squeue", "scancel", "scontrol")
OF_THE_WORK = ("nodes", "ntasks", "ntasks-per-node", "array")
OURS = ("job-name", "output", "error", "signal", "chdir", "wrap", "no-requeue", "clusters")
FILTERS = ("SINFO_", "SQUEUE_", "SCANCEL_")  # Variables with these names could hide our jobs from those commands.
ASK_FOR_GPUS = ("gres", "gpus-per-node", "gpus-per-task")

Flags = dict[str, str | None]


class Shape(NamedTuple):
    """The processes of one job: so many ``tasks`` on each of so many ``nodes``, on a ``device`` such as ``auto``."""

    device: str
    nodes: int = 1
    tasks: int = 1


def ask_slurm(*command: str) -> list[list[str]]:
    """Run one of SLURM's commands, and return the fields of each line, which are separated by ``|``."""
    variables = {name: value for name, value in os.environ.items() if not name.startswith(FILTERS)}
    done = subprocess.run(command, env=variables, capture_output=True, text=True, errors="replace", check=False)
    require(not done.returncode, f"SLURM does not answer `{command[0]}`: {' '.join(done.stderr.split())}")
    return [line.strip().split("|") for line in done.stdout.splitlines()]


def require_slurm() -> None:
    """Refuse a machine from which no job can be submitted."""
    absent = next((name for name in COMMANDS if shutil.which(name) is None), None)
    remedy = "Run this on the cluster's login node, or drop --launcher slurm."
    require(absent is None, f"--launcher slurm needs `{absent}`, which is not on the PATH. {remedy}")


def _offers_gpus(partitions: str | None) -> bool:
    """Return whether the named partitions have GPUs, or else the default one. An unknown one is refused."""
    rows = ask_slurm("sinfo", "--noheader", "--all", "--format=%P|%G")  # The default's name ends with a star.
    known = list(dict.fromkeys(name.rstrip("*") for name, _ in rows))
    chosen = partitions.split(",") if partitions else [name[:-1] for name, _ in rows if name.endswith("*")]
    for name in chosen:
        require(
            name in known,
            f"The cluster has no partition '{name}'.{suggestion(name, known)} It has {listing(known, 20)}.",
        )
    return any("gpu" in resources for name, resources in rows if name.rstrip("*") in chosen)


def minutes_of(time: str) -> int:
    """Read a time limit in any of sbatch's forms: ``M``, ``M:S``, ``H:M:S``, ``D-H``, ``D-H:M`` or ``D-H:M:S``."""
    match = re.fullmatch(r"(?:(\d+)-)?(\d+(?::\d+){0,2})", time, re.ASCII)
    if match is None:
        raise InputError(f"--slurm.time must be minutes, or a time such as 12:00:00 or 2-0, not '{time}'.")
    numbers = list(map(int, match[2].split(":")))
    starts_with_hours = match[1] is not None or len(numbers) == 3
    units = (60, 1, 1 / 60) if starts_with_hours else (1, 1 / 60)
    minutes = math.ceil(24 * 60 * int(match[1] or 0) + sum(n * unit for n, unit in zip(numbers, units, strict=False)))
    # SLURM may send its warning up to a minute early, and the job must have got somewhere by then.
    require(minutes >= 5, f"--slurm.time {time} leaves a job no time to work. Give it at least 5 minutes.")
    return minutes


def _cpus(flags: Flags, usual: int) -> int:
    text = flags.pop("cpus", flags.pop("cpus-per-task", str(usual))) or ""
    require(text.isdecimal() and int(text) > 0, f"--slurm.cpus must be a number above 0, not '{text}'.")
    return int(text)


def job_parameters(given: Flags, shape: Shape) -> dict[str, Any]:
    """Return the parameters of submitit's ``SlurmExecutor``. Each task gets a GPU, if the partition has any."""
    for name in given:
        remedy = "Use --workers, or in a run trainer.devices and trainer.num_nodes."
        require(name not in OF_THE_WORK, f"--slurm.{name} follows from the work. {remedy}")
        require(name not in OURS, f"hypmetric sets sbatch's --{name} itself. Drop --slurm.{name}.")
        require(given[name] is not None or name not in ("partition", "gpus", "time"), f"--slurm.{name} needs a value.")
    flags = dict(given)
    offers_gpus = _offers_gpus(flags.get("partition") or os.environ.get("SBATCH_PARTITION"))
    wants_gpus = shape.device != "cpu" and (offers_gpus or shape.device != "auto")
    asks_itself = not flags.keys().isdisjoint(ASK_FOR_GPUS)
    gpus = flags.pop("gpus", None) or str(shape.tasks if wants_gpus and not asks_itself else 0)
    kind_and_count = re.fullmatch(r"(?:[\w.-]+:)?(\d+)", gpus, re.ASCII)
    if kind_and_count is None:
        raise InputError(f"--slurm.gpus must be a number, or a kind and a number such as a100:1, not '{gpus}'.")
    count, usable = int(kind_and_count[1]), 0 if shape.device == "cpu" else shape.tasks
    require(
        count in (0, usable),
        f"--slurm.gpus asks for {count} on each node, and the job would use {usable}. Drop it. For more GPUs, raise "
        "--workers, or in a run trainer.devices.",
    )
    if count:
        flags["gres"] = ",".join(filter(None, [f"gpu:{gpus}", flags.get("gres")]))
    cpus = _cpus(flags, CPUS_PER_GPU if count or asks_itself else 1)
    return {
        "nodes": shape.nodes,
        "ntasks_per_node": shape.tasks,
        "cpus_per_task": cpus,
        "time": minutes_of(flags.pop("time", None) or str(MINUTES)),
        "signal_delay_s": WARNING_SECONDS,
        "stderr_to_stdout": True,
        "wckey": None,  # A cluster that counts by this key refuses submitit's own.
        # Some versions of srun do not inherit the cores. Without the second, a task would wait for one that has died.
        "srun_args": [f"--cpus-per-task={cpus}", "--kill-on-bad-exit=1"],
        "additional_parameters": {"requeue": True} | {name: True if v is None else v for name, v in flags.items()},
    }
