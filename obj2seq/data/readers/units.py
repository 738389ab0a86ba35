"""Noticing labels in the wrong units, or under another convention than their format's.

Each such number is valid by itself, and a model would learn nonsense from it without any error.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from obj2seq.data.readers import shapes
from obj2seq.tasks.matching import box_overlaps

Boxes = NDArray[np.float64]  # [N, 4] x0, y0, x1, y1

LARGEST_SHARE = 1.05
"""The largest coordinate that is taken for a share of the image."""
_ENOUGH = 3
"""Objects, to tell a convention by."""
_SAMPLE = 200
_FITS = 0.9
"""The IoU from which a box is that of its outline."""
_CORNERS = "x0, y0, x1, y1"
_CENTRE = "the centre's x and y, width, height"


def refuse_shares(fields: dict[str, Any], box: shapes.Box | None) -> None:
    """ValueError if an object's box is in pixels, but its outline or its keypoints are in shares."""
    if box is None or not max(box[2], box[3]) > 3:
        return
    outline, flat = fields.get("segmentation"), fields.get("keypoints")
    if (
        isinstance(outline, list)
        and outline[0][0] <= LARGEST_SHARE
        and 0 < max(map(max, outline)) <= LARGEST_SHARE
    ):
        raise ValueError("its outline is in shares of the image, but should be in pixels as its box is")
    if flat and flat[0] <= LARGEST_SHARE:
        largest = max(max(flat[0::3]), max(flat[1::3]))
        if 0 < largest <= LARGEST_SHARE and any(number % 1 for number in flat[0::3] + flat[1::3]):
            raise ValueError(
                "its keypoints are in shares of the image, but should be in pixels as its box is"
            )


def _box_units(boxes: Boxes, sizes: NDArray[np.int32]) -> str | None:
    """What boxes are measured in, if not in pixels."""
    sides = boxes[:, 2:] - boxes[:, :2]
    all_tiny = len(boxes) >= _ENOUGH and (sides <= 1).all() and (boxes <= 2).all() and (sides > 0).any()
    is_share = (sides > 0) & (sides < 1) & (np.abs(boxes[:, 2:]) <= LARGEST_SHARE)
    in_first_pixel = is_share.all(1) & (sizes > 2).all(1)
    if all_tiny or in_first_pixel.any():
        which = "every box is" if all_tiny else f"{in_first_pixel.sum():,} of the boxes are"
        return f"{which} under a pixel in size. If they are shares of the image, write them in pixels."
    if len(boxes) >= 2 * _ENOUGH and np.median(sizes.max(1)) >= 300 and (boxes % 1 > 0).mean() > 0.5:
        reach = boxes[:, 2:].max(0)
        if (reach <= 100.5).all() and (reach >= 60).all():
            return (
                "every box lies in the top left 100 x 100 pixels of a larger image, so they seem to be "
                "in percent of the image. Write them in pixels."
            )
    return None


def _as_corners(boxes: Boxes) -> Boxes:
    """The boxes, had what was read as width and height been the second corner."""
    return np.concatenate([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]], 1)


def _as_centred(boxes: Boxes) -> Boxes:
    """The boxes, had what was read as the first corner been the centre."""
    return boxes - np.tile(boxes[:, 2:] - boxes[:, :2], 2) / 2


def _convention_by_outlines(boxes: Boxes, bounds: Boxes) -> str | None:
    """The other convention under which most boxes are those of their outlines, if there is one."""
    as_read = box_overlaps(boxes, bounds).diagonal()
    for convention, others in ((_CORNERS, _as_corners(boxes)), (_CENTRE, _as_centred(boxes))):
        fit = box_overlaps(others, bounds).diagonal()
        if ((fit > _FITS) & (fit > as_read + 0.05)).mean() > 0.5:
            return convention
    return None


def _reach_out(boxes: Boxes, sizes: NDArray[np.int32]) -> NDArray[np.bool_]:
    shares = boxes / np.tile(sizes, 2)
    return np.asarray(((shares < -0.05) | (shares > 1.05)).any(1))


def not_centred(boxes: Boxes, sizes: NDArray[np.int32]) -> str | None:
    """What boxes that were read as centre and size are instead, if they then all lie inside their images."""
    centres, sides = (boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]
    outside = _reach_out(boxes, sizes).sum()
    corners = np.concatenate([centres, sides], 1)
    if (
        outside >= max(_ENOUGH, len(boxes) / 4)
        and (sides > centres).all()
        and not _reach_out(corners, sizes).any()
    ):
        return _CORNERS
    from_corner = np.concatenate([centres, centres + sides], 1)
    if outside >= max(5 * _ENOUGH, len(boxes) / 10) and not _reach_out(from_corner, sizes).any():
        return "left, top, width, height"
    return None


def _convention_by_sizes(boxes: Boxes, areas: NDArray[np.float64], sizes: NDArray[np.int32]) -> str | None:
    """The other convention under which the boxes have their areas, or lie inside their images."""

    def reach_out(boxes: Boxes) -> NDArray[np.bool_]:
        return _reach_out(boxes, sizes)

    def have_areas(boxes: Boxes) -> NDArray[np.bool_]:
        return np.isclose((boxes[:, 2:] - boxes[:, :2]).prod(1), areas, rtol=0.001)

    corners = _as_corners(boxes)
    if (corners[:, 2:] >= corners[:, :2]).all() and not reach_out(corners).any():
        if (have_areas(corners) & ~have_areas(boxes)).mean() > 0.5:
            return _CORNERS
        if reach_out(boxes).sum() >= max(_ENOUGH, len(boxes) / 4) and not have_areas(boxes).all():
            return _CORNERS
        # Of many boxes, some are further from the image's edge than they are wide.
        if len(boxes) >= 20 and reach_out(boxes).sum() >= _ENOUGH:
            return _CORNERS
    if (
        reach_out(boxes).sum() >= max(5 * _ENOUGH, len(boxes) / 10)
        and not reach_out(_as_centred(boxes)).any()
    ):
        return _CENTRE
    return None


def _share_inside(inner: Boxes, outer: Boxes) -> NDArray[np.float64]:
    shared = np.minimum(inner[:, 2:], outer[:, 2:]) - np.maximum(inner[:, :2], outer[:, :2])
    return shared.clip(0).prod(1) / (inner[:, 2:] - inner[:, :2]).prod(1).clip(1e-9)


def _sampled_bounds(boxes: Boxes, key: str, value: Callable[[str, int], Any]) -> tuple[Boxes, Boxes]:
    """Of some of the objects that have `key`: their boxes, and the bounds of that outline or those points."""
    found = {}
    for position in range(0, len(boxes), -(-len(boxes) // _SAMPLE)):
        bounds = shapes.bounds({key: value(key, position)})
        if bounds and np.isfinite(boxes[position]).all() and bounds[2] > bounds[0] and bounds[3] > bounds[1]:
            found[position] = bounds
    return boxes[list(found)], np.array(list(found.values()), np.float64).reshape(-1, 4)


def wrong_units(
    boxes: Boxes,
    areas: NDArray[np.float64],
    sizes: NDArray[np.int32],
    value: Callable[[str, int], Any],
    written_as_sizes: bool,
) -> Iterator[tuple[str, str]]:
    """The kind and the message of each fault that a split's objects share.

    `sizes` [N, 2] are those of the objects' images, and `value` gives a key of the object at a position.
    `written_as_sizes` says that the format's boxes are x, y, width and height, as COCO's are.
    """
    if not np.isfinite(boxes).any():
        return
    if message := _box_units(boxes, sizes):
        yield "boxes not in pixels", message
        return
    outlined, outlines = _sampled_bounds(boxes, "segmentation", value)
    if written_as_sizes:
        if len(outlined):
            convention, sign = _convention_by_outlines(outlined, outlines), "their outlines"
        else:
            convention, sign = _convention_by_sizes(boxes, areas, sizes), "their areas or their images"
        if convention:
            yield (
                "boxes in another convention",
                (
                    f"the boxes disagree with {sign}, and would agree if `bbox` were {convention}. "
                    "Write it as COCO has it: left, top, width, height."
                ),
            )
            return
    advice = "Write both in the pixels of the image, x before y."
    if len(outlined) >= _ENOUGH and (_share_inside(outlines, outlined) < 0.4).mean() > 0.5:
        yield "outlines outside their boxes", f"most outlines lie outside their boxes. {advice}"
    posed, points = _sampled_bounds(boxes, "keypoints", value)
    # Points may well lie beside their box, but not far from it.
    margins = np.tile(posed[:, 2:] - posed[:, :2], 2) * [-0.5, -0.5, 0.5, 0.5]
    if len(posed) >= _ENOUGH and (_share_inside(points, posed + margins) == 0).mean() > 0.5:
        yield "keypoints outside their boxes", f"most objects' keypoints lie far from their boxes. {advice}"
