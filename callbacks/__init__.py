"""Lightning callbacks, and the CSV logger that they write to."""

from hypmetric.callbacks.curvature import CurvatureHistogram
from hypmetric.callbacks.hard_pairs import HardPairRatio

__all__ = ["CurvatureHistogram", "HardPairRatio"]
