"""Mending a split's objects: empty and repeated ones are left out, boxes clipped and areas filled in."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Flags = NDArray[np.bool_]

_ROUNDING = 0.5
"""A box may stick out by this many pixels, as rounded ones do, and stay as it is."""


@dataclass(frozen=True)
class Cleaned:
    """N objects after cleaning."""

    kept: Flags  # [N]
    box: NDArray[np.float64]  # [N, 4]
    area: NDArray[np.float64]  # [N]
    area_given: Flags  # [N]
    changes: list[tuple[str, Flags, str]]  # the kind of problem, the objects that have it, and its message


def find_repeats(
    images: NDArray[np.int64], boxes: NDArray[np.float64], content: Callable[[int], Hashable]
) -> Flags:
    """Which objects equal an earlier one in their image, their box and their `content`."""
    # Only objects with equal sums can be equal, and there are few of those to compare in full.
    sums = images + (np.nan_to_num(boxes).clip(-1e9, 1e9) * np.sqrt([2, 3, 5, 7])).sum(1)
    _, groups, sizes = np.unique(sums, return_inverse=True, return_counts=True)
    repeats = np.zeros(len(sums), bool)
    firsts: dict[Hashable, int] = {}
    for position in np.flatnonzero(sizes[groups] > 1).tolist():
        key = images[position], boxes[position].tobytes(), content(position)
        repeats[position] = firsts.setdefault(key, position) != position
    return repeats


def clean(
    given: NDArray[np.float64], area: NDArray[np.float64], sizes: NDArray[np.int32], repeats: Flags
) -> Cleaned:
    """Clean the boxes `given` [N, 4] and their areas, in images of `sizes` [N, 2]."""
    clipped = given.clip(0, np.tile(sizes, 2))
    empty = np.asarray((given[:, 2:] <= given[:, :2]).any(1))
    outside = (clipped[:, 2:] <= clipped[:, :2]).any(1) & ~empty
    repeats = repeats & ~empty & ~outside
    kept = np.asarray(~empty & ~outside & ~repeats)
    cut = (np.abs(given - clipped) > _ROUNDING).any(1) & kept
    box = np.where(cut[:, None], clipped, given)

    box_area = np.nan_to_num((box[:, 2:] - box[:, :2]).prod(1))
    placeholder = ((area <= 0) | ((area == 1) & (box_area > 4))) & kept
    area_given = np.isfinite(area) & ~placeholder
    area = np.where(~area_given | (cut & (area > box_area)), box_area, area)

    changes: list[tuple[str, Flags, str]] = [
        ("empty box", empty, "the box's width or height is zero or negative, so it is left out."),
        ("box outside its image", outside, "the box lies outside the image, and is left out."),
        ("repeated object", repeats, "repeats an earlier object of the image exactly, and is left out."),
        ("clipped box", cut, "the box reaches outside the image, and is clipped."),
        ("placeholder area", placeholder, "`area` is a placeholder; that of the box is used."),
    ]
    return Cleaned(kept, box, area, area_given, changes)
