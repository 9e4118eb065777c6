"""A head of your own, scored beside the tuned controls. On the command line: --model.head own_head.Relation"""

from lightning import Trainer
from torch import Tensor, nn

import hypmetric


class Relation(hypmetric.Head):
    """A small network judges each pair of a query and a class mean, and corrects their inner product."""

    def __init__(self, dim: int, width: int = 32) -> None:  # `dim`, the feature width, is filled in for you.
        super().__init__()
        self.judge = nn.Sequential(nn.Linear(dim, width), nn.ReLU(), nn.Linear(width, 1))

    def summarize(self, support: Tensor) -> Tensor:
        """``[..., classes, shots, dim]`` → ``[..., classes, dim]``."""
        return support.mean(-2)

    def compare(self, queries: Tensor, classes: Tensor) -> Tensor:
        """``[..., queries, dim]`` against those summaries → logits ``[..., queries, classes]``."""
        pairs = queries[..., :, None, :] * classes[..., None, :, :]
        logits: Tensor = pairs.sum(-1) + self.judge(pairs)[..., 0]
        return 10 * logits


if __name__ == "__main__":
    task = hypmetric.EpisodicTask(encoder="identity", size=8, head=Relation, lr=1e-2)
    data = hypmetric.EpisodicData("digits", ways=5, shots=1, queries=5, val_episodes=100, test_episodes=200)
    trainer = Trainer(max_epochs=2)
    trainer.fit(task, datamodule=data)
    (metrics,) = trainer.test(task, datamodule=data)
    print(f"{metrics['test/accuracy']:.1f}%, against {metrics['test/cosine']:.1f}% for the tuned cosine")
