"""Lightning callbacks, and the CSV logger that they write to."""

from hypmetric.callbacks.curvature_histogram import CurvatureHistogram
from hypmetric.callbacks.hard_pair_ratio import HardPairRatio

__all__ = ["CurvatureHistogram", "HardPairRatio"]
