"""Masks as COCO stores them: polygons, or run lengths down the columns of the image.

pycocotools trusts its input: run lengths that do not add up make it loop forever, past Ctrl-C. So every
mask from outside goes through `run_lengths` first.
"""

import warnings
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pycocotools import mask as library

from obj2seq.tasks.run_lengths import (
    FARTHEST,
    RunLengths,
    as_numbers,
    checked_counts,
    from_changes,
    without_empty_runs,
)

Integers = NDArray[np.int64]


class Patch(NamedTuple):
    """The part of an image around a mask. Work on it costs the object's area, not the image's."""

    pixels: NDArray[Any]  # [height, width]
    corner: tuple[int, int]  # x and y of its top left pixel in the image

    @property
    def window(self) -> tuple[slice, slice]:
        """Its rows and columns in the image."""
        (x, y), (height, width) = self.corner, self.pixels.shape
        return slice(y, y + height), slice(x, x + width)


def trimmed(mask: NDArray[np.bool_]) -> Patch:
    """The smallest patch that holds a mask of the whole image."""
    rows = np.flatnonzero(mask.any(1))
    if not len(rows):
        return Patch(np.zeros((0, 0), bool), (0, 0))
    band = mask[rows[0] : rows[-1] + 1]
    columns = np.flatnonzero(band.any(0))
    return Patch(band[:, columns[0] : columns[-1] + 1], (int(columns[0]), int(rows[0])))


def polygons_of(raw: Any) -> list[NDArray[np.float64]]:
    """Polygons of [N, 2] points, from one flat list or several. Those of under three points are left out."""
    if not isinstance(raw, list):
        raise ValueError(f"{raw!r:.80} is neither polygons nor a run-length mask")
    parts = [as_numbers(part, "a polygon") for part in (raw if raw and isinstance(raw[0], list) else [raw])]
    if any(part.size % 2 or not np.isfinite(part).all() for part in parts):
        raise ValueError("a polygon must be pairs of finite x and y")
    return [part.reshape(-1, 2) for part in parts if part.size >= 6]


def _changes(mask: RunLengths, size: tuple[int, int]) -> Integers:
    """The positions, counted down the columns, at which a mask turns on or off. ValueError if malformed."""
    return without_empty_runs(checked_counts(mask, size).cumsum(), size)


def run_lengths(raw: Any, size: tuple[int, int]) -> RunLengths:
    """Check a mask for an image of this width and height, and give it as compressed run lengths.

    `raw` is polygons, or plain or compressed run lengths. A malformed one raises ValueError.
    """
    if isinstance(raw, dict):
        return from_changes(_changes(raw, size), size)
    if not (polygons := polygons_of(raw)):
        return from_changes(np.zeros(0, np.int64), size)
    if max(np.abs(polygon).max() for polygon in polygons) > FARTHEST * max(size):
        raise ValueError("a polygon lies far outside its image")
    width, height = size
    outlines = [polygon.ravel().tolist() for polygon in polygons]
    return library.merge(library.frPyObjects(outlines, height, width))


def decode(mask: RunLengths) -> NDArray[np.bool_]:
    """What `run_lengths` or `encode` gave, as [height, width] of the whole image."""
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # from inside the library
        return library.decode(mask).view(bool)


def decode_patch(raw: Any, size: tuple[int, int]) -> Patch:
    """The smallest patch that holds a mask. `raw` is checked, and may be all that `run_lengths` takes."""
    width, height = size
    changes = _changes(raw if isinstance(raw, dict) else run_lengths(raw, size), size)
    if not len(changes):
        return Patch(np.zeros((0, 0), bool), (0, 0))
    if len(changes) % 2:
        changes = np.append(changes, width * height)
    starts, lengths = changes[::2], changes[1::2] - changes[::2]
    columns, rows = np.divmod(starts, height)
    left, right = int(columns[0]), int(changes[-1] - 1) // height + 1
    top, bottom = int(rows.min()), int((rows + lengths).max())
    if bottom > height:  # A run goes on from the foot of one column to the head of the next.
        top, bottom = 0, height

    starts = (columns - left) * (bottom - top) + rows - top
    edges = np.column_stack([starts, starts + lengths]).ravel()
    counts = np.diff(edges, prepend=0, append=(right - left) * (bottom - top))
    pixels = np.repeat(np.arange(len(counts)) % 2 == 1, counts)
    return Patch(pixels.reshape(right - left, bottom - top).T, (left, top))


def encode(patch: NDArray[np.bool_], corner: tuple[int, int], size: tuple[int, int]) -> RunLengths:
    """The JSON of a mask that is `patch` at `corner` and empty elsewhere. The work grows with the patch."""
    (x, y), height = corner, size[1]
    changed = np.diff(patch, axis=0, prepend=False, append=False)
    rows, columns = np.unravel_index(np.flatnonzero(changed), changed.shape)
    return from_changes(np.sort((columns + x) * height + rows + y), size)
