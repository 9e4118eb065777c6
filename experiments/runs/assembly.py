"""Building a config's data module and task."""

from dataclasses import asdict, replace
from functools import partial
from typing import Any

from lightning import LightningDataModule
from lightning.pytorch.cli import instantiate_class

from hypmetric.datamodules.corpus import Corpus
from hypmetric.datamodules.episodic import EpisodicData
from hypmetric.datamodules.leakage import require_chosen_encoder
from hypmetric.datamodules.modules import ClassificationData, Data
from hypmetric.datamodules.seen import splits_for_training
from hypmetric.datamodules.settings import DataSettings
from hypmetric.datamodules.splitting import Splits
from hypmetric.encoders.build import seen_in_pretraining
from hypmetric.encoders.encoder import Encoder
from hypmetric.encoders.join_names import NAMED
from hypmetric.encoders.settings import EncoderSettings, idle_on_features
from hypmetric.errors import InputError, listing, require
from hypmetric.experiments.configs.layers import WHOLE
from hypmetric.experiments.parsing.experiment import ExperimentCLI
from hypmetric.experiments.runs.origin import Origin
from hypmetric.runtime.console import log
from hypmetric.runtime.idle import IdleSettings, idle, refuse_idle
from hypmetric.tasks.classification import ClassificationTask
from hypmetric.tasks.episodic import EpisodicTask
from hypmetric.tasks.head_task import HeadTask

TASKS: dict[str, type[HeadTask]] = {"classification": ClassificationTask, "episodic": EpisodicTask}
DATA: dict[str, type[Data]] = {"classification": ClassificationData, "episodic": EpisodicData}


def build_data(cli: ExperimentCLI, origin: Origin | None = None) -> Data:
    """Return the data module, read and split, with nothing in its test that a trained head or encoder has seen.

    ``data.class_path`` may give one of ours, a Dataset, or one for each split. Data other than the ``origin`` of a
    trained head is only tested on.
    """
    data = _unread(cli)
    corpus, settings = data.as_read, data.settings
    if origin is None:
        seen = seen_in_pretraining(cli.config_init.encoder) or corpus.found.seen
        data.settle(splits_for_training(corpus, settings, data.episodic, seen))
    elif cli.trains:
        data.settle(origin.splits_for_training(corpus, settings))
    else:
        data.settle(_splits_for_testing(corpus, settings, origin))
    remedy = "Use `hypmetric test`."
    require(
        cli.command != "validate" or not data.splits.only_tests,
        f"{corpus.root} has none of the head's validation images. {remedy}",
    )
    refuse_idle(cli.wishes.asked_among(_idle_on(corpus, cli)))
    data.setup("fit" if cli.trains else "test")
    return data


def _unread(cli: ExperimentCLI) -> Data:
    kind, settings, seed = DATA[cli.resolved["task"]], cli.config_init.data, cli.resolved["seed_everything"]
    own = cli.classes.get("data")
    if own is None:
        return kind(seed=seed, settings=settings)
    made = own.build(object)
    if isinstance(made, kind):
        return _under_config(made, settings)
    if isinstance(made, LightningDataModule):
        raise InputError(f"{own.class_path} is no hypmetric.{kind.__name__}. Subclass that, or change --task.")
    require(settings.root is None, f"data.root means nothing to {own.class_path}. Put it under data.init_args.")
    return kind(made, seed, settings=settings)  # type: ignore[arg-type]


def _idle_on(corpus: Corpus, cli: ExperimentCLI) -> IdleSettings:
    """Return the settings that turn out to have no effect once the data is read."""
    found = idle_on_features(cli.config_init.encoder.name) if corpus.holds_features else {}
    given = {"val", "test"} & set(corpus.splits.tolist())
    fractions = ["test_fraction", "val_fraction"][: len(given)]  # A lone val split serves as the test.
    settings = cli.config_init.data
    if len(given) == 2 and settings.train_images is None and settings.val_images is None:
        found |= idle("data", ["split_seed"], "your data has all its splits already", "data.root")
    return found | idle("data", fractions, "your data has that split already", "data.root")


def _splits_for_testing(corpus: Corpus, settings: DataSettings, origin: Origin) -> Splits:
    episodic, known = origin.task.kind == "episodic", origin.task.built.classes
    splits = origin.splits_for_testing(corpus, settings, episodic)
    unknown = sorted(set(corpus.classes) - set(known))
    is_related = splits.left_out > 0 or not splits.only_tests
    if not episodic and corpus.classes != known and (not unknown or (is_related and set(known) & set(corpus.classes))):
        of_known = Corpus(corpus.copy().found, known, corpus.root)
        splits = origin.splits_for_testing(of_known, settings, episodic)
        if unknown:
            left_out = f"{len(corpus) - len(of_known):,} images are left out of the test"
            splits.corpus.found.notes.append(f"{left_out}, as the head lacks their classes: {listing(unknown)}.")
    if episodic and splits.only_tests:
        splits.corpus.found.notes += origin.seen_classes(splits)
    return splits


def require_chosen_encoder_in(cli: ExperimentCLI) -> None:
    """Refuse an experiment's ImageNet encoder on a set of ImageNet's classes, unless the user has named it."""
    encoder, will_pretrain = cli.config_init.encoder, cli.config_init.pretrain.epochs > 0
    is_published = not will_pretrain if encoder.pretrained is None else encoder.pretrained
    is_usual = encoder.name in (EncoderSettings.name, *NAMED) and encoder.checkpoint is None and is_published
    is_chosen = cli.checkpoint is not None or "encoder" in cli.classes or cli.wishes.names("encoder.name")
    if is_usual and not is_chosen and "data" not in cli.classes and not cli.config_init.data.is_encoded:
        require_chosen_encoder(cli.config_init.data.dataset, "--encoder.name")


def _under_config(data: Data, settings: DataSettings) -> Data:
    """Return the user's data module, with the config's settings wherever it has not chosen its own."""
    usual = asdict(DataSettings())
    beaten = [key for key, value in data.keywords.items() if getattr(settings, key) not in (value, usual[key])]
    beaten = [f"data.{key}" for key in beaten if key != "dataset"]
    if beaten:
        log.warning("%s sets its own %s, in the place of the config's.", type(data).__name__, listing(beaten))
    data.settings = replace(settings, **data.keywords)
    return data


def _task_keywords(cli: ExperimentCLI) -> dict[str, Any]:
    makers = {key: partial(instantiate_class, init=cli.resolved[key]) for key in WHOLE if key in cli.resolved}
    return makers | {"seed": cli.resolved["seed_everything"], "validate_prefix": "validate"}


def new_task(cli: ExperimentCLI, encoder: Encoder) -> HeadTask:
    """Return the config's task, untrained."""
    model = cli.config_init.model
    code = {"head": model.head, "head_args": model.head_args, "controls": model.controls}
    task = TASKS[cli.resolved["task"]](encoder, defaults=model, **code, **_task_keywords(cli))
    task.seen = seen_in_pretraining(cli.config_init.encoder)
    return task


def restored_task(cli: ExperimentCLI, checkpoint: dict[str, Any]) -> HeadTask:
    """Return the checkpoint's task, under the settings in force."""
    kind, keywords = TASKS[cli.resolved["task"]], asdict(cli.config_init.model) | _task_keywords(cli)
    return kind.restore(checkpoint, cli.classes.get("encoder"), cli.trust_code, **keywords)
