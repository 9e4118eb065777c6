"""A callback that records each epoch of each trial, and stalls or kills its process where a file asks for that."""

import json
import os
import signal
import time
from pathlib import Path

from lightning import Callback

from hypmetric.errors import require
from hypmetric.launching.inside import JobEnvironment

FLAG = "--trainer.callbacks=[mishaps.Mishaps]"


class Mishaps(Callback):
    """At the start of the second epoch, the first trial to get there takes the file `kill` or `stall`."""

    def on_train_epoch_start(self, trainer, task):
        note = {"trial": Path(trainer.default_root_dir).name, "epoch": trainer.current_epoch, "pid": os.getpid()}
        note |= {"job": "SUBMITIT_FOLDER" in os.environ and JobEnvironment().job_id}
        if not trainer.is_global_zero:
            require(not Path("refuse in the second task").exists(), "Only this task fails.")
            return
        with Path("epochs.jsonl").open("a") as file:
            print(json.dumps(note), file=file)
        if trainer.current_epoch != 1:
            return
        if _taken("kill") or (Path("kill rank 3").exists() and task.settings.rank == 3):
            os.kill(os.getpid(), signal.SIGKILL)
        if _taken("stall"):
            Path("stalling").write_text(json.dumps(note))
            Path("stalling").rename("stalled")
            time.sleep(300)


def _taken(name):
    try:
        Path(name).unlink()
    except FileNotFoundError:
        return False
    return True


def epochs():
    return [json.loads(line) for line in Path("epochs.jsonl").read_text().splitlines()]


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (outcome := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.1)
    return outcome


def stalled():
    """Wait until a trial has stalled, and return its note."""
    wait_for(Path("stalled").exists)
    note = json.loads(Path("stalled").read_text())
    Path("stalled").unlink()
    return note


def environment(job):
    return os.environ["CUDA_VISIBLE_DEVICES"], os.environ["OMP_NUM_THREADS"]
