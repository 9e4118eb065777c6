"""A small sweep, and the command as a process of its own."""

import subprocess
from contextlib import contextmanager
from pathlib import Path

import mishaps
import yaml
from conftest import CLASSIFICATION, HYPMETRIC

RUN = [*CLASSIFICATION, "--trainer.max_epochs=3", "--trainer.accelerator=cpu", mishaps.FLAG]
GRID = {"model.rank": {"values": [1, 2]}, "seed_everything": {"values": [0, 1]}}


def write_sweep(parameters=GRID, method="grid", flags=()):
    command = ["hypmetric", "run", *RUN, *flags, "${args}"]
    Path("mine.yaml").write_text(yaml.safe_dump({"method": method, "command": command, "parameters": parameters}))


def summary_of(folder):
    return Path(folder, "summary.csv").read_text()


@contextmanager
def started(*arguments):
    """Start the command as a terminal would, in a process group of its own."""
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([HYPMETRIC, *arguments], start_new_session=True, **streams) as process:
        try:
            yield process
        finally:
            process.terminate()
