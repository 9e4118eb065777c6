"""The shared map: one small network that moves every feature vector before it enters the ball.

Among many classes, a distance to prototypes draws boundaries that are nearly flat. The map lets them bend.
"""

from torch import Tensor, nn

from hypmetric.errors import require
from hypmetric.geometry.numerics import with_norms_of
from hypmetric.geometry.products import coarse_products, inner_products
from hypmetric.heads.base import is_learning
from hypmetric.heads.dropout import dropped
from hypmetric.runtime import limits

DROPOUT = 0.3  # The share of the hidden units that training drops.


class SharedMap(nn.Module):
    """``x + W₂ relu(W₁x + b)``, brought back to the norm of ``x``. ``W₂`` starts at 0, so the map starts as none."""

    def __init__(self, dim: int, width: int) -> None:
        super().__init__()
        require(width >= 1, f"shared_map is the width of a hidden layer, so it must be at least 1, not {width}.")
        limits.require_at_most("shared_map × the feature width, a layer's weights,", width * dim, limits.HEAD_WEIGHTS)
        self.root_width = dim**0.5
        self.hidden, self.output = nn.Linear(dim, width), nn.Linear(width, dim, bias=False)
        nn.init.zeros_(self.output.weight)

    def forward(self, points: Tensor) -> Tensor:
        """Move prepared features ``[..., n]``, keeping their shape and their norms."""
        # The layers work on entries of about size 1, while prepared features have about norm 1.
        layer = coarse_products if is_learning(self) else inner_products
        units = layer(points * self.root_width, self.hidden.weight, self.hidden.bias).relu()
        if self.training:
            units = dropped(units, DROPOUT)
        return with_norms_of(points, points + layer(units, self.output.weight).to(points.dtype) / self.root_width)
