"""What the numbers on a line of a YOLO label file mean."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from obj2seq.data.readers import shapes

UNKNOWN_NUMBER = "fifth_number"
"""The key of a number after the box that can be neither a track's id nor a score."""

_FAR = 3
"""Coordinates are shares of the image, so one past this is in pixels."""
_IN_PIXELS = "in pixels, but should be in shares of the image's width and height"


def _scaled(values: list[float], size: tuple[float, float], step: int = 2) -> list[float]:
    """Points of `step` numbers each, in pixels."""
    factors = (*size, 1)[:step]
    return [value * factors[at % step] for at, value in enumerate(values)]


def _keypoints(values: list[float], size: tuple[float, float], kpt_shape: tuple[int, int]) -> list[float]:
    points, step = kpt_shape
    if len(values) != 4 + points * step:
        raise ValueError(f"has {len(values)} numbers after its class, which does not fit `kpt_shape`")
    flat = shapes.keypoints(_scaled(values[4:], size, step), points)
    if max(values[4:]) > _FAR:
        for x, y, visibility in zip(flat[0::3], flat[1::3], flat[2::3], strict=True):
            if visibility > 0 and max(x / size[0], y / size[1]) > _FAR:
                raise ValueError(f"its keypoints are {_IN_PIXELS}")
    return flat


def _polygon(values: list[float], size: tuple[float, float]) -> list[float]:
    visibilities = set(values[6::3]) if len(values) % 3 == 1 else set()
    if len(values) % 2 or (2 in visibilities and visibilities <= {0, 1, 2}):
        raise ValueError("is neither a box nor a polygon; if it is a pose, give `kpt_shape` in data.yaml")
    if max(values) > _FAR:
        raise ValueError(f"is {_IN_PIXELS}")
    return _scaled(values, size)


def _fifth_key(number: float) -> str:
    if number >= 0 and number.is_integer():
        return "track_id"
    return "score" if 0 < number < 1 else UNKNOWN_NUMBER


def read_shape(
    values: list[float], size: tuple[float, float], kpt_shape: tuple[int, int] | None
) -> tuple[shapes.Box | None, dict[str, Any]]:
    """The box and the fields that the numbers after a line's class stand for. ValueError if malformed."""
    fields: dict[str, Any] = {}
    if kpt_shape and len(values) != 4:
        fields["keypoints"] = _keypoints(values, size, kpt_shape)
    elif len(values) > 5:
        return None, {"segmentation": [_polygon(values, size)]}
    elif len(values) < 4:
        raise ValueError("needs a class and four numbers: the box's centre, width and height")
    elif len(values) == 5:
        fields[_fifth_key(values[4])] = values[4]
    x, y, width, height = values[:4]
    if max(width, height) > _FAR:
        raise ValueError(f"is {_IN_PIXELS}")
    return _scaled([x - width / 2, y - height / 2, x + width / 2, y + height / 2], size), fields


def _pose_signs(values: Sequence[float], step: int) -> tuple[bool, bool]:
    """Whether a line could be a box with points of `step` numbers, and whether a polygon hardly could be."""
    centre, sides = np.array(values[:2]), np.array(values[2:4])
    points = np.reshape(values[4:], (-1, step))[:, :2]
    points = points[(points > 0).all(1)]

    def in_box(places: Any) -> bool:
        return bool((np.abs(places - centre) <= 0.6 * sides + 0.005).all())

    fits = bool((np.abs(centre - 0.5) + sides / 2 <= 0.52).all()) and in_box(points)
    if not fits or not len(points):
        return fits, fits
    # A polygon's first corner is on its outline, not in its middle, and its second is near the others.
    low, high = points.min(0), points.max(0)
    is_centred = np.abs(centre - (low + high) / 2).max() <= 0.2 * (high - low).max()
    return True, bool(is_centred) or not in_box(sides)


def pose_shape(polygons: Sequence[Sequence[float]]) -> tuple[int, int] | None:
    """The `kpt_shape` under which lines that were read as polygons are far more likely to be poses.

    Poses all have one length, and their first four numbers are a box that holds the other points.
    """
    if len(set(map(len, polygons))) != 1:
        return None
    lines = np.array(polygons)
    count = lines.shape[1] - 4
    if count == 4:
        # The diagonals of an oriented box halve each other.
        gaps = np.abs(lines[:, 0:2] + lines[:, 4:6] - lines[:, 2:4] - lines[:, 6:8]).max(1)
        if np.mean(gaps < 0.01) > 0.5:
            return None
    step = 3 if count % 3 == 0 and np.isin(lines[:, 6::3], (0, 1, 2)).all() else 2
    could_be, must_be = np.mean([_pose_signs(line, step) for line in polygons], 0)
    return (count // step, step) if could_be >= 0.7 and must_be >= 0.5 else None
