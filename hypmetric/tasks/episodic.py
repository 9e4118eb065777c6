"""Few-shot learning: the prototypes come from each episode's support set."""

from torch import Tensor

from hypmetric.encoders.encoder import Encoder
from hypmetric.errors import require
from hypmetric.heads.base import Head, Scores
from hypmetric.heads.settings import ModelSettings
from hypmetric.tasks.batches import Episodes
from hypmetric.tasks.head_task import HeadTask


class EpisodicTask(HeadTask[Episodes]):
    """Scores are ``[E, Q, P]``, and each episode counts as one measurement."""

    def __init__(self, encoder: Encoder, settings: ModelSettings, dim: int, classes: list[str], seed: int = 0) -> None:
        require(
            settings.head in ("adaptive", "protonet"),
            f"The {settings.head} head learns its classes, so it cannot score episodes. Use --task classification.",
        )
        require(settings.shortlist is None, "model.shortlist is for classification. Make it null for episodes.")
        super().__init__(encoder, settings, dim, classes, seed)

    def score(self, head: Head, points: Tensor, batch: Episodes) -> Scores:
        return head.episodes(points, batch.support, batch.queries)

    def predict_step(self, batch: Episodes, batch_idx: int) -> dict[str, Tensor]:
        """For each query: its episode, its row, a support row of the predicted class, and the probability."""
        best = self(batch).logits.softmax(-1).max(-1)
        return {
            "episode": batch.ids[:, None].expand_as(batch.queries).flatten(),
            "row": batch.rows[batch.queries].flatten(),
            "like": batch.rows[batch.support[..., 0].gather(1, best.indices)].flatten(),
            "probability": best.values.flatten(),
        }
