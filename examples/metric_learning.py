"""A head that is trained by a loss of pytorch-metric-learning, under the paper's distance. Install that library too."""

from lightning import Trainer
from pytorch_metric_learning.distances import BaseDistance
from pytorch_metric_learning.losses import NCALoss
from torch import Tensor, nn

import hypmetric


class Adaptive(BaseDistance):  # type: ignore[misc]
    """``AdaptiveDistance`` in that library's form. Any of its losses and miners that reads the matrix can take it."""

    def __init__(self, width: int) -> None:
        super().__init__(normalize_embeddings=False)
        self.measure = hypmetric.AdaptiveDistance(width, rank=2)

    def compute_mat(self, query_emb: Tensor, ref_emb: Tensor) -> Tensor:
        distances: Tensor = self.measure(query_emb, ref_emb)
        return distances


class MetricHead(hypmetric.Head):
    """A linear map, and then the adaptive distance to each class's mean."""

    def __init__(self, dim: int, width: int = 16) -> None:
        super().__init__()
        self.embed = nn.Linear(dim, width, bias=False)  # type: ignore[method-assign]
        self.distance = Adaptive(width)
        self.criterion = NCALoss(softmax_scale=5, distance=self.distance)
        self.embedding_space = hypmetric.Space(curvature=0.5, tangent=True)

    def summarize(self, support: Tensor) -> Tensor:
        return support.mean(-2)

    def compare(self, queries: Tensor, classes: Tensor) -> Tensor:
        return -5 * self.distance.compute_mat(queries, classes)

    def loss(self, scores: hypmetric.Scores, labels: Tensor, label_smoothing: float = 0.0) -> Tensor:
        """Pool the queries of all episodes in a step. Their ``labels`` would give unrelated classes one number."""
        assert scores.embeddings is not None
        assert scores.class_ids is not None
        loss: Tensor = self.criterion(scores.embeddings.flatten(0, -2), scores.class_ids.gather(-1, labels).flatten())
        return loss


if __name__ == "__main__":
    task = hypmetric.EpisodicTask(encoder="identity", size=8, head=MetricHead, lr=1e-2, dropout=0)
    data = hypmetric.EpisodicData("digits", ways=5, shots=1, queries=5, val_episodes=100, test_episodes=200)
    trainer = Trainer(max_epochs=2)
    trainer.fit(task, datamodule=data)
    (metrics,) = trainer.test(task, datamodule=data)
    print(f"{metrics['test/accuracy']:.1f}%, against {metrics['test/cosine']:.1f}% for the tuned cosine")
