"""A hyperbolic head of two dimensions, with a loss on the class tree. As a flag: --model.head tree_loss.TreeHead"""

import numpy as np
from lightning import Trainer
from sklearn.datasets import load_digits
from torch import Tensor, nn

import hypmetric
from hypmetric.geometry import pairwise_tangent_distance, tangent_midpoint


class TreeHead(hypmetric.Head):
    """Prototypes in a Poincaré ball, trained on labels that are softened by the tree (Bertinetto et al. 2020)."""

    heights: Tensor

    def __init__(self, dim: int, tree_distances: Tensor, width: int = 2, hardness: float = 2.0) -> None:
        super().__init__()  # `dim` and `tree_distances` are filled in for you.
        self.register_buffer("heights", tree_distances)
        self.network = nn.Sequential(nn.Linear(dim, 128), nn.ReLU(), nn.Linear(128, width))
        self.hardness = hardness
        self.embedding_space = hypmetric.Space(curvature=1.0, tangent=True)  # This tells the report how to draw it.

    def embed(self, points: Tensor) -> Tensor:
        """``[images, dim]`` → tangent vectors ``[images, width]``."""
        vectors: Tensor = self.network(points)
        return vectors

    def summarize(self, support: Tensor) -> Tensor:
        return tangent_midpoint(support, 1.0)

    def compare(self, queries: Tensor, classes: Tensor) -> Tensor:
        return -3 * pairwise_tangent_distance(queries, classes, 1.0)

    def loss(self, scores: hypmetric.Scores, labels: Tensor, label_smoothing: float = 0.0) -> Tensor:
        """In an episode ``labels`` count its own classes, so the tree is looked up through ``class_ids``."""
        assert scores.class_ids is not None
        true_ids = scores.class_ids.gather(-1, labels)  # [..., queries]
        heights = self.heights[true_ids[..., :, None], scores.class_ids[..., None, :]]  # [..., queries, classes]
        targets = (-self.hardness * heights).softmax(-1)
        return -(targets * scores.logits.log_softmax(-1)).sum(-1).mean()


if __name__ == "__main__":
    pixels, digits = load_digits(return_X_y=True)
    shapes = np.array(["loop", "line", "bow", "bow", "line", "bow", "loop", "line", "loop", "loop"])
    np.savez("digits.npz", features=pixels, labels=digits, parents=shapes[digits])
    task = hypmetric.ClassificationTask(head=TreeHead, lr=1e-2, weight_decay=0, dropout=0, controls=["cosine"])
    data = hypmetric.ClassificationData("digits.npz", parents_column="parents", batch_size=64)
    trainer = Trainer(max_epochs=15)
    trainer.fit(task, datamodule=data)
    (metrics,) = trainer.test(task, datamodule=data)
    print(f"{metrics['test/accuracy']:.1f}% in two dimensions, with a severity of {metrics['test/severity']:.2f}")
