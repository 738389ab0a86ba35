"""Arrays and tensors as images."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from obj2seq.data.bands import Bands
from obj2seq.tasks.errors import UserError
from obj2seq.tasks.resize import PixelRange

_CHANNELS = (1, 3, 4)
_ROUNDING = 1e-3  # by which resizing may take floats past 0 and 1


def channels_last(array: NDArray[Any] | torch.Tensor) -> NDArray[Any]:
    """A copy as [H, W, C], since a caller may refill its buffer while we work on this frame.

    Arrays usually have their channels last and tensors first. The other order is taken if only it fits.
    """
    shape = tuple(array.shape)
    first, last = (len(shape) == 3 and shape[axis] in _CHANNELS for axis in (0, -1))
    if not (len(shape) == 2 or first or last) or 0 in shape:
        raise UserError(
            f"An array of shape {shape} is no image. Give [H, W], [H, W, C] or [C, H, W], "
            "with 1, 3 or 4 channels."
        )
    if isinstance(array, torch.Tensor):
        last = last and not first
        array = (array.detach().float() if array.is_floating_point() else array).cpu().numpy()
    if array.dtype.kind not in "uif":
        raise UserError(f"An array of {array.dtype} is no image. Give whole numbers or floats.")
    values = np.moveaxis(array, 0, -1) if first and not last else np.atleast_3d(array)
    return np.array(values, values.dtype.newbyteorder("="), order="C")


def array_to_rgb(values: NDArray[Any], pixel_range: PixelRange) -> Image.Image:
    """Values [H, W, C] as the model is to see them."""
    if values.dtype in (np.uint8, np.uint16):
        return Bands(values).to_rgb(pixel_range)
    # Floats from 0 to 1 are an ordinary picture, unless the model's own data had such values.
    has_small_range = isinstance(pixel_range, tuple) and pixel_range[1] < 2
    is_unit = values.dtype.kind == "f" and values.min() >= -_ROUNDING and values.max() <= 1 + _ROUNDING
    if is_unit and not has_small_range:
        return Bands((values * 255).round().astype(np.uint8)).to_rgb(pixel_range)
    if pixel_range in (None, "full"):
        # For a model of ordinary pictures, these are far more often a mistake than a measurement.
        raise UserError(
            f"An array of {values.dtype} from {values.min()} to {values.max()} is no image for this model. "
            "Give RGB as uint8 or uint16, or as floats from 0 to 1, without normalising."
        )
    return Bands(values).to_rgb(pixel_range)
