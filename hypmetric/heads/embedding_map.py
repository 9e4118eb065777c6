"""``model.embedding_dim``: one trained linear map before a head, so that all heads can be compared at one width."""

import math

import torch
from torch import Tensor, nn

from hypmetric.geometry.numerics import norm
from hypmetric.geometry.products import inner_products

SPREAD = 0.1  # The weight of single examples beside the class means. They only fill directions that the means lack.
LEAST_EXAMPLES = 256
LOGIT_SCALE = 10.0  # Where a learned logit scale starts. It suits points of about norm 1.


class EmbeddingMap(nn.Module):
    """Maps prepared features ``[..., n]`` to ``[..., width]``.

    Args:
        dim: The feature width ``n``.
        width: The width that the head sees.
        scales_logits: Whether to learn a factor on the head's logits in the loss. A head with no weights has no
            temperature, and a cosine, for one, would never be sure enough to train the map well.
    """

    gain: Tensor

    def __init__(self, dim: int, width: int, scales_logits: bool) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.eye(width, dim))
        self.register_buffer("gain", torch.ones(()))  # It is kept apart so that a learning rate suits every width.
        self.log_scale = nn.Parameter(torch.tensor(math.log(LOGIT_SCALE))) if scales_logits else None

    @torch.no_grad()
    def start_from(self, points: Tensor, labels: Tensor) -> None:
        """Start as the projection on the directions in which the classes differ most, and keep the mean norm.

        ``points [N, n]`` are prepared training features, and ``labels [N]`` their classes.
        """
        _, index, counts = labels.unique(return_inverse=True, return_counts=True)
        means = points.new_zeros(len(counts), points.shape[1]).index_add_(0, index, points) / counts[:, None]
        width, centre = len(self.weight), means.mean(0)
        examples = points[:: max(len(points) // max(4 * width, LEAST_EXAMPLES), 1)]
        rows = torch.cat([(means - centre) / len(means) ** 0.5, SPREAD * (examples - centre) / len(examples) ** 0.5])
        directions = torch.linalg.svd(rows.cpu().double(), full_matrices=len(rows) < width).Vh[:width]
        self.weight.copy_(directions.to(self.weight.dtype))
        self.gain.copy_(norm(examples).mean() / norm(examples @ self.weight.mT).mean())

    def forward(self, points: Tensor) -> Tensor:
        return self.gain * inner_products(points, self.weight).to(points.dtype)
