"""Reading a mask's pixels, and cutting them into regions at a cost that does not grow with their number."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from obj2seq.data.readers.report import Fault
from obj2seq.data.readers.table_builder import MAX_OBJECTS_PER_IMAGE

Values = NDArray[np.int64]  # [width, height], so that its flat order is that of COCO's run lengths
Region = NDArray[np.int64]  # rising positions in that order

_GREY = 0x010101
_BORDER = 9
"""Pixels. VOC marks a thinner band than this around each object as unknown."""


@dataclass(frozen=True)
class MaskPicture:
    values: Values | None  # None for a picture in colours that has no palette
    colours: Values


def read_mask(file: str) -> MaskPicture:
    try:
        with Image.open(file, formats=["PNG", "BMP", "TIFF", "GIF", "PPM"]) as stored:
            if getattr(stored, "n_frames", 1) > 1:
                raise Fault(file, "", "has several pages. Save one mask for each image.")
            picture = ImageOps.exif_transpose(stored)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        message = "cannot be read as a mask. Save it as PNG: JPEG changes the values at every edge."
        raise Fault(file, "", message) from error
    if picture.mode[0] in "IFL" and picture.mode != "LA":
        numbers = np.asarray(picture).T
        if not np.isfinite(numbers).all() or (numbers % 1).any() or numbers.min() < 0:
            raise Fault(
                file, "", "holds fractions or negative numbers, so it is no mask of classes or objects."
            )
        values = numbers.astype(np.int64)
        return MaskPicture(values, values * _GREY)
    red, green, blue, alpha = np.asarray(picture.convert("RGBA")).T
    colours = (red.astype(np.int64) << 16 | green.astype(np.int64) << 8 | blue) * (alpha > 0)
    if picture.mode == "P":
        return MaskPicture(np.asarray(picture).T.astype(np.int64), colours)
    if not colours.any() and not alpha.all():
        colours = alpha.astype(np.int64) * _GREY  # It is drawn in black on nothing.
    return MaskPicture(None if (colours % _GREY).any() else colours // _GREY, colours)


def by_value(values: Values, file: str) -> dict[int, Region]:
    """The pixels of each value but 0."""
    flat = values.ravel()
    positions = np.flatnonzero(flat)
    positions = positions[np.argsort(flat[positions], kind="stable")]
    starts = np.flatnonzero(np.diff(flat[positions], prepend=0))
    if len(starts) > MAX_OBJECTS_PER_IMAGE:
        raise Fault(file, "", f"its {len(starts):,} regions are past the limit of {MAX_OBJECTS_PER_IMAGE:,}.")
    return dict(zip(flat[positions[starts]].tolist(), np.split(positions, starts)[1:], strict=True))


def connected(region: Region, height: int, file: str) -> Iterator[Region]:
    """The parts of a region whose pixels touch, if only at a corner."""
    from scipy import ndimage  # It takes a while to import, and few data sets need it.

    columns, rows = np.divmod(region, height)
    columns, rows = columns - columns.min(), rows - rows.min()
    patch = np.zeros((columns.max() + 1, rows.max() + 1), bool)
    patch[columns, rows] = True
    parts, _ = ndimage.label(patch, np.ones((3, 3)))
    return (region[members] for members in by_value(parts[columns, rows], file).values())


def without_borders(unknown: NDArray[np.bool_]) -> Region:
    """The pixels of unknown class, without the thin bands around objects."""
    from scipy import ndimage

    return np.flatnonzero(ndimage.maximum_filter(ndimage.minimum_filter(unknown, _BORDER), _BORDER))
