"""Classification among all classes: the prototypes come from the whole training split."""

from typing import Any

import torch
from torch import Tensor

from hypmetric.heads.base import Head
from hypmetric.heads.batches import Batch, Examples, with_all_classes
from hypmetric.heads.dropout import feature_dropout
from hypmetric.heads.preparation import in_parts
from hypmetric.heads.scores import Scores
from hypmetric.splits.folds import Fold
from hypmetric.tasks.building import evaluating
from hypmetric.tasks.head_task import HeadTask

SHOTS = 8  # Examples of each class that a learned summary is trained on in one step.


class TrainingPoints:
    """All the prepared training features ``[N, n]``, on the CPU, with their labels ``[N]``."""

    def __init__(self, head: Head, fold: Fold) -> None:
        device = head.classes.device
        self.points = in_parts(lambda features: head.preparation(features.to(device)).cpu(), fold.features)
        self.labels, self._counts = fold.labels, fold.labels.bincount()[:, None]
        self._by_class, self._starts = fold.labels.argsort(stable=True), self._counts.cumsum(0) - self._counts

    def support(self) -> Tensor:
        """Draw a few examples of every class, ``[P, SHOTS, n]``."""
        places = (torch.rand(len(self._counts), SHOTS, dtype=torch.float64) * self._counts).long()
        return self.points[self._by_class[self._starts + places]]


class ClassificationTask(HeadTask):
    """A LightningModule that trains and tests a head on all the classes of a ``ClassificationData``.

    The classes are summarised once, unless the head's ``embed`` or ``summarize`` has weights. Then each training step
    summarises a few examples of every class, and each validation or checkpoint summarises all of them. While the
    encoder is trained, the classes are summarised again after every epoch.

    Each image counts as one measurement in the intervals. The arguments are those of ``HeadTask``.
    """

    kind = "classification"
    _moving: TrainingPoints | None = None  # They are kept while training moves the summaries.
    _summarises_each_step = False  # Whether gradients pass through the summaries.
    _summarised = ""  # The fingerprint of the encoder under which the classes were last summarised, if it is trained.

    def on_fit_start(self) -> None:
        head, moves, self._summarises_each_step = self.head, False, False
        if len(head.classes) and not head.keeps_summaries:
            with evaluating(head), torch.enable_grad():
                probe = head.to_own_space(torch.ones(1, 2, self.built.dim, device=self.device))
                self._summarises_each_step = head.summarize(probe).requires_grad
            moves = probe.requires_grad or self._summarises_each_step
        self._moving = TrainingPoints(head, self.features.validation_fold()) if moves else None
        self._summarised = ""

    def training_scores(self, batch: Batch, points: Tensor) -> Scores:
        if self._moving is None or not self._summarises_each_step:
            return super().training_scores(batch, points)
        examples = feature_dropout(self._moving.support().to(self.device), self.settings.dropout)
        support, queries = self.head.to_own_space(examples), self.head.to_own_space(points)
        scores = self.head.against_support(queries, support, self.settings.mine_in_training)
        return with_all_classes(scores._replace(embeddings=queries))

    def _refresh_classes(self) -> None:
        """Summarise the classes again, if the encoder or the weights behind the summaries have moved since."""
        stale, state = self._moving, self.trainer.state
        training = state.fn == "fit" and state.status == "running"
        if training and self.built.encoder_training is not None and len(self.head.classes):
            self.follow_encoder()
            if self.features.fingerprint != self._summarised:
                stale = TrainingPoints(self.head, self.features.validation_fold())
                self._moving, self._summarised = self._moving and stale, self.features.fingerprint
        if stale is not None:
            device = self.head.classes.device
            with evaluating(self.head):
                self.head.fit_classes(stale.points.to(device), stale.labels.to(device))

    def on_train_epoch_start(self) -> None:
        if self.built.encoder_training is not None:
            self._refresh_classes()
        super().on_train_epoch_start()

    def on_validation_epoch_start(self) -> None:
        self._refresh_classes()
        super().on_validation_epoch_start()

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if "current_model_state" not in checkpoint:  # Averaged weights keep the summaries that validation gave them.
            self._refresh_classes()
            checkpoint["state_dict"]["model.head.classes"] = self.head.classes
        super().on_save_checkpoint(checkpoint)

    def on_train_end(self) -> None:
        self._refresh_classes()
        super().on_train_end()

    def on_fit_end(self) -> None:
        self._moving = None

    def predict_step(self, batch: Examples, batch_idx: int) -> dict[str, Tensor]:
        """Return for each image its row, the predicted class and its probability."""
        classes, probabilities = self.best_classes(batch)
        return {"row": batch.rows, "class": classes, "probability": probabilities}
