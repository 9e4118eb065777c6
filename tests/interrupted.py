"""``python interrupted.py POINT CALL SIGNAL ARGS...`` runs hypmetric and signals itself at an exact point."""

import os
import signal
import sys
from pathlib import Path

from hypmetric.cli.main import main
from hypmetric.encoders.feature_cache import CachedFeatures
from hypmetric.pretraining.task import PretrainingTask
from hypmetric.tasks.head_task import HeadTask

POINTS = {
    "extraction": (CachedFeatures, "add"),
    "pretraining": (PretrainingTask, "training_step"),
    "training": (HeadTask, "training_step"),
    "checkpoint": (Path, "write_bytes"),
}


def arm(point, call, number):
    owner, name = POINTS[point]
    original, calls = getattr(owner, name), []

    def wrapper(first, second, *rest):
        if point != "checkpoint" or (first.parent.name == "checkpoints" and b"optimizer_states" in bytes(second)):
            calls.append(None)
            if len(calls) == call:
                if point == "checkpoint":
                    original(first, second[: len(second) // 2])
                os.killpg(0, number)  # Loader processes too, as a terminal or a scheduler does.
        return original(first, second, *rest)

    setattr(owner, name, wrapper)


if __name__ == "__main__":
    os.setsid()  # A process group of its own, so that the signal reaches nothing else.
    arm(sys.argv[1], int(sys.argv[2]), signal.Signals[sys.argv[3]])
    sys.exit(main(sys.argv[4:]))
