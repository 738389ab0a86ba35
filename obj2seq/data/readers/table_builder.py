"""Building a table from what a reader finds. Its checks and its cleaning are the same for all formats."""

import math
import re
import unicodedata
from array import array
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain, repeat
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from obj2seq.data.images import Header
from obj2seq.data.readers import cleaning, shapes, units
from obj2seq.data.readers.files import Files, natural
from obj2seq.data.readers.headers import DRAWING, read_headers
from obj2seq.data.readers.report import Report
from obj2seq.tasks.matching import box_overlaps
from obj2seq.tasks.table import Category, Column, Table

MAX_OBJECTS_PER_IMAGE = 50_000
MAX_KEYS = 256
"""How many different keys and attributes the annotations of a split may have."""

_INVISIBLE = re.compile("[\0\u200b\ufeff]")
_NO_BOX = (math.nan,) * 4
_encode = msgspec.json.Encoder().encode


class Origin(NamedTuple):
    """The file that objects come from, and what their numbers in it count."""

    file: str
    unit: str


@dataclass(slots=True)
class Entry:
    """An image as the annotations name it. `TableBuilder.add_images` fills in its true size."""

    name: str
    path: str | None  # None if it was not found
    file: str | Path  # the file that names it
    id: int | str | None = None  # by default its position
    size: tuple[float, float] | None = None
    listed: bool = True
    tags: list[int] = field(default_factory=list)
    rows: "array[int]" = field(default_factory=lambda: array("q"))


def class_name(name: object) -> str:
    """A class's name without the differences that nobody sees."""
    return " ".join(unicodedata.normalize("NFC", _INVISIBLE.sub("", str(name))).split())


class TableBuilder:
    """One split: give it classes, then images, then objects, and `build` it."""

    def __init__(self, split: str, files: Files) -> None:
        self.report = Report(split)
        self.categories: list[Category] = []
        self.images: dict[str, Entry] = {}
        self.boxes_written_as_sizes = False
        """Whether the format writes a box as x, y, width and height, where users often put two corners."""
        self.boxes_written_from_centre = False
        """Whether it writes the centre, width and height, where users often put a corner."""
        self._files = files
        self._positions: dict[str, int] = {}
        self._origins: list[Origin] = []
        self._numbers: list[object] = []
        self._category, self._box, self._area, self._crowd = array("i"), array("d"), array("d"), array("b")
        self._columns: dict[str, list[bytes]] = {}  # by row, up to the last row that has a value

    def category(self, name: object, id: int | str, extra: dict[str, Any] | None = None) -> int:
        """A class's position. Classes of one name are one class."""
        name = class_name(name)
        position = self._positions.setdefault(name, len(self.categories))
        if position == len(self.categories):
            self.categories.append(Category(name, id))
        for key, value in (extra or {}).items():
            if value and not self.categories[position].extra.get(key):
                self.categories[position].extra[key] = value
            self.categories[position].extra.setdefault(key, value)
        return position

    def add_images(self, entries: Sequence[Entry], named: bool = True) -> list[Entry | None]:
        """Look at the images. For each, the entry that takes its objects; None if it cannot be used.

        Images that no file has `named` were found by listing a folder. Our drawings among them are skipped.
        """
        paths = list(dict.fromkeys(e.path for e in entries if e.path and e.path not in self.images))
        self._files.seen |= dict.fromkeys(paths)
        headers = dict(zip(paths, read_headers(paths), strict=True))
        for entry in entries:
            if entry.path is None:
                message = "the image was not found. Put it back, or remove its annotations."
                self.report.add("missing image", entry.file, f"image {entry.name}", message, fatal=True)
            elif entry.path not in self.images:
                header = headers[entry.path]
                if header == DRAWING and not named:
                    continue
                if isinstance(header, str):
                    self.report.add("unreadable image", entry.path, "", header, fatal=True)
                else:
                    self._check_size(entry, header)
                    entry.size = header.width, header.height
                    self.images[entry.path] = entry
        return [self.images.get(entry.path or "") for entry in entries]

    def _check_size(self, entry: Entry, header: Header) -> None:
        if entry.size is None or min(entry.size) <= 0 or entry.size == header[:2]:
            return
        sizes = (
            f"annotated as {entry.size[0]:g} x {entry.size[1]:g}, but it is {header.width} x {header.height}"
        )
        if header.turned and entry.size == (header.height, header.width):
            advice = (
                " once turned upright by its EXIF orientation. If the labels were drawn on the unturned "
                "picture, remove the image's EXIF orientation; otherwise exchange the annotated "
                "width and height."
            )
        else:
            advice = ". Use the image that was labelled or, if the labels fit this one, correct the size."
        self.report.add("wrong image size", entry.file, f"image {entry.name}", sizes + advice, fatal=True)

    def malformed(self, origin: Origin, number: object, error: Exception | str) -> None:
        message = f"{error}. Correct or remove it."
        self.report.add("malformed object", origin.file, f"{origin.unit} {number}", message, fatal=True)

    def add(
        self,
        image: Entry,
        category: int,
        box: shapes.Box | None,
        origin: Origin,
        number: object,
        fields: dict[str, Any],
        area: float = math.nan,
        crowd: bool = False,
    ) -> int | None:
        """Add an object, in pixels, and give its row; None if it is left out.

        `fields` go by COCO's names. ValueError if one of them is malformed.
        """
        self._normalise(fields, category)
        units.refuse_shares(fields, box)
        if box is None or not any(box):
            box = shapes.bounds(fields) or box
        if box is None and not any(isinstance(value, list | dict) and value for value in fields.values()):
            message = "has no box, outline or points, and is left out."
            self.report.add("object without a place", origin.file, f"{origin.unit} {number}", message)
            return None
        row = len(self._numbers)
        image.rows.append(row)
        self._origins.append(origin)
        self._numbers.append(number)
        self._category.append(category)
        self._box.extend(box or _NO_BOX)
        self._area.append(area)
        self._crowd.append(crowd)
        self._store(row, fields)
        return row

    def twin(self, rows: Sequence[int], category: int, box: shapes.Box | None, number: object) -> int | None:
        """Which of `rows` is the object that another file describes with this class, box and number."""
        boxes = {row: self._box[4 * row : 4 * row + 4] for row in rows if self._category[row] == category}
        for row, other in boxes.items():
            # Two files may number their objects independently, so a number alone says little.
            if self._numbers[row] == number and (box is None or tuple(other) == box):
                return row
        overlaps = dict(zip(boxes, box_overlaps(box, list(boxes.values()))[0], strict=True)) if box else {}
        close = [row for row in overlaps if overlaps[row] > (0.5 if self._numbers[row] == number else 0.8)]
        return max(close, key=overlaps.__getitem__, default=None)

    def extend(self, row: int, fields: dict[str, Any]) -> None:
        """Give an object the fields that it lacks."""
        for key in fields.keys() & self._columns.keys():
            if row < len(self._columns[key]) and self._columns[key][row]:
                del fields[key]
        self._normalise(fields, self._category[row])
        units.refuse_shares(fields, self._box[4 * row : 4 * row + 4])
        self._store(row, fields)

    def unmark_crowds(self, rows: Iterable[int]) -> None:
        """Make ordinary objects of some that were added as crowds."""
        for row in rows:
            self._crowd[row] = False

    def _normalise(self, fields: dict[str, Any], category: int) -> None:
        if outline := fields.pop("segmentation", None):
            fields["segmentation"] = shapes.segmentation(outline)
        if points := fields.pop("keypoints", None):
            names = self.categories[category].extra.get("keypoints")
            fields["keypoints"] = shapes.keypoints(
                points, len(names) if isinstance(names, list) and names else None
            )

    def _store(self, row: int, fields: dict[str, Any]) -> None:
        for key, value in fields.items():
            if value is not None:
                if key not in self._columns and len(self._columns) == MAX_KEYS:
                    raise ValueError(f"`{key}` is past the limit of {MAX_KEYS} different keys and attributes")
                column = self._columns.setdefault(key, [])
                column += [b""] * (row + 1 - len(column))
                column[row] = _encode(value)

    def _cell(self, key: str, row: int) -> bytes:
        column = self._columns.get(key, [])
        return column[row] if row < len(column) else b""

    def _check_counts(self, images: Sequence[Entry]) -> None:
        for image in images:
            if (count := len(image.rows)) > MAX_OBJECTS_PER_IMAGE:
                message = (
                    f"{count:,} objects are past the limit of {MAX_OBJECTS_PER_IMAGE:,}. Cut it into tiles."
                )
                self.report.add("too many objects", image.file, f"image {image.name}", message, fatal=True)

    def _clean(
        self, rows: NDArray[np.int64], owners: NDArray[np.int64], sizes: NDArray[np.int32]
    ) -> cleaning.Cleaned:
        """Check and clean the objects `rows`, which are in the images `owners` of these sizes."""
        boxes, areas = np.asarray(self._box).reshape(-1, 4)[rows], np.asarray(self._area)[rows]

        def value(key: str, position: int) -> Any:
            return msgspec.json.decode(self._cell(key, rows[position]) or b"null")

        def content(position: int) -> Hashable:
            row = rows[position]
            return self._category[row], self._crowd[row], *(self._cell(key, row) for key in self._columns)

        for kind, message in units.wrong_units(boxes, areas, sizes, value, self.boxes_written_as_sizes):
            self.report.add(kind, self._origins[0].file, "", message, fatal=True)
        if self.boxes_written_from_centre and (convention := units.not_centred(boxes, sizes)):
            message = (
                f"many boxes reach out of their images, and none would if the numbers were {convention}. "
                "Write each box as its centre's x and y, its width and its height."
            )
            self.report.add("boxes in another convention", self._origins[0].file, "", message, fatal=True)
        cleaned = cleaning.clean(boxes, areas, sizes, cleaning.find_repeats(owners, boxes, content))
        for kind, changed, message in cleaned.changes:
            for row in rows[changed].tolist():
                origin = self._origins[row]
                self.report.add(kind, origin.file, f"{origin.unit} {self._numbers[row]}", message)
        return cleaned

    def build(self) -> Table:
        """The table, with its images in the order of their names, which is that of a video's frames."""
        paths = sorted(self.images, key=natural)
        images = [self.images[path] for path in paths]
        self._check_counts(images)
        sizes = np.array([image.size for image in images], np.int32).reshape(-1, 2)
        rows = np.fromiter(chain.from_iterable(image.rows for image in images), np.int64)
        owners = np.repeat(np.arange(len(images)), np.array([len(image.rows) for image in images], np.int64))
        cleaned = self._clean(rows, owners, sizes[owners])
        kept = cleaned.kept
        columns = {}
        for key in sorted(self._columns):
            column = self._columns.pop(key)
            cells = np.fromiter(chain(column, repeat(b"")), object, len(self._numbers))
            columns[key] = Column.of_encoded(cells[rows[kept]].tolist())
        return Table(
            categories=self.categories,
            paths=Column.of(paths),
            image_ids=Column.of(n if image.id is None else image.id for n, image in enumerate(images, 1)),
            sizes=sizes,
            listed=np.array([image.listed for image in images], bool),
            tags=Column.of(sorted(set(image.tags)) or None for image in images),
            starts=np.searchsorted(owners[kept], np.arange(len(images) + 1)).astype(np.int64),
            category=np.asarray(self._category, np.int32)[rows[kept]],
            box=cleaned.box[kept],
            area=cleaned.area[kept],
            area_given=cleaned.area_given[kept],
            crowd=np.asarray(self._crowd, bool)[rows[kept]],
            columns=columns,
        )
