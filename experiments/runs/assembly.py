"""Building a config's data module and task."""

from dataclasses import asdict, replace
from functools import partial
from typing import Any

from lightning import LightningDataModule
from lightning.pytorch.cli import instantiate_class

from hypmetric.datamodules.corpus import Corpus
from hypmetric.datamodules.discovery import load_corpus
from hypmetric.datamodules.episodic import EpisodicData
from hypmetric.datamodules.modules import ClassificationData, Data
from hypmetric.datamodules.settings import DataSettings
from hypmetric.datamodules.splitting import Splits, make_splits, only_test_split
from hypmetric.encoders.encoder import Encoder
from hypmetric.errors import InputError, listing, require
from hypmetric.experiments.cli.experiment import ExperimentCLI
from hypmetric.experiments.configs.layers import WHOLE
from hypmetric.experiments.runs.origin import Origin
from hypmetric.runtime.console import log
from hypmetric.tasks.classification import ClassificationTask
from hypmetric.tasks.episodic import EpisodicTask
from hypmetric.tasks.head_task import HeadTask

TASKS: dict[str, type[HeadTask]] = {"classification": ClassificationTask, "episodic": EpisodicTask}
DATA: dict[str, type[Data]] = {"classification": ClassificationData, "episodic": EpisodicData}


def build_data(cli: ExperimentCLI, origin: Origin | None = None) -> Data:
    """Return the data module, read and split.

    ``data.class_path`` may give one of ours, a Dataset, or one for each split. Data other than the ``origin`` of a
    trained head is only tested on.
    """
    kind, settings, seed = DATA[cli.resolved["task"]], cli.config_init.data, cli.resolved["seed_everything"]
    own = cli.classes.get("data")
    made = None if own is None else own.build(object)
    if own is None:
        only_tested = origin is not None and cli.command in ("test", "predict") and not origin.is_at(settings)
        splits = _other_data(settings, origin) if origin and only_tested else None
        data = kind(seed=seed, settings=settings, splits=splits)
    elif isinstance(made, kind):
        data = _under_config(made, settings)
    elif isinstance(made, LightningDataModule):
        raise InputError(f"{own.class_path} is no hypmetric.{kind.__name__}. Subclass that, or change --task.")
    else:
        require(settings.root is None, f"data.root means nothing to {own.class_path}. Put it under data.init_args.")
        data = kind(made, seed, settings=settings)  # type: ignore[arg-type]
    data.prepare_data()
    data.setup("fit" if cli.trains else "test")
    return data


def _other_data(settings: DataSettings, origin: Origin) -> Splits:
    corpus, task = load_corpus(settings), origin.task
    episodic = task.kind == "episodic"
    if origin.own_splits(corpus, settings) is not None:  # It has only moved.
        splits = make_splits(corpus, settings, episodic)
    else:
        if not episodic and set(corpus.classes) < set(task.built.classes):
            corpus = Corpus(corpus.found, task.built.classes, corpus.root)
        splits = only_test_split(corpus, settings, episodic)
        if episodic:
            corpus.found.notes += origin.seen_classes(splits)
        elif len(splits.rows["test"]) == len(corpus):
            corpus.found.notes.append("Every image is tested on. Any that the head was trained on inflate the figures.")
    corpus.found.warn()
    return splits


def _under_config(data: Data, settings: DataSettings) -> Data:
    """Return the user's data module, with the config's settings wherever it has not chosen its own."""
    usual = asdict(DataSettings())
    beaten = [key for key, value in data.keywords.items() if getattr(settings, key) not in (value, usual[key])]
    if beaten := [f"data.{key}" for key in beaten if key != "dataset"]:
        log.warning("%s sets its own %s, in the place of the config's.", type(data).__name__, listing(beaten))
    data.settings = replace(settings, **data.keywords)
    return data


def _task_keywords(cli: ExperimentCLI) -> dict[str, Any]:
    makers = {key: partial(instantiate_class, init=cli.resolved[key]) for key in WHOLE if key in cli.resolved}
    others = {"seed": cli.resolved["seed_everything"], "validate_prefix": "validate"}
    return asdict(cli.config_init.model) | makers | others


def new_task(cli: ExperimentCLI, encoder: Encoder) -> HeadTask:
    """Return the config's task, untrained."""
    return TASKS[cli.resolved["task"]](encoder, **_task_keywords(cli))


def restored_task(cli: ExperimentCLI, checkpoint: dict[str, Any]) -> HeadTask:
    """Return the checkpoint's task, under the settings in force."""
    kind = TASKS[cli.resolved["task"]]
    return kind.restore(checkpoint, cli.classes.get("encoder"), cli.trust_code, **_task_keywords(cli))
