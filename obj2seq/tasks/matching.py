"""Greedy matching of predictions to true objects, as every score uses it. Training has its own matcher."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

UNMATCHED = -1
LEAST_OVERLAP = 0.5
"""The IoU from which a predicted box has found a true one, wherever a single value is used."""


def box_overlaps(found: ArrayLike, true: ArrayLike, crowd: ArrayLike = False) -> NDArray[np.float64]:
    """The IoU of boxes [F, 4] with boxes [T, 4], as [F, T]. A box that is not finite overlaps nothing.

    Where a true box is a `crowd` ([T], or one value for all), it is the share of the found box inside it.
    """
    from pycocotools import mask

    found_boxes, true_boxes = _corner_and_size(found), _corner_and_size(true)
    if not (len(found_boxes) and len(true_boxes)):
        return np.zeros((len(found_boxes), len(true_boxes)))
    overlaps = mask.iou(found_boxes, true_boxes, np.broadcast_to(crowd, len(true_boxes)).tolist())
    overlaps[~np.isfinite(found_boxes).all(1)] = 0
    overlaps[:, ~np.isfinite(true_boxes).all(1)] = 0
    return overlaps


def _corner_and_size(boxes: ArrayLike) -> NDArray[np.float64]:
    converted = np.array(boxes, np.float64).reshape(-1, 4)
    with np.errstate(invalid="ignore"):
        converted[:, 2:] -= converted[:, :2]
    return converted


def match_greedily(
    overlaps: NDArray[np.float64],
    least: ArrayLike = LEAST_OVERLAP,
    ignored: ArrayLike = False,
    crowd: ArrayLike = False,
) -> NDArray[np.int64]:
    """The true object that each prediction finds, or `UNMATCHED`, by COCO's rule.

    Each prediction in turn takes the free object that it overlaps most. Leading dimensions of `least` and
    `ignored` broadcast, so that one call matches under several settings.

    Args:
        overlaps: [F, T], with the predictions sorted by falling score. It is not changed.
        least: The overlap that a match needs, [...].
        ignored: [..., T], objects that a prediction takes only if it finds no other.
        crowd: [T], objects that any number of predictions can take.

    Returns:
        [..., F] positions among the T true objects.
    """
    least = np.asarray(least)[..., None]
    shape = np.broadcast_shapes(least.shape, np.shape(ignored), overlaps.shape[1:])
    wanted = np.broadcast_to(~np.asarray(ignored, bool), shape)
    single = np.broadcast_to(~np.asarray(crowd, bool), shape[-1])
    free = np.ones(shape, bool)
    matched = np.full((*shape[:-1], len(overlaps)), UNMATCHED)
    close = overlaps >= least.min()
    for row in np.flatnonzero(close.any(1)):
        # Of equal overlaps COCO takes the last, hence the reversed order.
        near = np.flatnonzero(close[row])[::-1]
        allowed = free[..., near] & (overlaps[row, near] >= least)
        preferred = allowed & wanted[..., near]
        allowed = np.where(preferred.any(-1, keepdims=True), preferred, allowed)
        best = near[(allowed * overlaps[row, near]).argmax(-1)]
        matched[..., row] = np.where(allowed.any(-1), best, UNMATCHED)
        free[..., near] &= ~((matched[..., row, None] == near) & single[near])
    return matched
