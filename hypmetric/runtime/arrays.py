"""Converting users' arrays of features, checking their range, and removing a large offset.

Features such as times and map coordinates lie far from 0, and in float32 that offset would drown their differences.
"""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from hypmetric.errors import require

Origin = tuple[float, ...]

LARGE = 20  # An offset of this many spreads is removed. An encoder's features stay well below it.
LOSSY = 1000  # Beyond this many spreads, float32 keeps under four digits of the differences.
SAMPLE = 5000  # About this many rows are enough to measure an offset.
LARGEST_VALUE = 1e12  # Sums of squares leave float32's range if features are above this, or all below its inverse.


def offset_in_spreads(features: NDArray[Any]) -> float:
    """Return how far the mean of features ``[N, n]`` lies from 0, in units of the rows' RMS distance from it."""
    sample = features[:: max(len(features) // SAMPLE, 1)].astype(np.float64)
    spread = float(np.linalg.norm(sample.std(0)))
    return float(np.linalg.norm(sample.mean(0))) / spread if spread else 0.0


def origin_for(features: NDArray[Any]) -> Origin | None:
    """Return the mean of examples ``[N, n]`` if it is far enough from 0 to be subtracted, and otherwise ``None``.

    The mean is rounded to float32, unless the offset is so large that it needs float64.
    """
    offset = offset_in_spreads(features)
    if offset < LARGE:
        return None
    mean = features.mean(0, np.float64)
    return tuple((mean if offset > LOSSY else mean.astype(np.float32)).tolist())


def shifted(features: NDArray[Any], origin: Origin | None) -> NDArray[np.float32]:
    """Subtract ``origin`` from features ``[N, n]``, and return them as a new float32 array.

    An origin of another width is ignored, so that the caller can report the mismatch in its own words.
    """
    fits = origin is not None and len(origin) == features.shape[1]
    return np.array(features - np.array(origin) if fits else features, np.float32, order="C")


def as_array(value: Any) -> Any:
    """Convert a tensor of any device and dtype to a NumPy array. Any other value is returned as it is."""
    if not isinstance(value, torch.Tensor):
        return value
    return (value.float() if value.dtype == torch.bfloat16 else value).numpy(force=True)  # NumPy has no bfloat16.


def require_usable(features: NDArray[Any], origin: str, whole_set: bool = True) -> None:
    """Refuse features ``[N, n]`` that are not finite, or are too large for float32 arithmetic.

    ``origin`` names their source in the message. A ``whole_set`` is also refused if all its values are tiny, which a
    few queries may be.
    """
    sizes = np.maximum(np.abs(features.max(1).astype(np.float64)), np.abs(features.min(1).astype(np.float64)))
    broken = np.flatnonzero(~np.isfinite(sizes))
    require(not len(broken), f"{origin} has NaN or infinite features in rows {broken[:5]}. Fix or drop them.")
    size = float(sizes.max())
    require(
        size <= LARGEST_VALUE and not (whole_set and 0 < size < 1 / LARGEST_VALUE),
        f"The largest feature in {origin} is {size:.3g}. Scale them all, to between 1e-12 and 1e12.",
    )
