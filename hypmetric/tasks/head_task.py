"""The one base of ``EpisodicTask`` and ``ClassificationTask``: Lightning's loops around a ``Model``."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from lightning import Callback
from torch import Tensor

from hypmetric.callbacks import CurvatureHistogram, HardPairRatio
from hypmetric.callbacks.metrics import log_figures
from hypmetric.callbacks.tensorboard import HyperparameterMetric
from hypmetric.callbacks.weight_averaging import BuildModelFirst, ValidateAverage
from hypmetric.datamodules.leakage import leakage_warning, trained_on
from hypmetric.datamodules.modules import Data
from hypmetric.datamodules.seen import remembered
from hypmetric.datamodules.settings import ANY_SHOT
from hypmetric.encoders.build import seen_in_pretraining
from hypmetric.encoders.encoder import Encoder
from hypmetric.errors import InputError, require
from hypmetric.formats.older_checkpoints import upgraded_weights
from hypmetric.heads.batches import Batch, without_padding
from hypmetric.heads.dropout import feature_dropout
from hypmetric.heads.scores import Scores
from hypmetric.models.settings import TASK_DEFAULTS, ModelSettings
from hypmetric.runtime import distributed
from hypmetric.runtime.console import log
from hypmetric.runtime.randomness import chosen_seed
from hypmetric.scoring.outcomes import Scoreboard, inner_gradients_allowed
from hypmetric.scoring.summary import summarize
from hypmetric.selection.training import Budget
from hypmetric.tasks import building, encoder_training, trainer_settings
from hypmetric.tasks.checks import require_usable
from hypmetric.tasks.features import FeatureProvider
from hypmetric.tasks.optimization import MakeOptimizer, MakeScheduler, optimization
from hypmetric.tasks.outputs import Outputs, step_outputs
from hypmetric.tasks.request import TaskRequest
from hypmetric.tasks.restorable import RestorableTask
from hypmetric.tasks.steps import LossWatch, reseed
from hypmetric.tasks.validation import Validation


class HeadTask(RestorableTask):
    """Trains a head on an encoder's features, and tests it beside tuned controls.

    The encoder is frozen, unless ``train_encoder`` is set or a subclass unfreezes some of its weights.

    The head's shape depends on the data, so the ``model`` is built in one step when a Trainer starts. A task that is
    loaded from a checkpoint has its model at once. A setting that is left at ``None`` has the task's default, and one
    that would have no effect is refused when a Trainer starts.

    Args:
        encoder: A network's name, or your own ``nn.Module`` on normalised float images. By default it is an ImageNet
            ResNet-18, or none if the data is features.
        size: The encoder's input size. By default its own.
        head: A name from ``hypmetric list --heads``, or your own ``Head``: its class, its import path or an instance.
        head_args: The options of the head's constructor.
        controls: The heads to tune and score beside it.
        embedding_dim: The width of one trained linear map before the head.
        lr: AdamW's learning rate.
        train_encoder: Whether to train the encoder too, through the head.
        seed: Seed of the head's first weights and of the dropout. By default ``seed_everything``'s, or else 0.
        optimizer: A function from the head's parameters to an optimiser, in the place of AdamW and ``lr_schedule``.
        lr_scheduler: A function from the optimiser to a scheduler. See ``scheduler_interval`` for when it steps.
        validate_prefix: What the metrics of ``Trainer.validate`` are logged under.
        defaults: A whole ``model`` section, in the place of the task's own defaults.
        **keywords: Any other key of a config's ``model`` and ``encoder`` sections, such as ``rank`` and ``threshold``.
    """

    def __init__(
        self,
        encoder: Any = None,
        *,
        size: int | None = None,
        head: Any = None,
        head_args: dict[str, Any] | None = None,
        controls: Sequence[Any] | None = None,
        embedding_dim: int | None = None,
        lr: float | None = None,
        train_encoder: bool | None = None,
        seed: int | None = None,
        optimizer: MakeOptimizer | None = None,
        lr_scheduler: MakeScheduler | None = None,
        validate_prefix: str = "val",
        defaults: ModelSettings | None = None,
        **keywords: Any,
    ) -> None:
        named = {"size": size, "head": head, "head_args": head_args, "controls": controls, "lr": lr}
        named |= {"embedding_dim": embedding_dim, "train_encoder": train_encoder}
        keywords |= {key: value for key, value in named.items() if value is not None}
        defaults = defaults or ModelSettings(**TASK_DEFAULTS[self.kind])
        request = TaskRequest(encoder, defaults, keywords, {"optimizer": optimizer, "lr_scheduler": lr_scheduler})
        super().__init__(request, chosen_seed(seed))
        self.validate_prefix = validate_prefix
        self._features: FeatureProvider | None = None
        self._unfrozen_at_start = math.inf  # How many weights were unfrozen when the optimiser was made.
        self._leak_told: str | None = None  # So that a fit and its test warn of it once.
        self._unfroze = False  # Whether `train_encoder` has unfrozen the encoder for the present fit.

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_features": None}  # A copy of the task is no copy of its data.

    # Data and features

    @property
    def data(self) -> Data:
        """The Trainer's data module."""
        data = self.trainer.datamodule  # type: ignore[attr-defined]
        if not isinstance(data, Data) or data.episodic != (self.kind == "episodic"):
            wanted = f"hypmetric.{self.kind.title()}Data"
            raise InputError(f"{type(self).__name__} needs datamodule={wanted}(...), which also takes your Datasets.")
        return data

    @property
    def features(self) -> FeatureProvider:
        """The provider of the present data's features."""
        assert self._features is not None
        return self._features

    def provide_features(self, data: Data, device: torch.device, encoder: Encoder | None = None) -> FeatureProvider:
        """Have the provider follow this data and the encoder's present weights, which fills the cache if need be."""
        encoder = self.encoder if encoder is None else encoder
        if self._features is None or self._features.data is not data or self._features.device != device:
            self._features = FeatureProvider(data, encoder, device)
        else:
            self._features.follow(encoder)
        return self._features

    def follow_encoder(self) -> None:
        """Provide the features of the encoder's present weights, if those have been trained."""
        if self.built.encoder_training is not None:
            distributed.take_from_first(self.encoder.buffers())  # Each process has seen other images in its last step.
            self.features.follow(self.encoder)

    def leakage(self) -> str | None:
        """Return a warning if the encoder was trained on classes of the test."""
        data = self.features.data
        return leakage_warning(self.encoder.spec, data.settings.dataset, data.splits, data.episodic)

    # Setting up

    def configure_callbacks(self) -> list[Callback]:
        present: list[Callback] = self.trainer.callbacks  # type: ignore[attr-defined]
        if not any(isinstance(callback, BuildModelFirst) for callback in present):
            present.insert(0, BuildModelFirst())
        ours = ValidateAverage, HyperparameterMetric, HardPairRatio, CurvatureHistogram
        return [kind() for kind in ours if not any(isinstance(callback, kind) for callback in present)]

    def setup(self, stage: str) -> None:
        self.prepare_model()

    def prepare_model(self) -> None:
        """Build the model if there is none, and get it ready for the Trainer's data. Doing so twice changes nothing."""
        data, fitting, is_new = self.data, self.trainer.state.fn == "fit", self.model is None
        callbacks: list[Callback] = self.trainer.callbacks  # type: ignore[attr-defined]
        data.settings.require_for_a_run()
        if fitting:
            trainer_settings.require_right_way_up(callbacks)
        if is_new:
            require_usable(self.request, data, [self, *callbacks])
            self.seen = (
                self.seen or seen_in_pretraining(self.request.encoder_request.settings) or data.corpus.found.seen
            )
        if fitting and self.settings.train_encoder:
            self._unfroze |= encoder_training.unfreeze(self.encoder, data.holds_features())
        self._keep_seen_images_apart(data, learns=fitting or is_new)
        if is_new:
            self._build_model(data)
        building.require_its_ways(self.head, data.settings.ways)
        features = self.provide_features(data, self.trainer.strategy.root_device)
        building.name_numbered_classes(self.built, features, self.provenance.get("inputs"))
        data.serve(features, self.head.fixed_ways if fitting else None)
        if fitting:
            self._plan_training(data)
        building.adapt_to(self.built, features, self.request.own, moving=fitting and self.encoder.trains)
        if data.settings.protocol == ANY_SHOT:
            building.require_uneven(self.built.heads(), self.built.dim)
        self._warn_of_leakage()

    def _keep_seen_images_apart(self, data: Data, learns: bool) -> None:
        """Keep what the model has learned from out of the test, and remember what it is about to learn from."""
        data.leave_out(self.seen, learns)
        if learns:
            self.seen = remembered(self.seen, data.splits, data.settings.dataset)

    def _plan_training(self, data: Data) -> None:
        building.require_trainable_on(self.built, data)
        trainer_settings.count_interval_across_epochs(self.trainer, data.one_epoch())
        building.change_budget(self.built, self._budget())

    def _warn_of_leakage(self) -> None:
        leak = self.leakage()
        if leak not in (None, self._leak_told):
            log.warning("%s", leak)
        self._leak_told = leak

    def _budget(self) -> Budget:
        return trainer_settings.budget_of(self.trainer, self.data.one_epoch(), self.seed, self.earlier_steps)

    def _build_model(self, data: Data) -> None:
        encoder = self.request.encoder_for(data.corpus).fitted_to(data.levels)
        features = self.provide_features(data, self.trainer.strategy.root_device, encoder)
        self.model = building.model_from_data(features, self.settings, self._budget(), self.request.own)
        self.provenance, self.on_features = {"inputs": features.inputs_hash}, data.holds_features()

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False) -> Any:
        """Load a state dict of this task, or that of a checkpoint of any format."""
        outcome = super().load_state_dict(upgraded_weights(state_dict), strict, assign)
        if self._trainer is not None and self.trainer.state.status == "running":
            self.prepare_model()  # A Trainer loads `ckpt_path` after `setup`, and it may be from other data.
        return outcome

    def configure_optimizers(self) -> Any:
        self._note_unfrozen_encoder()
        self._unfrozen_at_start = len(self._unfrozen_weights())
        steps = trainer_settings.planned_steps(self.trainer, self.data.one_epoch())
        return optimization(self.built, self.settings, self.trainer, steps, **self.request.optimization)

    def teardown(self, stage: str) -> None:
        if self._unfroze:
            self.encoder.requires_grad_(False).zero_grad()
            self._unfroze = False

    def _note_unfrozen_encoder(self) -> None:
        """Begin the encoder's training if it is unfrozen. A subclass or a callback may unfreeze it at any time."""
        if self.encoder.trains and self.built.encoder_training is None:
            building.begin_encoder_training(self.built, self.features)

    def _unfrozen_weights(self) -> list[Tensor]:
        return [weight for weight in self.parameters() if weight.requires_grad]

    # Scoring

    def _encoded(self, batch: Batch) -> Batch:
        encode = self.encoder if self._features is None else self._features.encoded
        return batch._replace(inputs=encode(batch.inputs))

    def forward(self, batch: Batch, mine: bool = True) -> Scores:
        """Return the trained head's scores for a batch of images or features."""
        if self._features is None:  # There is no data to go back to for the images.
            return self._encoded(batch).scored_by(self.head, mine=mine)
        return self._features.scores(self.head, self._encoded(batch), mine)

    def best_classes(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return each query's likeliest class and its probability, for ``predict_step``."""
        with inner_gradients_allowed(self._encoded(batch)) as batch:
            best = self(batch).logits.softmax(-1).max(-1)
        return best.indices, best.values

    # Training

    def on_train_start(self) -> None:
        self._losses = LossWatch("model.lr and model.encoder_lr" if self.encoder.trains else "model.lr", every=1)
        self._last_validation = trainer_settings.LastValidation(self.trainer)
        if self.global_step == 0:
            self.head.begin_training(self.seed)

    def on_train_epoch_start(self) -> None:
        if self.encoder.trains:
            self.encoder.spec = trained_on(self.encoder.spec, self.data.settings.dataset, self.data.splits)
        reseed(self, self.seed)

    def training_scores(self, batch: Batch, points: Tensor) -> Scores:
        """Return the scores to learn from, for a batch whose inputs, encoded and prepared, are ``points [U, n]``."""
        return batch.scored_by(self.head, points, self.settings.mine_in_training)

    def training_step(self, batch: Batch, batch_idx: int) -> Outputs | None:
        def from_features(features: Tensor) -> Scores:
            return self.training_scores(batch, feature_dropout(self.head.preparation(features), self.settings.dropout))

        trains_encoder = self.encoder.trains
        if trains_encoder:
            self._note_unfrozen_encoder()
            self.built.controls.tuned_on = None
            scores = encoder_training.scores_from_images(self.built, self.settings, batch, from_features)
        else:
            scores = from_features(self._encoded(batch).inputs)
        losses = [self.settings.objective(self.head, *part) for part in without_padding(batch, scores)]
        loss = self._losses.watched(self, torch.stack(losses).mean())
        if trains_encoder and not loss.requires_grad:
            encoder_training.require_learning(self.encoder, self.trainer, self.settings.head)
        if trains_encoder and self.trainer.world_size > 1:
            loss = encoder_training.for_several_devices(loss, self._unfrozen_weights(), self._unfrozen_at_start)
        if not loss.requires_grad:  # A head may have nothing to learn.
            return None
        return {"loss": loss, **step_outputs(self.head, scores, batch.labels, self.settings.mine_in_training)}

    def on_after_backward(self) -> None:
        if self.encoder.trains:
            encoder_training.require_learning(self.encoder, self.trainer, self.settings.head)

    def on_train_batch_end(self, outputs: Any, batch: Batch, batch_idx: int) -> None:
        self._last_validation.after_batch(batch_idx)

    def on_train_end(self) -> None:
        self._last_validation.after_training()

    # Validation

    def on_validation_epoch_start(self) -> None:
        self.follow_encoder()
        self._validation = Validation(self.built, self.features, tunes=self.trainer.state.fn == "fit")

    def validation_step(self, batch: Batch, batch_idx: int) -> Outputs:
        outputs, trainer = self._validation.add(self._encoded(batch)), self.trainer
        batches: Any = trainer.num_sanity_val_batches if trainer.sanity_checking else trainer.num_val_batches
        if batch_idx + 1 == batches[0]:  # By the end of the epoch, averaged weights have been swapped out again.
            self.validated = self._validation.finish()
            outputs |= self._validation.waiting_outputs()
        return outputs

    def on_validation_epoch_end(self) -> None:
        if self._validation.tunes:
            log_figures(self, "val", self.validated | {"loss": self.built.calibration.loss})
        else:
            log_figures(self, self.validate_prefix, self.validated)

    # Test

    def on_test_epoch_start(self) -> None:
        remedy = "Finish its run, or give data that has a validation split."
        require(not self.built.awaits_controls, f"No controls have been tuned on this trained encoder. {remedy}")
        self.scoreboard = Scoreboard(self.built.heads(), self.features.scores)

    def test_step(self, batch: Batch, batch_idx: int) -> Outputs:
        return step_outputs(self.head, self.scoreboard.add(self._encoded(batch)), batch.labels)

    def on_test_epoch_end(self) -> None:
        self.tested = self.scoreboard.predictions()
        self.summary = summarize(self.tested, self.data.by_class(self.tested)[1], self.data.splits.hierarchy())
        heads, gain = self.summary["heads"], self.summary["gain"]
        figures = {name: value for name, value in heads[self.settings.head].items() if value is not None}
        figures |= {"gain": gain["points"], "gain_ci95": gain["ci95"], "leakage": float(bool(self.leakage()))}
        log_figures(self, "test", figures | {name: head["accuracy"] for name, head in heads.items()})
