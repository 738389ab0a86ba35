"""Turning bitmaps into COCO's run lengths, at the cost of the bitmap and not of its whole image."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pycocotools import mask as masks

from obj2seq.data.images import MAX_IMAGE_PIXELS
from obj2seq.tasks.run_lengths import FARTHEST, RunLengths, from_changes

Size = tuple[float, float]  # width, height


def whole_size(size: Size | None) -> tuple[int, int]:
    """An image's width and height. ValueError if the file gives none that a mask could have."""
    if size is None or min(size) < 1 or size[0] * size[1] > MAX_IMAGE_PIXELS:
        raise ValueError("a mask needs its image's width and height, which the file does not give")
    return int(size[0]), int(size[1])


def of_pixels(positions: NDArray[np.int64], size: tuple[int, int]) -> RunLengths:
    """The mask of the pixels at these rising positions, which count down each column in turn."""
    gaps = np.flatnonzero(np.diff(positions) > 1)
    starts = np.concatenate([positions[:1], positions[gaps + 1]])
    ends = np.concatenate([positions[gaps], positions[-1:]]) + 1
    return from_changes(np.column_stack([starts, ends]).ravel(), size)


def of_patch(patch: NDArray[np.bool_], left: int, top: int, size: tuple[int, int]) -> RunLengths:
    """The mask of a bitmap [rows, columns] that lies at `left` and `top`, without what is off the image."""
    width, height = size
    if max(abs(left), abs(top)) > MAX_IMAGE_PIXELS:
        raise ValueError("the mask lies far outside its image")
    columns, rows = np.nonzero(patch.T)
    columns, rows = columns + left, rows + top
    inside = (columns >= 0) & (columns < width) & (rows >= 0) & (rows < height)
    return of_pixels((columns * height + rows)[inside], size)


def joined(outlines: Sequence[Any]) -> Any:
    """One `segmentation` of several, each a list of polygons or a run-length mask."""
    polygons = [polygon for outline in outlines if isinstance(outline, list) for polygon in outline]
    encoded = [outline for outline in outlines if isinstance(outline, dict)]
    if not encoded:
        return polygons
    if polygons:
        height, width = encoded[0]["size"]
        if max(abs(number) for polygon in polygons for number in polygon) > FARTHEST * max(height, width):
            raise ValueError("a polygon of its group lies far outside the image")
        encoded += masks.frPyObjects(polygons, height, width)
    merged = masks.merge(encoded)
    return {"size": [int(side) for side in merged["size"]], "counts": merged["counts"].decode()}
