"""Few-shot learning: the prototypes come from each episode's support set."""

from torch import Tensor

from hypmetric.heads.batches import NONE, Episodes
from hypmetric.tasks.head_task import HeadTask


class EpisodicTask(HeadTask):
    """A LightningModule that trains and tests a head on few-shot episodes from ``EpisodicData``.

    ```python
    task, data = EpisodicTask(encoder="resnet18.a1_in1k"), EpisodicData("cifar_fs", ways=5, shots=1)
    trainer = lightning.Trainer(max_epochs=10)
    trainer.fit(task, datamodule=data)
    trainer.test(task, datamodule=data)
    ```

    Each episode counts as one measurement in the intervals. The arguments are those of ``HeadTask``.
    """

    kind = "episodic"

    def predict_step(self, batch: Episodes, batch_idx: int) -> dict[str, Tensor]:
        """Return for each query its episode, its row, a support row of the predicted class, and the probability."""
        ways, probabilities = self.best_classes(batch)
        columns = {
            "episode": batch.ids[:, None].expand_as(batch.queries),
            "row": batch.rows[batch.queries],
            "like": batch.rows[batch.support[..., 0].gather(1, ways)],
            "probability": probabilities,
        }
        return {name: column[batch.queries != NONE] for name, column in columns.items()}
