"""Putting a task's parts together: from its arguments, from its data, or from a checkpoint.

A head's shape depends on the data, so it is built when a Trainer calls ``setup``.
"""

import inspect
from collections.abc import Mapping
from dataclasses import asdict
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar, Self

from torch import nn

from hypmetric.encoders.encoder import Encoder
from hypmetric.encoders.request import EncoderRequest, encoder_request
from hypmetric.encoders.settings import EncoderSettings
from hypmetric.errors import InputError, require
from hypmetric.files import checkpoints
from hypmetric.files.task_format import StoredTask, stored_task
from hypmetric.heads.base import Head
from hypmetric.heads.build import build_head, stored_head
from hypmetric.heads.mining import ambiguity
from hypmetric.heads.settings import TASK_DEFAULTS, ModelSettings
from hypmetric.randomness import seeded
from hypmetric.selection.controls import recipes_for
from hypmetric.selection.search import Fold
from hypmetric.tasks.arguments import head_request, split_keywords
from hypmetric.tasks.base import Reproducible
from hypmetric.tasks.controls import Controls
from hypmetric.tasks.data import TaskData
from hypmetric.tasks.optimization import MakeOptimizer, MakeScheduler, optimization


class AssembledTask(Reproducible):
    """A frozen encoder, a head and its controls. ``HeadTask`` adds the steps."""

    kind: ClassVar[str]
    default_controls: ClassVar[tuple[str, ...]] = ("hyperbolic", "cosine", "euclidean", "logistic")
    learning_rate_flag = "model.lr"
    encoder: Encoder
    head: Head

    def __init__(
        self,
        encoder: str | nn.Module | EncoderSettings | dict[str, Any] | None = None,
        settings: ModelSettings | None = None,
        dim: int | None = None,
        classes: list[str] | None = None,
        seed: int = 0,
        *,
        optimizer: MakeOptimizer | None = None,
        lr_scheduler: MakeScheduler | None = None,
        **keywords: Any,
    ) -> None:
        """Every key of a config's ``model`` and ``encoder`` sections is a keyword, ``head`` and ``size`` among them.

        Args:
            encoder: A name, or a network that takes normalised float images. By default an ImageNet ResNet-18.
            settings: All of ``model`` at once, in the place of this task's defaults.
            dim: The feature width. By default the data gives it.
            classes: The class names. By default the data gives them.
            seed: Seed of the head's first weights and of the dropout.
            optimizer: Makes an optimiser from the head's parameters, in the place of AdamW and ``lr_schedule``.
            lr_scheduler: Makes a scheduler from the optimiser. It steps after every epoch.
        """
        super().__init__()
        model, encoding = split_keywords(keywords)
        self.settings, self._own_head = head_request(settings or ModelSettings(**TASK_DEFAULTS[self.kind]), model)
        self.check_settings()
        self.dim, self.classes, self.seed = dim or 0, classes or [], seed
        self.make_optimizer, self.make_scheduler = optimizer, lr_scheduler
        self.on_features = False
        self.choices: dict[str, float] = {}  # What the head took from validation data. Empty until it is prepared.
        self.provenance: dict[str, Any] = {}  # Plain values that the caller wants kept in checkpoints.
        self.controls = Controls()
        if isinstance(encoder, Encoder):
            require(not encoding, f"A built encoder takes no more settings. Drop {', '.join(encoding)}.")
            self.encoder = encoder
        elif encoder is None:  # The data may turn out to be features, which need no download.
            self._default_encoder = encoder_request(None, encoding)
        else:
            self.encoder = encoder_request(encoder, encoding).build()
        if (dim and classes is not None) or (self._own_head is not None and self._own_head.built):
            self._build_head()
        self.save_hyperparameters(asdict(self.settings))

    def check_settings(self) -> None:
        """Refuse settings that this kind of task cannot use."""

    def _build_head(self) -> None:
        if not hasattr(self, "head"):
            learnable = len(self.classes) if self.kind == "classification" else 0
            with seeded(self.seed):
                self.head = build_head(self.settings, self.dim, learnable, self._own_head)

    def configure_optimizers(self) -> Any:
        return optimization(self.head, self.settings, self.trainer, self.make_optimizer, self.make_scheduler)

    # Meeting the data

    @property
    def data(self) -> TaskData:
        """The Trainer's data module."""
        data = self.trainer.datamodule  # type: ignore[attr-defined]
        if not isinstance(data, TaskData) or data.episodic != (self.kind == "episodic"):
            wanted = f"hypmetric.{self.kind.title()}Data"
            raise InputError(f"{type(self).__name__} needs datamodule={wanted}(...), which also takes your Datasets.")
        return data

    def setup(self, stage: str) -> None:
        if not hasattr(self, "encoder"):
            features = self.data.holds_features()
            self.encoder = (EncoderRequest(EncoderSettings("identity")) if features else self._default_encoder).build()
        self._meet_data()

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False) -> Any:
        outcome = super().load_state_dict(state_dict, strict, assign)
        if self._trainer is not None and self.trainer.state.status == "running":
            self._meet_data()  # A Trainer loads `ckpt_path` after `setup`, and it may be from other data.
        return outcome

    def _meet_data(self) -> None:
        """Do whatever is not yet done for this data. The head is prepared once, and the controls for each data set."""
        data = self.data
        data.use(self.encoder, self.trainer.strategy.root_device)
        dim, classes, _, validation_key = data.describe()
        require(self.dim in (0, dim), f"The head takes {self.dim} features, not {dim}. Check the data.")
        require(
            data.episodic or self.classes in ([], classes),
            "The head was trained on other classes. For new classes, use `hypmetric classify --model`.",
        )
        self.dim, self.classes = dim, self.classes or classes
        self._build_head()
        names, fold = self._control_names(), None
        if self.controls.tuned_on != validation_key or not set(names) <= set(self.controls):
            fold = data.validation_fold()
            self.controls = Controls.tune(names, self.settings, fold, validation_key).to(self.device)
        if not self.choices:
            self.on_features = data.holds_features()
            self._prepare_head(fold or data.validation_fold())
        miner, share = self.head.miner, self.settings.hard_share
        if miner is not None and share is not None and share != miner.share:
            held_out = self.transfer_batch_to_device((fold or data.validation_fold()).held_out, self.device, 0)
            with self.evaluating():
                fixed = held_out.scored_by(self.head, self.head.preparation(held_out.inputs)).fixed
            miner.calibrate(ambiguity(fixed), share)

    def _models(self) -> list[str]:
        """The controls whose preparation the head may take. One that learns its classes resembles the second."""
        learns = self.kind == "classification" and self.head.learns_classes
        return (
            ["hyperbolic", "logistic"] if learns and len(recipes_for(self.settings, self.dim)) > 1 else ["hyperbolic"]
        )

    def _control_names(self) -> list[str]:
        return list(dict.fromkeys(["hyperbolic", *(self.settings.controls or self.default_controls), *self._models()]))

    def _prepare_head(self, fold: Fold) -> None:
        self.choices = self.controls.tuned["hyperbolic"]["options"]
        self.head.take_choices(**self.choices)
        self.head.preparation.load_state_dict(self.controls.best_of(self._models()).preparation.state_dict())
        self.fit_classes(fold)

    def fit_classes(self, fold: Fold) -> None:
        """Whatever the head takes from the training features, beyond their preparation."""

    # Checkpoints

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        stored = StoredTask(
            self.kind,
            asdict(self.settings),
            asdict(self.encoder.spec),
            self.dim,
            self.classes,
            self.seed,
            self.on_features,
            self.choices,
            self.controls.tuned,
            self.controls.tuned_on,
            self.provenance,
        )
        checkpoint.update(task=stored._asdict(), kind="checkpoint", format=checkpoints.FORMAT)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        stored = stored_task(checkpoint)
        require(stored.kind == self.kind, f"That checkpoint is of a {stored.kind.title()}Task. Open it as one.")
        self.dim, self.classes, self.on_features = stored.dim, stored.classes, stored.on_features
        self.choices, self.provenance = stored.choices, self.provenance or stored.provenance
        self._build_head()
        self.head.take_choices(**self.choices)
        self.controls = Controls(stored.tuned, stored.tuned_on).to(self.device)

    @classmethod
    def restore(
        cls,
        checkpoint: dict[str, Any],
        settings: ModelSettings | None = None,
        *,
        encoder: Any = None,
        head: Any = None,
        trust_code: bool = False,
        strict: bool = True,
        **keywords: Any,
    ) -> Self:
        """Rebuild a task from a checkpoint's contents alone. ``settings`` and keywords replace the stored ones."""
        stored = stored_task(checkpoint)
        settings = settings or ModelSettings(**stored.settings)
        arguments: dict[str, Any] = {
            "encoder": Encoder.from_spec(stored.encoder, encoder, trust_code),
            "settings": settings,
            "seed": stored.seed,
            "head": stored_head(settings, head, trust_code) or head or settings.head,
        }
        # A subclass gets back the arguments that it saved, and of ours those that it passes on.
        accepted = inspect.signature(cls).parameters
        saved = checkpoint.get("hyper_parameters", {})
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in accepted.values()):
            arguments = {name: value for name, value in arguments.items() if name in accepted}
        task = cls(**{name: saved[name] for name in accepted if name in saved} | arguments | keywords)
        if not hasattr(task, "encoder"):
            task.encoder = Encoder.from_spec(stored.encoder, encoder, trust_code)
        task.on_load_checkpoint(checkpoint)
        try:
            task.load_state_dict(checkpoint["state_dict"], strict)
        except RuntimeError as error:
            detail = " ".join(str(error).split())[:400]
            raise InputError(f"The checkpoint's weights do not fit these settings or classes. {detail}") from error
        return task

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls,
        checkpoint_path: str | PathLike[str],
        map_location: Any = None,
        hparams_file: None = None,
        strict: bool | None = None,
        weights_only: bool | None = None,
        **keywords: Any,
    ) -> Self:
        """Open a checkpoint or a run folder, with no download and without running any code from it.

        Keywords such as ``threshold`` replace the stored settings. A stored head or encoder of the user's own has to
        be named again as ``head`` or ``encoder``, or imported by its stored name with ``trust_code=True``.
        """
        require(hparams_file is None, "The checkpoint holds all its settings. Drop hparams_file, and pass keywords.")
        checkpoint = checkpoints.load(checkpoints.in_run_folder(Path(checkpoint_path)), "checkpoint")
        task = cls.restore(checkpoint, strict=strict is not False, **keywords)
        return task if map_location is None or callable(map_location) else task.to(map_location)
