"""Hyp-ProtoNet, on frozen features.

Khrulkov et al. (2020), "Hyperbolic Image Embeddings", https://arxiv.org/abs/1904.02239

It is ProtoNet in the Poincaré ball. With the encoder frozen, one learned linear map stands in for its last layer.
"""

from typing import Any

from hypmetric.heads.adaptive import AdaptiveHead


class HypProtoNet(AdaptiveHead):
    """Our head with no generator: the shared linear map, then plain midpoints and the fixed distance."""

    learns_classes = True

    def __init__(self, dim: int, **options: Any) -> None:
        super().__init__(dim, projection=False, shared_projection=True, curvature="fixed", restore_radius=0, **options)

    def take_choices(self, curvature: float, restore_radius: float) -> None:
        """Keep the midpoints plain, as published, whatever validation would prefer."""
