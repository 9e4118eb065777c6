"""What classification and episodes share: a frozen encoder, a trained head and its controls."""

import time
from abc import ABC, abstractmethod
from dataclasses import asdict
from typing import Any, Generic, Self, TypeVar

import torch
from torch import Tensor, nn

from hypmetric.encoders.encoder import Encoder, EncoderSpec
from hypmetric.errors import InputError
from hypmetric.heads.adaptive import AdaptiveHead
from hypmetric.heads.base import Head, Scores
from hypmetric.heads.build import CONTROLS, build_head
from hypmetric.heads.mining import ambiguity, threshold_for
from hypmetric.heads.settings import ModelSettings
from hypmetric.heads.training import make_optimizer, mining, perturbed, training_loss
from hypmetric.tasks.base import Reproducible
from hypmetric.tasks.batches import Episodes, Examples, TaskData, TuningSet
from hypmetric.tasks.metrics import Columns
from hypmetric.tasks.tuning import recipes_for, tune_controls

Batch = TypeVar("Batch", Examples, Episodes)

HARD_SHARES = (0.25, 0.5, 0.75, 1.0)  # Tried when the user gives none. Of equals, the cheapest wins.


class HeadTask(Reproducible, ABC, Generic[Batch]):
    """Trains the head on images or on their cached features, with the same result.

    Args:
        encoder: The frozen encoder.
        settings: The head and its training.
        dim: The feature width.
        classes: The data set's class names.
        seed: Seed of the head's first weights and of the dropout.
    """

    learning_rate_flag = "model.lr"
    stores_classes = False
    default_controls: tuple[str, ...] = ("hyperbolic", "cosine", "euclidean", "logistic")

    def __init__(self, encoder: Encoder, settings: ModelSettings, dim: int, classes: list[str], seed: int = 0) -> None:
        super().__init__()
        self.encoder, self.settings, self.dim, self.classes, self.seed = encoder, settings, dim, classes, seed
        torch.manual_seed(seed)
        self.head = build_head(settings, dim, len(classes) if self.stores_classes else 0)
        self.controls = nn.ModuleDict()
        self.tuned: dict[str, dict[str, Any]] = {}  # Control → its chosen options and validation accuracy.
        self.provenance: dict[str, Any] = {}  # Plain values that the driver wants kept in checkpoints.
        self.outcomes = Columns()

    @abstractmethod
    def score(self, head: Head, points: Tensor, batch: Batch) -> Scores:
        """The head's scores for a batch whose inputs, encoded and prepared, are ``points [U, n]``."""

    def fit_head(self, data: TuningSet) -> None:
        """Whatever the head takes from the training features, beyond their preparation."""

    def forward(self, batch: Batch) -> Scores:
        """The trained head's scores."""
        return self.score(self.head, self.head.preparation(self.encoder(batch.inputs)), batch)

    # Before training

    def setup(self, stage: str) -> None:
        self.data: TaskData = self.trainer.datamodule  # type: ignore[attr-defined]
        self.data.use(self.encoder, self.trainer.strategy.root_device)
        if not self.tuned:
            self._tune(self.data.tuning_set())
        if isinstance(self.head, AdaptiveHead):
            if self.settings.threshold is not None:
                self.head.miner.threshold, self.head.miner.share = self.settings.threshold, None
            elif self.settings.hard_share not in (None, self.head.miner.share):
                self._calibrate(self.head, self.data.tuning_set())

    def _tune(self, data: TuningSet) -> None:
        # The head takes the preparation of the control that it resembles, so those are tuned in any case. One
        # that learns its classes ends up nearer to logistic regression than to the fixed distance.
        learns = self.stores_classes and (self.settings.learn_prototypes or self.settings.head != "adaptive")
        choosing = len(recipes_for(self.settings, self.dim)) > 1
        models: list[str] = ["hyperbolic", "logistic"] if learns and choosing else ["hyperbolic"]
        names = list(dict.fromkeys(["hyperbolic", *(self.settings.controls or self.default_controls), *models]))
        found = tune_controls(names, self.settings, data)
        self._adopt({name: {k: control[k] for k in ("options", "validation")} for name, control in found.items()})
        for name, control in self.controls.items():
            control.load_state_dict(found[name]["state"])
        model = max(models, key=lambda name: found[name]["validation"])
        self.head.preparation.load_state_dict(self.controls[model].get_submodule("preparation").state_dict())
        self.fit_head(data)

    def _adopt(self, tuned: dict[str, dict[str, Any]]) -> None:
        self.tuned = tuned
        self.controls = nn.ModuleDict({n: CONTROLS[n](**t["options"]) for n, t in tuned.items()})
        if isinstance(self.head, AdaptiveHead) and self.settings.head == "adaptive":
            chosen = tuned["hyperbolic"]["options"]
            self.head.distance.base_curvature, self.head.restore_radius = chosen["curvature"], chosen["restore_radius"]

    @torch.no_grad()
    def _calibrate(self, head: AdaptiveHead, data: TuningSet) -> None:
        head.miner.threshold = 1.0  # Nothing is hard, so only the fixed distances are computed.
        batch: Any = data.validation
        fixed = self.score(head, head.preparation(batch.inputs), batch).fixed
        assert fixed is not None
        assert self.settings.hard_share is not None
        head.miner.calibrate(ambiguity(fixed), self.settings.hard_share)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        optimizer = make_optimizer(self.head, self.settings)
        self._rates = [(group["lr"], group["weight_decay"]) for group in optimizer.param_groups]
        return optimizer

    def on_train_batch_start(self, batch: Batch, batch_idx: int) -> None:
        # Set from the step alone, so that the rates asked for now win over those that a checkpoint restores.
        done = self.global_step / self.trainer.estimated_stepping_batches
        factor = 1 - done if self.settings.lr_schedule == "linear" else 1
        for group, (lr, weight_decay) in zip(self.trainer.optimizers[0].param_groups, self._rates, strict=True):
            group.update(lr=factor * lr, weight_decay=weight_decay)

    # Steps. Each returns the hard mask and the curvatures, for the callbacks.

    def training_step(self, batch: Batch, batch_idx: int) -> dict[str, Tensor]:
        points = perturbed(self.head.preparation(self.encoder(batch.inputs)), self.settings)
        with mining(self.head, self.settings.mine_in_training):
            scores = self.score(self.head, points, batch)
        return {"loss": self.finite(training_loss(self.head, scores, batch.labels, self.settings)), **_seen(scores)}

    @property
    def _choosing_share(self) -> bool:
        unset = self.settings.threshold is None and self.settings.hard_share is None
        return unset and isinstance(self.head, AdaptiveHead) and self.trainer.state.fn == "fit"

    def validation_step(self, batch: Batch, batch_idx: int) -> dict[str, Tensor]:
        with mining(self.head, not self._choosing_share):
            scores = self(batch)
        columns = {"hit": self._predicted(scores) == batch.labels}
        if self._choosing_share:
            columns |= {"fixed_hit": scores.fixed.argmin(-1) == batch.labels, "ambiguity": ambiguity(scores.fixed)}
        self.outcomes.update(self.data.size("val"), batch.ids, columns)
        return _seen(scores)

    def on_validation_epoch_end(self) -> None:
        table = self.outcomes.collect()
        hits = table["hit"]
        if self._choosing_share:
            assert isinstance(self.head, AdaptiveHead)
            ratios = table["ambiguity"]
            thresholds = {share: threshold_for(ratios, share) or -1 for share in HARD_SHARES}
            mixed = {share: hits.where(ratios > value, table["fixed_hit"]) for share, value in thresholds.items()}
            share = max(mixed, key=lambda share: float(mixed[share].sum()))
            self.head.miner.calibrate(ratios, share)
            hits = mixed[share]
        self.validation_hits = hits.mean(-1)
        self.log("val/accuracy", 100 * float(hits.double().mean()), prog_bar=True, logger=False)

    def on_test_epoch_start(self) -> None:
        self.head_seconds = 0.0

    def test_step(self, batch: Batch, batch_idx: int) -> dict[str, Tensor]:
        features = self.encoder(batch.inputs)
        started = time.perf_counter()
        scores = self.score(self.head, self.head.preparation(features), batch)
        columns = {"label": batch.labels, self.settings.head: self._predicted(scores)}
        self.head_seconds += time.perf_counter() - started
        for name, control in self.controls.items():
            assert isinstance(control, Head)
            columns[name] = self.score(control, control.preparation(features), batch).logits.argmax(-1)
        if scores.fixed is not None and scores.hard is not None:
            columns |= {"fixed": scores.fixed.argmin(-1), "hard": scores.hard}
        self.outcomes.update(self.data.size("test"), batch.ids, columns)
        return _seen(scores)

    def on_test_epoch_end(self) -> None:
        # Column → [units, queries]: the label, each head's prediction, and what mining saw.
        self.test_table = {name: column.long() for name, column in self.outcomes.collect().items()}

    def _predicted(self, scores: Scores) -> Tensor:
        best = scores.logits.max(-1)
        if not torch.isfinite(best.values).all():
            raise InputError(f"The head's scores became NaN or infinite by step {self.global_step}. Lower model.lr.")
        return best.indices

    # Checkpoints

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["task"] = {
            "settings": asdict(self.settings),
            "encoder": asdict(self.encoder.spec),
            **{name: getattr(self, name) for name in ("dim", "classes", "seed", "tuned", "provenance")},
        }

    @classmethod
    def restore(cls, checkpoint: dict[str, Any], settings: ModelSettings | None = None) -> Self:
        """Rebuild a task from its checkpoint alone. ``settings`` take the place of the stored ones."""
        stored = checkpoint["task"]
        encoder = Encoder(EncoderSpec.from_dict(stored["encoder"]))
        task = cls(
            encoder, settings or ModelSettings(**stored["settings"]), stored["dim"], stored["classes"], stored["seed"]
        )
        task.provenance = stored["provenance"]
        task._adopt(stored["tuned"])
        task.load_state_dict(checkpoint["state_dict"])
        return task


def _seen(scores: Scores) -> dict[str, Tensor]:
    return {name: value for name in ("hard", "curvature") if (value := getattr(scores, name)) is not None}
