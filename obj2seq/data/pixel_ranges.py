"""Bringing 16-bit and float images to 8 bits. docs/images.md gives the rules and their reasons."""

import logging
from collections.abc import Sequence
from functools import cache, reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from obj2seq.tasks.resize import PixelRange

_INTEGER_WHITES = (255, 1023, 4095, 16383, 65535)  # 8, 10, 12, 14 and 16 bits
_FLOAT_WHITES = (1, 255)
_NO_DATA = (-9999, -32767, -32768, -99999, -(2**31), 2**32 - 1)  # customary, and often not declared
_HUGE = 1e30  # Floats beyond this stand for no data too.
_FILLS = (0, 65535)  # no data around a mosaic, but true black and white in a photo
_MARGIN = 0.1  # of a measured range, on each side, for images that go a little further
_FLAT_LEVELS = 8  # An image with fewer of the 256 grey levels shows next to nothing.
_POOR_LEVELS = 32
_NOISE_SPAN = 10  # Noise alone spans less than this many times the step between neighbouring pixels.
_MOST_BLOCKS = 1_000_000  # measured in one image
_STRIP = 4_000_000  # values converted at once, so that a large image is never held whole as floats


class Extent(NamedTuple):
    """Where an image's values lie, without hot pixels and no-data."""

    low: float
    high: float
    median: float
    noise: float  # the usual step between neighbouring pixels
    is_float: bool

    @property
    def has_content(self) -> bool:
        return self.high - self.low > _NOISE_SPAN * self.noise

    def levels(self, black: float, white: float) -> float:
        """How many grey levels the image spans under this range."""
        low, high = np.clip([self.low, self.high], black, white)
        return 255 * (high - low) / (white - black)


def _is_data(values: NDArray[Any], no_data: float | None) -> NDArray[np.bool_]:
    marks = _NO_DATA if no_data is None else (*_NO_DATA, no_data)
    return (np.abs(values) < _HUGE) & ~np.isin(values, marks)


def _blocks(values: NDArray[Any]) -> NDArray[np.float64]:
    """[4, N]: the corners of 2 x 2 blocks, which cover a small image and are spread over a large one."""
    height, width = values.shape[:2]
    step = max(2, int((height * width / _MOST_BLOCKS) ** 0.5))
    rows = [slice(0, height - 1, step), slice(1, height, step)] if height > 1 else [slice(None)] * 2
    columns = [slice(0, width - 1, step), slice(1, width, step)] if width > 1 else [slice(None)] * 2
    return np.stack([values[row, column].ravel() for row in rows for column in columns], dtype=np.float64)


def measure(values: NDArray[Any], no_data: float | None = None) -> Extent | None:
    """The extent of values [H, W, C]; None if they hold no data.

    The values that a whole 2 x 2 block reaches set the scale, and single pixels far beyond them are left
    out. A percentile would also leave out small hot objects, which are often just what is looked for.
    """
    blocks = _blocks(values)
    is_data = _is_data(blocks, no_data).all(0)
    if not is_data.any():
        return None
    darkest, brightest = reduce(np.minimum, blocks), reduce(np.maximum, blocks)
    inner = is_data & ~np.isin(darkest, _FILLS) & ~np.isin(brightest, _FILLS)
    # Where little else is there, zeros are the background and not a border.
    if inner.sum() >= is_data.sum() / 4 and darkest[inner].max() > brightest[inner].min():
        is_data = inner
    low, high = sorted([float(brightest[is_data].min()), float(darkest[is_data].max())])
    kept = blocks[:, is_data]
    reach = high - low or np.inf  # On a blank ground, single pixels are all there is to see.
    near = kept[(kept >= low - reach) & (kept <= high + reach)]
    low, high = float(near.min()), float(near.max())
    left, right = kept[:2]
    noise = float(np.median(np.abs(left - right)))
    return Extent(low, high, float(np.median(left)), noise, values.dtype.kind == "f")


def _range_around(low: float, high: float, is_float: bool) -> tuple[float, float]:
    """The range of a usual bit depth if the values fill a fair part of it, or else their own range."""
    whites = _FLOAT_WHITES if is_float else _INTEGER_WHITES
    overshoot = _MARGIN if is_float else 0  # Resampling and calibration take floats a little past white.
    for white in whites:
        fits = -overshoot * white <= low and high <= (1 + overshoot) * white
        if fits and high - low >= white / 4:
            return 0.0, float(white)
    if low == high:
        white = whites[0] if is_float and high <= 1 else whites[-1]
        return (0.0, float(white)) if 0 <= low <= white else (low - abs(low), low + abs(low))
    margin = _MARGIN * (high - low)
    return low - margin, high + margin


def common_range(extents: Sequence[Extent]) -> PixelRange:
    """One range for all of these images, or "per-image" if under one range many of them would be poor."""
    if not extents:
        return None
    # Not the very extremes: one image with the sun in it must not darken all the others.
    low = float(np.quantile([extent.low for extent in extents], 0.02, method="nearest"))
    high = float(np.quantile([extent.high for extent in extents], 0.98, method="nearest"))
    black, white = _range_around(low, high, any(extent.is_float for extent in extents))
    levels = np.array([extent.levels(black, white) for extent in extents if extent.has_content])
    if len(levels) and (np.median(levels) < _POOR_LEVELS or (levels < _FLAT_LEVELS).mean() > 0.1):
        return "per-image"
    return black, white


@cache  # Each is said once.
def _warn(message: str) -> None:
    logging.getLogger(__name__).warning(message)


def _adapted(extent: Extent, black: float, white: float) -> tuple[float, float]:
    """A stored range, unless this image would show nothing under it."""
    is_flat = extent.has_content and extent.levels(black, white) < _FLAT_LEVELS
    width = white - black
    is_outside = not black - _MARGIN * width <= extent.median <= white + _MARGIN * width
    if not (is_flat or is_outside) or extent.low == extent.high:
        return black, white
    _warn(
        f"Some images would be blank under the model's pixel range, {black:g} to {white:g}. "
        "Each of them is scaled by its own values."
    )
    if not extent.has_content:  # Keep the contrast, or an empty frame's noise would fill the picture.
        return extent.median - width / 2, extent.median + width / 2
    return _range_around(extent.low, extent.high, extent.is_float)


def _scaled(values: NDArray[Any], black: float, white: float, no_data: float | None) -> NDArray[np.uint8]:
    """Values from black to white as 0 to 255. No-data is black."""
    pixels = np.empty(values.shape, np.uint8)
    rows = max(_STRIP // values[0].size, 1)
    for start in range(0, len(values), rows):
        strip = values[start : start + rows].astype(np.promote_types(values.dtype, np.float32))
        strip[~_is_data(strip, no_data)] = black
        pixels[start : start + rows] = ((strip.clip(black, white) - black) * (255 / (white - black))).round()
    return pixels


def _by_type(values: NDArray[Any], extent: Extent) -> NDArray[np.uint8]:
    """The rule `full`: all that the type can hold, whatever the image holds."""
    white = 65535 if not extent.is_float else 1 if np.nanmax(values) <= 1 else 255
    if extent.has_content and extent.levels(0, white) < _FLAT_LEVELS:
        _warn(
            f"Some images are almost blank, since this model takes 0 to {white} as black to white. Train it "
            'again, or set "pixel_range" under "preprocessing" in its config.json to "per-image".'
        )
    if values.dtype == np.uint16 and values.shape[2] == 3:
        return (values >> 8).astype(np.uint8)  # as Pillow does
    return _scaled(values, 0, white, None)


def to_eight_bits(
    values: NDArray[Any], pixel_range: PixelRange, no_data: float | None = None
) -> NDArray[np.uint8]:
    """Values [H, W, C] of any type as uint8. All channels get the same range, which keeps the colours."""
    if values.dtype == np.uint8:
        return values
    extent = measure(values, no_data)
    if extent is None:
        return np.zeros(values.shape, np.uint8)
    if pixel_range == "full":
        return _by_type(values, extent)
    if isinstance(pixel_range, tuple | list):  # A list comes from an export's JSON.
        black, white = _adapted(extent, *pixel_range)
    else:
        black, white = _range_around(extent.low, extent.high, extent.is_float)
    return _scaled(values, black, white, no_data)


def describe_range(pixel_range: PixelRange) -> str:
    if isinstance(pixel_range, tuple):
        return f"{pixel_range[0]:g} is taken as black and {pixel_range[1]:g} as white"
    return (
        "the whole range of their type is used"
        if pixel_range == "full"
        else "each is scaled by its own range"
    )
