"""What the elements of CVAT's XML mean, and what a track's shape is between two of its key frames."""

import copy
from collections.abc import Collection
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np

from obj2seq.data.readers import bitmaps, drawn_shapes, shapes
from obj2seq.data.readers.collection import Label, Point
from obj2seq.data.readers.drawn_shapes import DrawnShape
from obj2seq.tasks.run_lengths import RunLengths

_BOX, _ELLIPSE = ("xtl", "ytl", "xbr", "ybr"), ("cx", "cy", "rx", "ry")
_CUBOID = [f"{axis}{corner}{face}" for face in "12" for corner in ("tl", "bl", "tr", "br") for axis in "xy"]
_MOVING = {"box": _BOX, "ellipse": _ELLIPSE, "cuboid": _CUBOID}


def numbers(element: Element, *keys: str) -> list[float]:
    return shapes.parse([element.get(key, "") for key in keys], f"<{element.tag}> ({', '.join(keys[:4])})")


def is_set(element: Element, key: str) -> bool:
    return shapes.flag(element.get(key, "").strip(), f"`{key}`")


def is_outside(element: Element) -> bool:
    """Whether a track's object is out of sight. A skeleton is if all its points are."""
    if element.tag == "skeleton":
        return all(is_set(point, "outside") for point in element.iterfind("points"))
    return is_set(element, "outside")


def _rotation(element: Element) -> float:
    return numbers(element, "rotation")[0] % 360 if element.get("rotation") else 0.0


def _points(element: Element) -> list[list[float]]:
    pairs = element.get("points", "").strip().removesuffix(";").split(";")
    points = [shapes.parse(pair.split(","), "`points`") for pair in pairs]
    if any(len(point) != 2 for point in points):
        raise ValueError("its `points` should be pairs such as 1.5,2;3,4")
    return points


def _dots(element: Element) -> list[Point]:
    visibility = 1 if is_set(element, "occluded") else 2
    return [(x, y, visibility) for x, y in _points(element)]


def _mask(element: Element, size: bitmaps.Size | None) -> RunLengths:
    """CVAT's runs go row by row through the mask's own box, and begin with the background."""
    whole = bitmaps.whole_size(size)
    left, top, width, height = map(int, numbers(element, "left", "top", "width", "height"))
    runs = [int(run) for run in shapes.parse(element.get("rle", "").split(","), "`rle`")]
    if min(width, height) < 1 or width * height > 4 * whole[0] * whole[1]:
        raise ValueError(f"the mask's size, {width} x {height}, does not fit its image")
    if min(runs) < 0 or sum(runs) != width * height:
        raise ValueError(f"the mask's runs add up to {sum(runs)}, but it has {width} x {height} pixels")
    patch = np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(height, width)
    return bitmaps.of_patch(patch, left, top, whole)


def _attributes(element: Element, texts: Collection[str]) -> dict[str, Any]:
    written = {one.get("name", ""): (one.text or "").strip() for one in element.iterfind("attribute")}
    return {name: (text or None) if name in texts else shapes.typed(text) for name, text in written.items()}


def read_shape(
    element: Element, owner: Element, number: str, size: bitmaps.Size | None, texts: Collection[str]
) -> DrawnShape:
    """A shape, whose `owner` is its track or itself. The attributes named in `texts` stay text."""
    fields = {"occluded": is_set(element, "occluded")} | _attributes(element, texts)
    fields.pop("segmentation", None)
    if owner is not element:
        fields["track_id"] = shapes.typed(owner.get("id", "").strip())
    label = Label(owner.get("label", ""), number, None, fields)
    shape = DrawnShape(label, shapes.typed(owner.get("group_id", "").strip()) or None)
    match element.tag:
        case "box":
            label.box, fields["rotation"] = shapes.ordered(numbers(element, *_BOX)), _rotation(element)
            if fields["rotation"]:
                fields["segmentation"], label.box = [shapes.turned(label.box, fields["rotation"])], None
        case "ellipse":
            x, y, across, down = numbers(element, *_ELLIPSE)
            fields["segmentation"] = [shapes.ellipse(x, y, across, down, _rotation(element))]
        case "polygon":
            fields["segmentation"] = shapes.segmentation([n for point in _points(element) for n in point])
        case "mask":
            fields["segmentation"] = _mask(element, size)
        case "polyline":
            drawn_shapes.line(label, _points(element))
        case "cuboid":
            corners = numbers(element, *_CUBOID)
            drawn_shapes.line(label, [corners[start : start + 2] for start in range(0, len(corners), 2)])
        case "points":
            shape.dots = _dots(element)
        case "skeleton":
            label.points = {
                point.get("label", ""): (0, 0, 0) if is_set(point, "outside") else _dots(point)[0]
                for point in element.iterfind("points")
            }
        case other:
            raise ValueError(f"<{other}> is no shape that CVAT draws")
    return shape


def between(before: Element, after: Element, share: float) -> Element:
    """A track's shape at a `share` of the way from one key frame to the next."""

    def mixed(start: float, end: float) -> str:
        return str(start + (end - start) * share)

    shape = copy.deepcopy(before)
    if before.tag == after.tag and (keys := _MOVING.get(before.tag)):
        shape.attrib |= zip(keys, map(mixed, numbers(before, *keys), numbers(after, *keys)), strict=True)
        turn = (_rotation(after) - _rotation(before) + 180) % 360 - 180  # the shorter way round
        shape.set("rotation", mixed(_rotation(before), _rotation(before) + turn))
    elif before.tag == after.tag == "points":
        start, end = _points(before), _points(after)
        if len(start) == len(end) == 1:  # CVAT moves a single point, and holds a list of them still.
            shape.set("points", ",".join(map(mixed, start[0], end[0])))
    elif before.tag == after.tag == "skeleton":
        ends = {point.get("label"): point for point in after.iterfind("points")}
        shape[:] = [
            between(one, ends.get(one.get("label"), one), share) if one.tag == "points" else one
            for one in before
        ]
    else:
        raise ValueError(
            f"the <{before.tag}> is not given on the frames up to its next key frame, and only CVAT can tell "
            "its form there. Export the task from CVAT, which writes every frame"
        )
    return shape
