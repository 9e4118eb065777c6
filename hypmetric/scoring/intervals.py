"""The 95% interval of one accuracy. ``noise.py`` has those of differences."""

import math

from torch import Tensor

from hypmetric.scoring.noise import Z


def interval(hits: Tensor) -> tuple[float, float]:
    """Return the mean of shares ``[units]`` and the half-width of its 95% normal interval."""
    values = 100 * hits.double()
    spread = float(values.std()) if len(values) > 1 else 100.0  # One unit says nothing about the spread.
    return float(values.mean()), Z * spread / math.sqrt(len(values))


def wilson_interval(share: float, count: float) -> tuple[float, float]:
    """Return the 95% interval of a share of ``count`` trials. It also holds for few trials, and near 0 and 1."""
    z = Z**2 / count
    middle, half = (share + z / 2) / (1 + z), math.sqrt(z * share * (1 - share) + z**2 / 4) / (1 + z)
    return max(middle - half, 0.0), min(middle + half, 1.0)  # At the ends, rounding can step outside.
