"""Classification among all classes: the prototypes come from the whole training split."""

from torch import Tensor

from hypmetric.heads.adaptive import AdaptiveHead
from hypmetric.heads.base import Head, Scores
from hypmetric.tasks.batches import Examples, TuningSet
from hypmetric.tasks.head_task import HeadTask


class ClassificationTask(HeadTask[Examples]):
    """Scores are ``[B, P]``, and each image counts as one measurement."""

    stores_classes = True
    default_controls = (*HeadTask.default_controls, "mlp")

    def fit_head(self, data: TuningSet) -> None:
        self.head.fit_classes(self.head.preparation(data.features), data.labels)

    def on_train_start(self) -> None:
        # This comes after the first validation, so the untrained candidate is the plain midpoints.
        if self.global_step == 0 and isinstance(self.head, AdaptiveHead):
            self.head.scatter_prototypes(self.seed)

    def score(self, head: Head, points: Tensor, batch: Examples) -> Scores:
        return head.classify(points)

    def predict_step(self, batch: Examples, batch_idx: int) -> dict[str, Tensor]:
        """For each image: its row, the predicted class and its probability."""
        best = self(batch).logits.softmax(-1).max(-1)
        return {"row": batch.rows, "class": best.indices, "probability": best.values}
