"""Gathering the labels of a format that names its classes as it goes, and building the tables from them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from obj2seq.data.readers import shapes
from obj2seq.data.readers.builder import DatasetBuilder
from obj2seq.data.readers.files import natural
from obj2seq.data.readers.report import Fault
from obj2seq.data.readers.table_builder import MAX_OBJECTS_PER_IMAGE, Entry, Origin, TableBuilder, class_name
from obj2seq.tasks.reader import Dataset

MAX_KEYPOINTS = 1000
"""Of one class."""

EVERY_CLASS = "*every class*"
"""In place of a class's name: a region in which nothing was labelled.

It is stored once for each class that has an object in its image, since it makes a class count as present.
"""
UNNAMED = "object"
"""The class of objects that the data gives none."""

Point = tuple[float, float, int]  # x, y, and visibility as in COCO


@dataclass(slots=True)
class Label:
    """An object as its file gives it, in pixels."""

    name: str
    number: object  # its place in the file
    box: shapes.Box | None = None
    fields: dict[str, Any] = field(default_factory=dict)  # under COCO's names
    ignored: bool = False
    points: dict[str, Point] | None = None  # its keypoints, by name

    def __post_init__(self) -> None:
        self.name = class_name(self.name)
        if not self.name:
            raise ValueError("it has no class")


@dataclass(slots=True)
class DescribedImage:
    """An image with all that one file says about it."""

    split: str
    entry: Entry
    labels: list[Label] = field(default_factory=list)
    tags: list[str] = field(default_factory=list)


class Collection:
    """Add to `images`, call `open_images` if their sizes are needed, and `build`.

    `unit` is what the labels' numbers count, such as lines.
    """

    def __init__(self, unit: str) -> None:
        self.dataset = DatasetBuilder()
        self.files = self.dataset.files
        self.images: list[DescribedImage] = []
        self._unit = unit
        self._declared: dict[str, dict[str, Any]] = {}
        self._is_open = False

    def declare(self, name: str, keypoints: Sequence[str] = (), joints: Sequence[Sequence[str]] = ()) -> None:
        """Name a class that the data lists. Such classes keep their order, and come before the others."""
        if name := class_name(name):
            extra = self._declared.setdefault(name, {})
            if keypoints and not extra:
                numbers = {point: number for number, point in enumerate(dict.fromkeys(keypoints), 1)}
                extra["keypoints"] = list(numbers)
                if edges := [[numbers[a], numbers[b]] for a, b in joints if a in numbers and b in numbers]:
                    extra["skeleton"] = edges

    def malformed(self, split: str, file: str | Path, number: object, error: Exception | str) -> None:
        self.dataset.split(split).malformed(Origin(str(file), self._unit), number, error)

    def open_images(self) -> None:
        """Give each entry its image's true size, and keep only those that can be used."""
        by_split = defaultdict(list)
        for image in self.images:
            by_split[image.split].append(image)
        self.images, self._is_open = [], True
        for split, images in by_split.items():
            table = self.dataset.split(split)
            for image, entry in zip(images, table.add_images([one.entry for one in images]), strict=True):
                if entry is image.entry:
                    self.images.append(image)
                elif entry is not None:
                    message = (
                        f"{entry.file} describes the image {image.entry.name} too. Remove one of the two."
                    )
                    table.report.add("image described twice", image.entry.file, "", message, fatal=True)
            if len({entry.id for entry in table.images.values()}) < len(table.images):
                for entry in table.images.values():
                    entry.id = None  # Folders may repeat a name, but predictions need an id for each image.

    def _classes(self, names: set[str]) -> dict[str, dict[str, Any]]:
        """Each class's name, in order, with its keypoints."""
        classes = dict(self._declared)
        for name in sorted(names, key=natural):
            classes.setdefault(name, {})
        points = {name: dict.fromkeys(extra.get("keypoints", ())) for name, extra in classes.items()}
        for image in self.images:
            for label in image.labels:
                if label.points and label.name in points:
                    points[label.name].update(dict.fromkeys(label.points))
                    if len(points[label.name]) > MAX_KEYPOINTS:
                        message = f"'{label.name}' is past the limit of {MAX_KEYPOINTS:,} keypoints a class."
                        raise Fault(image.entry.file, f"{self._unit} {label.number}", message)
        return {
            name: extra | {"keypoints": list(points[name])} if points[name] else extra
            for name, extra in classes.items()
        }

    def _add(self, table: TableBuilder, entry: Entry, label: Label, category: int) -> None:
        fields = dict(label.fields)
        if label.points:
            names = table.categories[category].extra.get("keypoints", ())
            fields["keypoints"] = [number for name in names for number in label.points.get(name, (0, 0, 0))]
        origin = Origin(str(entry.file), self._unit)
        try:
            table.add(entry, category, label.box, origin, label.number, fields, crowd=label.ignored)
        except ValueError as error:
            table.malformed(origin, label.number, error)

    def build(self) -> Dataset:
        if not self._is_open:
            self.open_images()
        placed = {label.name for image in self.images for label in image.labels} - {EVERY_CLASS}
        tags = {tag for image in self.images for tag in image.tags}
        classes = self._classes(placed | tags)
        positions = {name: position for position, name in enumerate(classes)}
        for table in self.dataset.splits.values():
            for id, (name, extra) in enumerate(classes.items(), 1):
                table.category(name, id, extra)
        for image in self.images:
            table, entry = self.dataset.split(image.split), image.entry
            entry.tags = [positions[tag] for tag in image.tags]
            # A tag of a class that has objects elsewhere says that some are here, but not where.
            shown = dict.fromkeys(label.name for label in image.labels if label.name != EVERY_CLASS)
            unplaced = {tag for tag in image.tags if tag in placed and tag not in shown}
            entry.listed = bool(image.labels) or not (unplaced or (tags and not placed))
            if len(shown) * sum(label.name == EVERY_CLASS for label in image.labels) > MAX_OBJECTS_PER_IMAGE:
                limit = f"the limit of {MAX_OBJECTS_PER_IMAGE:,} objects"
                message = f"its regions to ignore, once for each of its classes, are past {limit}."
                raise Fault(entry.file, "", message)
            for label in image.labels:
                for name in shown if label.name == EVERY_CLASS else [label.name]:
                    self._add(table, entry, label, positions[name])
        return self.dataset.build()
