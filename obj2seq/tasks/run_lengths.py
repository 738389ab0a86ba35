"""Checking and writing run-length masks, for readers and kinds alike. pycocotools hangs on bad ones."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

RunLengths = dict[str, Any]

FARTHEST = 10
"""Image sizes. pycocotools walks along a polygon's outline, so one far outside would exhaust memory."""

_MOST_DIGITS = 7
"""Of 5 bits each: enough for any compressed run length, which has 32 bits and a sign."""


def as_numbers(raw: Any, what: str) -> NDArray[np.float64]:
    """JSON as an array. ValueError, naming `what` it is, if it holds anything but numbers."""
    try:
        return np.array(raw, np.float64)
    except (TypeError, ValueError, OverflowError):
        raise ValueError(f"{what} must be a list of numbers, not {raw!r:.80}") from None


def decompressed(text: str | bytes) -> NDArray[np.int64]:
    """The run lengths in COCO's compressed text. The library offers no way to read them.

    A character, less 48, holds five bits of a signed number, lowest first; a sixth says that more follow.
    """
    codes = np.frombuffer(text.encode() if isinstance(text, str) else text, np.uint8).astype(np.int64) - 48
    if not len(codes) or codes.min() < 0 or codes.max() > 63 or codes[-1] >= 32:
        raise ValueError("the mask's `counts` is not COCO's compressed text, or is cut short")
    lasts = np.flatnonzero(codes < 32)
    firsts = np.concatenate([[0], lasts[:-1] + 1])
    digits = lasts - firsts + 1
    if digits.max() > _MOST_DIGITS:
        raise ValueError("the mask's `counts` is not COCO's compressed text")
    positions = np.arange(len(codes)) - np.repeat(firsts, digits)
    counts = np.add.reduceat((codes & 31) << (5 * positions), firsts)
    is_negative = codes[lasts] >> 4
    counts -= is_negative << (5 * digits)
    # From the fourth on, each is stored as its difference from the one two before.
    counts[1::2] = counts[1::2].cumsum()
    counts[2::2] = counts[2::2].cumsum()
    return counts


def checked_counts(mask: dict[str, Any], size: tuple[int, int]) -> NDArray[np.int64]:
    """The run lengths of a plain or compressed mask, for an image of this width and height.

    Raises:
        ValueError: The mask is malformed, or does not cover exactly that image.
    """
    width, height = size
    if as_numbers(mask.get("size"), "the mask's `size`").tolist() != [height, width]:
        raise ValueError(f"the mask's `size` is {mask.get('size')}, but its image's is {[height, width]}")
    raw = mask.get("counts")
    counts = decompressed(raw) if isinstance(raw, str | bytes) else as_numbers(raw, "the mask's `counts`")
    if counts.ndim != 1 or not np.isfinite(counts).all() or (counts < 0).any() or (counts % 1).any():
        raise ValueError(
            "the mask's `counts` must be whole numbers, none negative, that add up to its pixels"
        )
    if (total := counts.sum()) != width * height:
        raise ValueError(
            f"the mask's `counts` add up to {total:.0f}, but its image has {width * height} pixels. "
            "It may have been encoded at another size"
        )
    return counts.astype(np.int64)


def without_empty_runs(changes: NDArray[np.int64], size: tuple[int, int]) -> NDArray[np.int64]:
    """Two changes at one position cancel out, and one at the image's end changes nothing."""
    changes = changes[changes < size[0] * size[1]]
    if (changes[1:] > changes[:-1]).all():
        return changes
    positions, times = np.unique(changes, return_counts=True)
    return positions[times % 2 == 1]


def from_changes(changes: NDArray[np.int64], size: tuple[int, int]) -> RunLengths:
    """The JSON of a mask that turns on and off at these rising positions, counted down the columns."""
    from pycocotools import mask as library

    width, height = size
    edges = np.concatenate([[0], without_empty_runs(changes, size), [width * height]])
    plain = {"size": [height, width], "counts": (edges[1:] - edges[:-1]).tolist()}
    return {"size": [height, width], "counts": library.frPyObjects(plain, height, width)["counts"].decode()}
