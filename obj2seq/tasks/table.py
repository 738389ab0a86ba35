"""The annotation table: one split of a data set in flat arrays, whatever format it came in.

Python objects would make every loader worker's memory grow, so all that scales with the data is an array.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic_core import from_json, to_json


def _gather(
    starts: NDArray[np.int64], rows: NDArray[np.int64]
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Of runs that begin at `starts`, take `rows`: their new starts, and the positions that they cover."""
    lengths = starts[rows + 1] - starts[rows]
    new_starts = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int64)
    return new_starts, np.repeat(starts[rows] - new_starts[:-1], lengths) + np.arange(new_starts[-1])


@dataclass(frozen=True)
class Column:
    """One JSON value a row, stored end to end. A row without a value reads as None."""

    starts: NDArray[np.int64]
    """[rows + 1] Where each row's value starts in `content`."""
    content: NDArray[np.uint8]
    """The values as JSON text."""

    @classmethod
    def of(cls, values: Iterable[Any]) -> "Column":
        """The column of these values."""
        return cls.of_encoded([b"" if value is None else to_json(value) for value in values])

    @classmethod
    def of_encoded(cls, rows: Sequence[bytes]) -> "Column":
        """The column of values that are JSON text already. Empty text is no value."""
        starts = np.cumsum([0, *map(len, rows)], dtype=np.int64)
        return cls(starts, np.frombuffer(b"".join(rows), np.uint8))

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __getitem__(self, row: int) -> Any:
        encoded = self._encoded(row)
        return from_json(encoded) if encoded else None

    def _encoded(self, row: int) -> bytes:
        return self.content[self.starts[row] : self.starts[row + 1]].tobytes()

    def encoded_rows(self) -> list[bytes]:
        """Each row's JSON text, which is quicker to compare than to decode."""
        content = self.content.tobytes()
        return [content[start:end] for start, end in pairwise(self.starts.tolist())]

    @property
    def filled(self) -> NDArray[np.bool_]:
        """[rows] Which rows have a value."""
        return np.diff(self.starts) > 0

    def take(self, rows: NDArray[np.int64]) -> "Column":
        """The column of the given rows."""
        return Column.of_encoded([self._encoded(row) for row in rows])


@dataclass(frozen=True)
class Category:
    """A class as the data describes it."""

    name: str
    """The class's name. Splits, data sets and models match their classes by it."""
    id: int | str
    """The data's own id of the class, which predictions carry."""
    extra: dict[str, Any] = field(default_factory=dict)
    """The class's other keys under COCO's names, such as `keypoints`, `skeleton` and `supercategory`."""


@dataclass(frozen=True)
class Annotation:
    """One object as a kind reads it, in the pixels of the upright image."""

    category: Category
    """The object's class."""
    size: tuple[int, int]
    """The width and height of the object's image."""
    box: tuple[float, float, float, float] | None
    """The box as x0, y0, x1, y1. None if the data gives none, and a kind has to supply the bounds."""
    columns: Mapping[str, Column | Sequence[Any]]
    """For each key, the values of all objects of the table. `get` reads this object's."""
    row: int = 0
    """The object's position in `columns`, and in its table's arrays."""

    def get(self, key: str) -> Any:
        """The annotation's own `key`, or that of its `attributes`, as JSON holds it; None if it is unknown.

        Whatever the format, `keypoints` is a flat list of x, y and visibility, and `segmentation` is a list
        of polygons or a run-length mask, both as in COCO.
        """
        column = self.columns.get(key)
        return None if column is None else column[self.row]


@dataclass(frozen=True)
class Table:
    """One split: I images and their N objects, sorted by image. `len(table)` is I."""

    categories: list[Category]
    """The classes that this split labels."""

    paths: Column
    """[I] The image files."""
    image_ids: Column
    """[I] The data's own ids of the images."""
    sizes: NDArray[np.int32]
    """[I, 2] The width and height of each upright image."""
    listed: NDArray[np.bool_]
    """[I] Whether the image's objects are listed. False if it has only tags."""
    tags: Column
    """[I] The positions in `categories` of classes that are present, besides those of the image's objects."""
    starts: NDArray[np.int64]
    """[I + 1] Image i has the objects from `starts[i]` up to, but without, `starts[i + 1]`."""

    category: NDArray[np.int32]
    """[N] The position of each object's class in `categories`."""
    box: NDArray[np.float64]
    """[N, 4] x0, y0, x1, y1 in pixels. NaN where a kind has to supply the bounds."""
    area: NDArray[np.float64]
    """[N] Each object's area in pixels: the data's or, where it gives none, that of the box."""
    crowd: NDArray[np.bool_]
    """[N] Whether it is a region to ignore, which makes its class present but is not trained on or scored."""
    columns: dict[str, Column]
    """[N] Every other key of the annotations, under COCO's names, with `attributes` flattened."""
    area_given: NDArray[np.bool_] = field(default_factory=lambda: np.ones(0, bool))
    """[N] Whether `area` is the data's own, and not taken from the box. Left out: all are."""
    provenance: Column = field(default_factory=lambda: Column.of([]))
    """[I] Where people have not labelled all of an image: the classes that models `searched` for, those that
    are still `unknown`, and the `doubts`. `obj2seq label` records it. Left out: people labelled all."""

    def __post_init__(self) -> None:
        if not len(self.area_given):
            object.__setattr__(self, "area_given", np.ones(len(self.area), bool))
        if not len(self.provenance):
            empty = Column(np.zeros(len(self) + 1, np.int64), np.zeros(0, np.uint8))
            object.__setattr__(self, "provenance", empty)

    def __len__(self) -> int:
        return len(self.sizes)

    @property
    def image_of_object(self) -> NDArray[np.int64]:
        """[N] The position of each object's image."""
        return np.repeat(np.arange(len(self)), np.diff(self.starts))

    def rows(self, image: int) -> range:
        """The positions of an image's objects."""
        return range(self.starts[image], self.starts[image + 1])

    def annotation(self, row: int) -> Annotation:
        """The object at a position, as kinds read it."""
        width, height = self.sizes[self.starts.searchsorted(row, "right") - 1].tolist()
        x0, y0, x1, y1 = self.box[row].tolist()
        box = None if math.isnan(x0) else (x0, y0, x1, y1)
        return Annotation(self.categories[self.category[row]], (width, height), box, self.columns, row)

    def present(self, image: int) -> set[int]:
        """Positions in `categories` of the classes in an image. All others of this table are absent."""
        of_objects = self.category[self.starts[image] : self.starts[image + 1]]
        return {*of_objects.tolist(), *(self.tags[image] or [])}

    def take(self, images: Sequence[int] | NDArray[np.int64]) -> "Table":
        """The table of the given images."""
        chosen = np.asarray(images, np.int64)
        starts, rows = _gather(self.starts, chosen)
        return replace(
            self,
            paths=self.paths.take(chosen),
            image_ids=self.image_ids.take(chosen),
            sizes=self.sizes[chosen],
            listed=self.listed[chosen],
            tags=self.tags.take(chosen),
            provenance=self.provenance.take(chosen),
            starts=starts,
            category=self.category[rows],
            box=self.box[rows],
            area=self.area[rows],
            area_given=self.area_given[rows],
            crowd=self.crowd[rows],
            columns={key: column.take(rows) for key, column in self.columns.items()},
        )
