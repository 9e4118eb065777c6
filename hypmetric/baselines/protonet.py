"""Hyp-ProtoNet (Khrulkov et al. 2020) on frozen features."""

from hypmetric.heads.adaptive import AdaptiveHead


class ProtoNet(AdaptiveHead):
    """One learned linear map, then plain midpoints and the fixed distance: our head with no generator."""

    @property
    def learns_classes(self) -> bool:
        return True

    def take_choices(self, curvature: float, restore_radius: float) -> None:
        """Its midpoints stay plain, whatever validation would prefer."""
