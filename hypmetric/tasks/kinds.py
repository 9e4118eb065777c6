"""The tasks that train a head, by name."""

from typing import Any

from hypmetric.errors import require
from hypmetric.tasks.classification import ClassificationTask
from hypmetric.tasks.episodic import EpisodicTask
from hypmetric.tasks.head_task import HeadTask

TASKS: dict[str, type[HeadTask[Any]]] = {"classification": ClassificationTask, "episodic": EpisodicTask}


def restore_task(checkpoint: dict[str, Any]) -> HeadTask[Any]:
    """The task of a run's checkpoint, whichever kind it is."""
    config = checkpoint.get("task", {}).get("provenance", {}).get("config")
    require(config is not None, "That checkpoint is not from a run. Give a run's checkpoints/best.ckpt.")
    return TASKS[config["task"]].restore(checkpoint)
