"""Making objects of the shapes that a drawing tool saves: a box, outlines and points may be one object."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from obj2seq.data.readers import bitmaps, shapes
from obj2seq.data.readers.collection import UNNAMED, Collection, DescribedImage, Label, Point
from obj2seq.data.readers.table_builder import MAX_OBJECTS_PER_IMAGE

_IGNORING = ("ignore", "ignored", "difficult", "iscrowd", "is_crowd")


@dataclass(slots=True)
class DrawnShape:
    """One drawn shape. If it is only `dots`, its label has no place yet, and names those points."""

    label: Label
    group: Hashable = None
    dots: Sequence[Point] = ()

    def __post_init__(self) -> None:
        self.label.ignored |= any(self.label.fields.get(key) in (1, "1", "true") for key in _IGNORING)
        if self.group is not None:
            self.label.fields["group_id"] = self.group


def line(label: Label, points: Sequence[Sequence[float]]) -> None:
    """Make a label that of an open line, which has no area and so no outline."""
    label.box = shapes.around(points)
    label.fields["points"] = points


def _joined(parts: Sequence[Label]) -> list[Label]:
    """The shapes of one class in a group: one object, unless there are several boxes or poses."""
    boxes = [part.box for part in parts if part.box]
    poses = [part.points for part in parts if part.points]
    if len(parts) == 1 or len(boxes) > 1 or len(poses) > 1:
        return list(parts)
    fields = {key: value for part in reversed(parts) for key, value in part.fields.items()}
    if outlines := [part.fields["segmentation"] for part in parts if part.fields.get("segmentation")]:
        fields["segmentation"] = bitmaps.joined(outlines)
    ignored = any(part.ignored for part in parts)
    box, pose = next(iter(boxes), None), next(iter(poses), None)
    return [Label(parts[0].name, parts[0].number, box, fields, ignored, pose)]


def _outline_bounds(label: Label) -> shapes.Box | None:
    # Its other keys are the user's, and have not been checked yet.
    return shapes.bounds({"segmentation": label.fields.get("segmentation")})


def _attach(dot: DrawnShape, owner: Label) -> None:
    owner.points = owner.points or {}
    if dot.label.name in owner.points:
        raise ValueError(f"its object has a point '{dot.label.name}' already. Give each object its own group")
    owner.points[dot.label.name] = dot.dots[0]


def _alone(dot: DrawnShape) -> Label:
    return replace(dot.label, points={dot.label.name: dot.dots[0]})


class _Assembly:
    """What points mean is told from the data as a whole, so that all its images are read alike."""

    def __init__(self, collection: Collection, drawn: Sequence[list[DrawnShape]]) -> None:
        self.collection = collection
        lengths = defaultdict(set)
        for found in drawn:
            for shape in found:
                lengths[shape.label.name].add(len(shape.dots))
        # Lists of points that always have one length are poses. Others mark one thing with each point.
        self.poses = {name for name, found in lengths.items() if len(found - {0}) == 1 and max(found) > 1}
        self.drawn = [[one for shape in found for one in self._single(shape)] for found in drawn]
        self.has_bodies = any(not shape.dots for found in self.drawn for shape in found)
        counts = [Counter((shape.group, shape.label.name) for shape in found) for found in self.drawn]
        repeats = any(count > 1 for found in counts for count in found.values())
        self.dots_are_objects = not self.has_bodies and (repeats or all(len(found) < 2 for found in counts))

    def _single(self, shape: DrawnShape) -> list[DrawnShape]:
        """A shape as shapes of at most one dot."""
        if shape.dots and shape.label.name in self.poses:
            shape.label.points = {f"point_{number}": dot for number, dot in enumerate(shape.dots, 1)}
            return [DrawnShape(shape.label, shape.group)]
        return [DrawnShape(shape.label, shape.group, [dot]) for dot in shape.dots] or [shape]

    def _malformed(self, image: DescribedImage, label: Label, error: ValueError) -> None:
        self.collection.malformed(image.split, image.entry.file, label.number, error)

    def _bodies(self, image: DescribedImage, drawn: list[DrawnShape]) -> dict[Hashable, list[Label]]:
        """Add the objects that are more than a dot, and give those of each group."""
        parts = defaultdict(list)
        for position, shape in enumerate(drawn):
            if not shape.dots:
                parts[shape.group, position if shape.group is None else shape.label.name].append(shape.label)
        groups: dict[Hashable, list[Label]] = defaultdict(list)
        for (group, _), found in parts.items():
            try:
                objects = _joined(found)
            except ValueError as error:
                self._malformed(image, found[0], error)
                continue
            groups[group] += objects
            image.labels += objects
        return groups

    def add(self, image: DescribedImage, drawn: list[DrawnShape]) -> None:
        dots = [shape for shape in drawn if shape.dots]
        groups = self._bodies(image, drawn)
        if self.dots_are_objects:
            image.labels += map(_alone, dots)
            return
        if not dots or len(image.labels) > MAX_OBJECTS_PER_IMAGE:
            return
        bodies = list(image.labels)
        bounds = [body.box or _outline_bounds(body) or [np.nan] * 4 for body in bodies]
        boxes = np.array(bounds).reshape(-1, 4)
        for dot in dots:
            if not self.has_bodies and dot.group not in groups:
                groups[dot.group] = [Label(UNNAMED, dot.label.number, None, {"group_id": dot.group})]
                image.labels += groups[dot.group]
            owners = groups.get(dot.group, [])
            if self.has_bodies and (dot.group is None or not owners):
                place = np.array(dot.dots[0][:2])
                holding = ((boxes[:, :2] <= place) & (place <= boxes[:, 2:])).all(1)
                owners = [bodies[at] for at in np.flatnonzero(holding)[:2]]
            try:
                if len(owners) != 1:
                    whose = "several objects" if owners else "no object"
                    raise ValueError(
                        f"the point '{dot.label.name}' belongs to {whose}. "
                        "Put it in a group with the one whose keypoint it is"
                    )
                _attach(dot, owners[0])
            except ValueError as error:
                self._malformed(image, dot.label, error)


def add_drawn(collection: Collection, images: Sequence[tuple[DescribedImage, list[DrawnShape]]]) -> None:
    """Add images to a collection, with the objects that their shapes make."""
    assembly = _Assembly(collection, [drawn for _, drawn in images])
    for (image, _), drawn in zip(images, assembly.drawn, strict=True):
        assembly.add(image, drawn)
        collection.images.append(image)
