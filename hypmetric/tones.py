"""From any image's values to 8-bit RGB in which something can be seen.

A stored model names the rule that it was fitted with, and keeps it:

1. Deep values are scaled by their type's whole range, and transparency becomes white.
2. The same, unless that would leave the image nearly blank. Then deep values are stretched, and transparency is black.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

RULE = 2
RETONED = "retoned"  # The key in `Image.info` that marks an image on which the two rules differ.
TAILS = (0.5, 99.5)  # Percentiles that count as darkest and lightest, so that a few hot pixels decide nothing.
LEAST_SPAN, LEAST_PEAK = 1 / 8, 1 / 4  # Shares of the type's range. 14-bit data stays below the second.
LIGHT = 200  # Of 255. Drawings that are lighter than this throughout would vanish on white.
FLAT = 4  # Of 255.


def eight_bits(values: NDArray[Any], rule: int) -> Image.Image:
    """Integers of up to 32 bits, or floats, ``[H, W]`` or ``[H, W, 3]`` → an 8-bit image."""
    known = values[np.isfinite(values)] if values.dtype.kind == "f" else values
    white = 65535 if values.dtype.kind != "f" else 1 if values.max() <= 1 else 255
    low, high = 0.0, float(white)
    if rule > 1 and known.size:
        white = 1 if values.dtype.kind == "f" and known.max() <= 1 else white  # NaN is no sign of a larger range.
        low, high = _black_and_white(known, white)
    scaled = (values.astype(np.float64) - low) * (255 / (high - low))
    # Unknown values become black, and the tails lie outside the range.
    image = Image.fromarray(np.nan_to_num(scaled).round().clip(0, 255).astype(np.uint8))
    image.info[RETONED] = (low, high) != (0, white) or known.size < values.size
    return image


def _black_and_white(values: NDArray[Any], white: int) -> tuple[float, float]:
    """The values that become 0 and 255: the type's own if the image fills enough of that range, else its own."""
    low, high = np.percentile(values, TAILS).tolist()
    if low == high:  # A few strokes on an even ground.
        low, high = float(values.min()), float(values.max())
    inside = low >= -0.05 * white and high <= 1.05 * white  # Resampling overshoots a little.
    fills = high - low >= LEAST_SPAN * white and high > LEAST_PEAK * white
    return (0, white) if low == high or (inside and fills) else (low, high)


def flattened(image: Image.Image, rule: int) -> Image.Image:
    """An image with transparency, laid on white, or on black if all that shows of it is light."""
    image = image.convert("RGBA")
    shown = np.asarray(image.convert("L"))[np.asarray(image.getchannel("A")) > 16]
    light = rule > 1 and shown.size > 0 and np.percentile(shown, 5) >= LIGHT
    laid = Image.alpha_composite(Image.new("RGBA", image.size, "black" if light else "white"), image)
    laid.info[RETONED] = bool(light) and image.getchannel("A").getextrema() != (255, 255)
    return laid


def is_flat(image: Image.Image) -> bool:
    """Whether an RGB image is of one colour, or so nearly that no encoder could tell."""
    extremes: Any = image.getextrema()
    return all(high - low < FLAT for low, high in extremes)
