"""The part of a task that holds its model, and stores and restores it. ``head_task.py`` adds Lightning's loops."""

import inspect
from collections.abc import Mapping
from dataclasses import asdict, replace
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from lightning import LightningModule
from torch import nn

from hypmetric.callbacks import weight_averaging
from hypmetric.encoders.encoder import Encoder, EncoderSpec
from hypmetric.encoders.networks.published import canonical_keys
from hypmetric.encoders.unfreezing import unfreeze_like
from hypmetric.errors import InputError, listing, require
from hypmetric.formats import checkpoints, older_checkpoints
from hypmetric.heads.base import Head
from hypmetric.models.checkpoint import StoredTask, steps_trained, stored_model, stored_task
from hypmetric.models.idle_settings import idle_model_settings
from hypmetric.models.model import Model, restored_model, trusted_heads
from hypmetric.models.settings import EVALUATION_ONLY, ModelSettings
from hypmetric.runtime.idle import refuse_idle
from hypmetric.tasks import restoring
from hypmetric.tasks.checks import may_train_encoder
from hypmetric.tasks.request import MODEL_KEYS, TaskRequest, with_changes

CODE_ARGUMENTS = ("encoder", "head", "controls")  # These may name classes, so a checkpoint never supplies them.


def _plain_arguments(kind: type, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """Return by name those arguments of a constructor's call that a checkpoint can hold."""
    signature = inspect.signature(kind.__init__)  # type: ignore[misc]
    call = signature.bind_partial(None, *args, **kwargs)
    call.apply_defaults()
    given: dict[str, Any] = {}
    for name, value in list(call.arguments.items())[1:]:
        form = signature.parameters[name].kind
        if form is inspect.Parameter.VAR_KEYWORD:
            given |= value
        elif form is inspect.Parameter.VAR_POSITIONAL:
            given |= {"encoder": None} if value else {}  # It is the only argument that can be passed on by position.
        else:
            given[name] = value
    return checkpoints.plain_entries(given) | dict.fromkeys(given.keys() & CODE_ARGUMENTS)


class RestorableTask(LightningModule):
    """A model with its history. A checkpoint describes both completely, in tensors and plain values.

    Attributes:
        request: What the constructor was asked for.
        model: The encoder, the head and the controls, once there has been data to build them for.
        provenance: The hash of the training ``inputs``, and whatever the command line keeps with a run.
        on_features: Whether the training data was features computed elsewhere.
        validated: The accuracy and its interval at the last validation.
        seen: The images of each training, which no later test may hold.
        earlier_steps: How many steps the weights had been trained for when the Trainer's count began.
    """

    kind: ClassVar[str]
    _arguments: dict[str, Any]

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        """Keep the arguments of the outermost constructor, which a subclass needs again when it is restored."""
        task = super().__new__(cls)
        task._arguments = _plain_arguments(cls, args, kwargs)
        return task

    def __init__(self, request: TaskRequest, seed: int) -> None:
        super().__init__()
        self.request, self.seed = request, seed
        self.model: Model | None = None
        self.provenance: dict[str, Any] = {}
        self.on_features = False
        self.validated: dict[str, float] = {}
        self.seen: list[Mapping[str, Any]] = []
        self.earlier_steps = 0
        self._take_settings(request.settings)

    def _take_settings(self, settings: ModelSettings) -> None:
        settings.require_for(self.kind)
        self.request.settings = settings
        self.save_hyperparameters(settings.in_use())

    # The model and its parts

    @property
    def settings(self) -> ModelSettings:
        """The ``model`` section in force."""
        return self.request.settings

    @property
    def built(self) -> Model:
        """The model, which must exist by now."""
        if self.model is None:
            raise InputError("The task has no head until it meets its data. Fit it, or use load_from_checkpoint.")
        return self.model

    @property
    def head(self) -> Head:
        """The head that is trained."""
        return self.built.head

    @property
    def encoder(self) -> Encoder:
        """The encoder."""
        return self.request.encoder if self.model is None or self.model.encoder is None else self.model.encoder

    @property
    def lr(self) -> float:
        """The learning rate, where Lightning's ``Tuner`` looks for it."""
        return self.settings.lr

    @lr.setter
    def lr(self, rate: float) -> None:
        self._take_settings(replace(self.settings, lr=float(rate)))

    def named_modules(self, memo: Any = None, *args: Any, **kwargs: Any) -> Any:
        """Pass over a frozen encoder and the controls, so that weight averaging and its BatchNorm update skip them.

        They still move between devices and go into the state dict.
        """
        memo = set() if memo is None else memo
        if self.model is not None:
            memo.update([self.model.controls] if self.encoder.trains else [self.model.controls, self.encoder])
        return super().named_modules(memo, *args, **kwargs)

    # Checkpoints

    def _stored(self) -> StoredTask:
        model = self.built
        return StoredTask(
            kind=self.kind,
            settings=asdict(self.settings),
            encoder=asdict(self.encoder.spec),
            dim=model.dim,
            classes=model.classes,
            seed=self.seed,
            on_features=self.on_features,
            tuned=model.controls.tuned,
            tuned_on=model.controls.tuned_on,
            provenance=self.provenance,
            arguments=self._arguments,
            calibration=asdict(model.calibration),
            validated=self.validated,
            options=model.options,
            encoder_training=model.encoder_training and model.encoder_training._asdict(),
            seen=self.seen,
            earlier_steps=self.earlier_steps,
            own_optimization=list(self.request.optimization),
            budget=model.budget._asdict(),
            training_classes=model.training_classes and model.training_classes._asdict(),
            embeds_itself=model.head.embeds_itself,
        )

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        model = self.built
        checkpoint.update(task=self._stored()._asdict(), kind="checkpoint", format=checkpoints.FORMAT)
        with_encoder = nn.ModuleDict({"model": model})  # The task's own `named_modules` passes a frozen one over.
        checkpoint["state_dict"] = canonical_keys(with_encoder, weight_averaging.with_live_choices(checkpoint))
        if model.encoder_training is None:
            weight_averaging.drop_encoder_from_copies(checkpoint)
        checkpoint["learns"] = bool(model.encoder_training) or any(weight.numel() for weight in self.head.parameters())
        for key in checkpoint.keys() & {"hyper_parameters", "datamodule_hyper_parameters"}:
            checkpoint[key] = checkpoints.plain_entries(checkpoint[key])  # A subclass may have saved objects there.

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Take over a Trainer's ``ckpt_path``. The head is kept and filled, since an optimiser may hold its weights."""
        checkpoints.add_shared_weights(checkpoint, Path(self.trainer.ckpt_path or ""))
        checkpoint.update(older_checkpoints.upgraded(checkpoint))  # A plain Trainer has read the file itself.
        stored, model = stored_task(checkpoint), self.built
        spec = EncoderSpec.from_dict(stored.encoder)
        self.encoder.decode_as(spec, self.request.names_fit)
        history: dict[str, Any] = {"trained_sets": spec.trained_sets, "trained_classes": spec.trained_classes}
        self.encoder.spec = replace(self.encoder.spec, **history)
        loaded = self._restored_model(checkpoint, self.encoder, trust_code=False)
        model.classes, model.calibration, model.controls = loaded.classes, loaded.calibration, loaded.controls
        model.encoder_training, model.budget = loaded.encoder_training, loaded.budget
        model.training_classes = loaded.training_classes
        self.earlier_steps = stored.earlier_steps  # The Trainer counts on from the checkpoint's own step.
        if self.trainer.state.fn == "fit":
            restoring.require_same_optimization(stored, list(self.request.optimization))
        weight_averaging.add_encoder_to_copies(checkpoint)

    def _restored_model(self, checkpoint: dict[str, Any], encoder: Encoder, trust_code: bool) -> Model:
        """Return the checkpoint's model under this task's settings, and take over what it says of its training."""
        stored = stored_task(checkpoint)
        restoring.require_fit(stored, self.kind, self.settings, encoder.spec)
        controls = [*stored.tuned, *self.settings.control_names]
        self.request.own = trusted_heads(self.settings, controls, self.request.own, trust_code)
        self.provenance, self.on_features = stored.provenance, stored.on_features
        self.validated, self.seen = stored.validated or {}, stored.seen or []
        return restored_model(stored_model(checkpoint), self.settings, self.request.own, encoder)

    @classmethod
    def restore(
        cls,
        checkpoint: dict[str, Any],
        encoder: Any = None,
        trust_code: bool = False,
        strict: bool = True,
        **given: Any,
    ) -> Self:
        """Rebuild a task from a checkpoint's contents, as ``load_from_checkpoint`` describes."""
        stored, changes = stored_task(checkpoint), {key: given[key] for key in given.keys() & MODEL_KEYS}
        before = ModelSettings(**stored.settings)
        settings, own = with_changes(before, changes)
        if "head" in changes and settings.head_args == {}:  # A class that is named again keeps its stored options.
            settings = replace(settings, head_args=before.head_args)

        def stored_encoder(named_again: Any) -> Encoder:
            return Encoder.from_stored(stored_model(checkpoint)["encoder"], named_again, trust_code)

        # A subclass's constructor gets the arguments that it had. Ours needs none.
        had = {} if cls.__init__.__module__.startswith("hypmetric.") else dict(stored.arguments)
        had |= {key: default for key, default in (("head", "adaptive"), ("controls", None)) if key in had}
        if "encoder" in had:
            had["encoder"] = stored_encoder(encoder)
        task = cls(**had | {key: value for key, value in given.items() if key in had or key not in changes})
        task.seed, task.request.own = given.get("seed", stored.seed), task.request.own | own
        task._take_settings(settings)
        network = had.get("encoder") or stored_encoder(encoder or task.request.encoder_request.own)
        if task.request.has_built_encoder:
            unfreeze_like(network, task.request.encoder)
        task.model = task._restored_model(checkpoint, network, trust_code)
        task.earlier_steps = steps_trained(checkpoint)
        task._refuse_idle_changes(before)
        task._load_added_weights(checkpoint["state_dict"], strict)
        return task

    def _refuse_idle_changes(self, before: ModelSettings) -> None:
        changed = {f"model.{key}" for key in EVALUATION_ONLY if getattr(self.settings, key) != getattr(before, key)}
        may_train, episodic = may_train_encoder(self.request, [self]), self.kind == "episodic"
        idle = idle_model_settings(self.settings, self.head, episodic, may_train, list(self.request.optimization))
        refuse_idle({key: why for key, why in idle.items() if key in changed})

    def _load_added_weights(self, state: Mapping[str, Any], strict: bool) -> None:
        """Load the weights that a subclass has added beside the model's."""
        added = {key: value for key, value in state.items() if not key.startswith("model.")}
        missing, unexpected = self.load_state_dict(added, strict=False)
        odd = unexpected + [key for key in missing if not key.startswith("model.")]
        require(not (strict and odd), f"The checkpoint's weights do not fit {type(self).__name__}: {listing(odd)}.")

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

        Keywords such as ``threshold`` replace the stored settings, unless the weights depend on them. A head, control
        or encoder of your own has to be named again as ``head``, ``controls`` or ``encoder``, or else be trusted with
        ``trust_code=True``.
        """
        require(hparams_file is None, "The checkpoint holds all its settings. Drop hparams_file, and pass keywords.")
        checkpoint = checkpoints.load(checkpoints.in_run_folder(Path(checkpoint_path)), "checkpoint")
        task = cls.restore(checkpoint, strict=strict is not False, **keywords)
        return task.to(map_location) if isinstance(map_location, str | torch.device) else task
