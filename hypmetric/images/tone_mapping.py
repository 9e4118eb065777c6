"""Bringing images of any bit depth, with or without transparency, to 8-bit RGB in which the contents are visible.

A "deep" image has more than 8 bits a channel. There are three rules, and a stored model keeps the rule that it was
fitted with:

1. Deep values are scaled by the whole range of their type, and transparent pixels become white.
2. As rule 1, except where the image would be nearly blank. Its values are then stretched, or it is laid on black.
3. All deep images share one range, which is fitted on the examples, so that equal values look equal. Transparency in
   deep images is supported, and so are those in which 0 is white. If no example is deep, rule 2 picks the ranges.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

RULE = FITTED_RULE = 3  # The current rule, and the first rule that fits one range to all images.
# Decoding leaves its findings in `Image.info`, under these keys.
TONE_MAPPED = "tone_mapped"  # Whether rules 1 and 2 give different pixels for the image.
EXTENT = "extent"  # The `Extent` of a deep image that was decoded with no given range.
CLIPPED = "clipped"  # Whether much of the image lies outside the given range.
NO_DATA = (-9999, -32768, float(np.finfo(np.float32).min))  # Instruments and maps write these for missing values.
MUCH = 0.25  # An image counts as clipped if more than this share of its values is.
TAILS = (0.5, 99.5)  # These percentiles count as darkest and lightest, so that a few hot pixels decide nothing.
# Values fill their type's range if they span the first share of it and reach past the second. 14-bit data does not.
LEAST_SPAN, LEAST_PEAK = 1 / 8, 1 / 4
LIGHT = 200  # A drawing that is lighter than this throughout, out of 255, would vanish on white.
FLAT = 4  # An image is of one colour if each channel varies by less than this, out of 255.


Range = tuple[float, float]  # The values that become black and white.


class ToneMapping(NamedTuple):
    """The rule by which images are decoded, and the range of deep values if one has been fitted."""

    rule: int = RULE
    value_range: Range | None = None


USUAL = ToneMapping()


class Extent(NamedTuple):
    """The lowest and highest values of a deep image, ignoring outliers, and the value that means white in its type."""

    low: float
    high: float
    white: int


def eight_bits(values: NDArray[Any], tones: ToneMapping) -> Image.Image:
    """Scale integers of up to 32 bits or floats, ``[H, W]`` or ``[H, W, 3]``, to an 8-bit image."""
    known = values[np.isfinite(values)] if values.dtype.kind == "f" else values
    largest = known.max() if tones.rule > 1 and known.size else values.max()  # NaN must not decide the range.
    white = 65535 if values.dtype.kind != "f" else 1 if largest <= 1 else 255
    stretches = tones.rule > 1 and known.size > 0
    low, high = tones.value_range or (_black_and_white(Extent(*_tails(known), white)) if stretches else (0, white))
    scaled = (values.astype(np.float64) - low) * (255 / (high - low))
    # NaN becomes black. Values outside the range are clipped, since they would wrap around in uint8.
    image = Image.fromarray(np.nan_to_num(scaled).round().clip(0, 255).astype(np.uint8))
    if tones.value_range:
        image.info[CLIPPED] = np.mean((scaled < -1) | (scaled > 256)) > MUCH
    else:
        image.info[TONE_MAPPED] = (low, high) != (0, white) or known.size < values.size
        image.info[EXTENT] = _extent(values, white) if tones.rule >= FITTED_RULE else None
    return image


def _tails(values: NDArray[Any]) -> Range:
    """Return the darkest and lightest values apart from outliers, or the true extremes if those two are equal."""
    low, high = np.percentile(values, TAILS).tolist()
    return (float(values.min()), float(values.max())) if low == high else (low, high)  # Thin strokes lie in the tails.


def _extent(values: NDArray[Any], white: int) -> Extent | None:
    """Return where the values lie, or ``None`` if all are missing.

    A spot of 2 × 2 pixels widens the extent however large the image is. A single hot or dead pixel does not.
    """
    valid = np.isfinite(values) & ~np.isin(values, NO_DATA)
    if not valid.any():
        return None
    low, high = _tails(values[valid])
    plain = np.where(valid, values, (low + high) / 2)
    corners = [plain[:-1, :-1], plain[:-1, 1:], plain[1:, :-1], plain[1:, 1:]]
    darkest_spot = np.maximum.reduce(corners).min(initial=low)
    lightest_spot = np.minimum.reduce(corners).max(initial=high)
    return Extent(float(darkest_spot), float(lightest_spot), white)


def _black_and_white(extent: Extent) -> Range:
    """Return the whole range of the type if the values fill enough of it, and otherwise the values' own range."""
    low, high, white = extent
    inside = low >= -0.05 * white and high <= 1.05 * white  # Resampling overshoots a little.
    fills = high - low >= LEAST_SPAN * white and high > LEAST_PEAK * white
    return (0, white) if low == high or (inside and fills) else (low, high)


def fitted_range(extents: Iterable[Extent | None]) -> Range | None:
    """Return one range that suits all images with these extents, or ``None`` if each is to get its own.

    That is so if no image is deep, or if they are ordinary photos that are stored in several deep types.
    """
    deep = [extent for extent in extents if extent is not None]
    if not deep:
        return None
    lows, highs, whites = zip(*deep, strict=True)
    if len(set(whites)) > 1 and all(_black_and_white(extent) == (0, extent.white) for extent in deep):
        return None
    return _black_and_white(Extent(min(lows), max(highs), max(whites)))


def opacity(alpha: NDArray[np.uint16]) -> Image.Image:
    """Scale a 16-bit alpha channel ``[H, W]`` to 8 bits. A camera of 10 to 14 bits writes its maximum for opaque."""
    bits = int(alpha.max()).bit_length()
    opaque = 2**bits - 1 if bits in (8, 10, 12, 14) and alpha.max() == 2**bits - 1 else 65535
    return Image.fromarray((alpha * (255 / opaque)).round().astype(np.uint8))


def flattened(image: Image.Image, rule: int) -> Image.Image:
    """Lay an image with transparency on white or, from rule 2 on, on black if nearly all that shows is light."""
    image = image.convert("RGBA")
    shown = np.asarray(image.convert("L"))[np.asarray(image.getchannel("A")) > 16]
    light = rule > 1 and shown.size > 0 and np.percentile(shown, 5) >= LIGHT
    laid = Image.alpha_composite(Image.new("RGBA", image.size, "black" if light else "white"), image)
    hidden = bool(light) and image.getchannel("A").getextrema() != (255, 255)
    laid.info = {key: image.info.get(key) for key in (EXTENT, CLIPPED)}
    laid.info[TONE_MAPPED] = hidden or (rule >= FITTED_RULE and image.info.get(TONE_MAPPED))
    return laid


def is_flat(image: Image.Image) -> bool:
    """Return whether an RGB image is of one colour, or so nearly that it tells an encoder nothing."""
    extremes: Any = image.getextrema()
    return all(high - low < FLAT for low, high in extremes)
