"""Bringing numbers, keypoints and outlines into the one form that tables hold.

Every function raises ValueError, worded for the user, where a value is malformed.
"""

import cmath
import math
import re
from collections.abc import Iterable, Sequence
from typing import Any

from pycocotools import mask as masks

from obj2seq.data.images import MAX_IMAGE_PIXELS
from obj2seq.tasks.run_lengths import checked_counts

Box = Sequence[float]  # x0, y0, x1, y1

_ELLIPSE_CORNERS = 64
"""Such a polygon lacks 0.2% of the ellipse's area."""
_FLAGS = {None: False, "": False, 0: False, "0": False, "false": False, 1: True, "1": True, "true": True}


def numbers(value: Any, what: str) -> list[float]:
    """A list of finite numbers, some of which may be written as strings."""
    try:
        if type(value) is list and math.isfinite(sum(value)):
            return value
    except (TypeError, OverflowError):
        if all(isinstance(number, str | int | float) for number in value):
            return parse(list(map(str, value)), what)
    raise ValueError(f"{what} should be a list of numbers, but is {repr(value)[:80]}")


def parse(words: Sequence[str], what: str) -> list[float]:
    """Finite numbers from text, with a decimal point or a decimal comma."""
    try:
        found = [float(word.replace(",", ".")) for word in words]
        if math.isfinite(sum(found)):
            return found
    except ValueError:
        pass
    raise ValueError(f"{what} should hold numbers, but holds {' '.join(words)[:80]!r}")


def typed(text: str) -> Any:
    """The number or truth value that text in XML or CSV stands for, if any; None if it is empty."""
    if re.fullmatch(r"-?(0|[1-9]\d{0,17})(\.\d+)?", text):
        return float(text) if "." in text else int(text)
    return {"true": True, "false": False, "": None}.get(text.lower(), text)


def flag(value: Any, what: str) -> bool:
    try:
        return _FLAGS[value.lower() if isinstance(value, str) else value]
    except (KeyError, TypeError):
        raise ValueError(f"{what} should be 0 or 1, but is {value!r}") from None


def keypoints(value: Any, count: int | None) -> list[float]:
    """Flat x, y, visibility, from that or from pairs. `count` is the number of points, where it is known."""
    if isinstance(value, list) and isinstance(value[0], list):
        points = [numbers(point, "a keypoint") for point in value]
        count, value = count or len(points), [number for point in points for number in point]
    try:
        flat = numbers(value, "`keypoints`")
    except ValueError:  # A point that is not labelled may be written as null or NaN.
        flat = numbers([n or 0 for n in value] if isinstance(value, list) else value, "`keypoints`")
    if count is None:
        has_visibility = len(flat) % 3 == 0 and all(0 <= visibility <= 3 for visibility in flat[2::3])
        count = len(flat) // (3 if has_visibility else 2)
    if len(flat) == 3 * count:
        return flat
    if len(flat) != 2 * count:
        raise ValueError(
            f"`keypoints` has {len(flat)} numbers, but {count} points need {3 * count} or {2 * count}"
        )
    # With no visibility, tools put a point that is not labelled at the origin or beyond it.
    pairs = zip(flat[::2], flat[1::2], strict=True)
    triples = [(x, y, 2.0) if min(x, y) >= 0 and max(x, y) > 0 else (0.0, 0.0, 0.0) for x, y in pairs]
    return [number for triple in triples for number in triple]


def _run_lengths(mask: dict[str, Any]) -> dict[str, Any] | None:
    if not isinstance(mask.get("counts"), str | list) or len(numbers(mask.get("size"), "`size`")) != 2:
        raise ValueError("a run-length `segmentation` needs `counts`, and a `size` of height and width")
    size, counts = [int(side) for side in numbers(mask["size"], "`size`")], mask["counts"]
    if not counts:
        return None
    if isinstance(counts, list):
        counts = [int(run) for run in numbers(counts, "`counts`")]
    if min(size) < 1 or size[0] * size[1] > MAX_IMAGE_PIXELS:
        raise ValueError(f"the `size` of its run-length `segmentation`, {size}, is that of no image")
    checked_counts({"size": size, "counts": counts}, (size[1], size[0]))
    return {"size": size, "counts": counts}


def segmentation(value: Any) -> list[list[float]] | dict[str, Any] | None:
    """Polygons or a run-length mask; None if there is no area in it."""
    if isinstance(value, dict):
        return _run_lengths(value)
    polygons = []
    for given in value if isinstance(value, list) and isinstance(value[0], list) else [value]:
        polygon = numbers(given, "a polygon")
        if len(polygon) % 2:
            raise ValueError(f"a polygon has {len(polygon)} numbers, which are no pairs of x and y")
        if len(polygon) >= 6:
            polygons.append(polygon)
    return polygons or None


def bounds(fields: dict[str, Any]) -> Box | None:
    """The box around an object's outline or, failing that, its labelled keypoints."""
    outline, flat = fields.get("segmentation"), fields.get("keypoints")
    if isinstance(outline, dict):
        encoded = (
            masks.frPyObjects(outline, *outline["size"]) if isinstance(outline["counts"], list) else outline
        )
        x, y, width, height = masks.toBbox(encoded).tolist()
        return x, y, x + width, y + height
    if outline:
        joined = [number for polygon in outline for number in polygon]
        return min(joined[::2]), min(joined[1::2]), max(joined[::2]), max(joined[1::2])
    points = (
        [flat[start : start + 2] for start in range(0, len(flat), 3) if flat[start + 2] > 0] if flat else []
    )
    return around(points) if points else None


def around(points: Sequence[Sequence[float]]) -> Box:
    """The box around points, each of which starts with x and y."""
    xs, ys = [point[0] for point in points], [point[1] for point in points]
    margin = 0.5 if min(xs) == max(xs) or min(ys) == max(ys) else 0  # One point, too, needs an area.
    return min(xs) - margin, min(ys) - margin, max(xs) + margin, max(ys) + margin


def cvat_rotation(attributes: dict[str, Any]) -> float:
    """The degrees by which CVAT has turned a box. It writes the box as it was before, in any format."""
    try:
        degrees = float(attributes.get("rotation") or 0)
    except (TypeError, ValueError, OverflowError):
        return 0
    return degrees % 360 if math.isfinite(degrees) else 0


def _placed(offsets: Iterable[complex], centre: complex, degrees: float) -> list[float]:
    turn = cmath.rect(1, math.radians(degrees))
    points = (centre + offset * turn for offset in offsets)
    return [number for point in points for number in (point.real, point.imag)]


def turned(box: Box, degrees: float) -> list[float]:
    """The corners of a box that is turned clockwise about its centre, as a polygon."""
    x0, y0, x1, y1 = box
    centre = complex(x0 + x1, y0 + y1) / 2
    corners = (complex(x, y) - centre for x, y in ((x0, y0), (x1, y0), (x1, y1), (x0, y1)))
    return _placed(corners, centre, degrees)


def ellipse(x: float, y: float, radius_x: float, radius_y: float, degrees: float = 0) -> list[float]:
    """An ellipse about x and y, turned clockwise, as a polygon."""
    angles = (2 * math.pi * corner / _ELLIPSE_CORNERS for corner in range(_ELLIPSE_CORNERS))
    offsets = (complex(radius_x * math.cos(angle), radius_y * math.sin(angle)) for angle in angles)
    return [round(number, 4) for number in _placed(offsets, complex(x, y), degrees)]


def ordered(box: Box) -> Box:
    """A box that may have been dragged from any of its corners."""
    x0, y0, x1, y1 = box
    return min(x0, x1), min(y0, y1), max(x0, x1), max(y0, y1)
