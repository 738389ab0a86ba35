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

    starts: NDArray[np.int64]  # [rows + 1]
    content: NDArray[np.uint8]

    @classmethod
    def of(cls, values: Iterable[Any]) -> "Column":
        return cls.of_encoded([b"" if value is None else to_json(value) for value in values])

    @classmethod
    def of_encoded(cls, rows: Sequence[bytes]) -> "Column":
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
        content = self.content.tobytes()
        return [content[start:end] for start, end in pairwise(self.starts.tolist())]

    @property
    def filled(self) -> NDArray[np.bool_]:
        return np.diff(self.starts) > 0

    def take(self, rows: NDArray[np.int64]) -> "Column":
        return Column.of_encoded([self._encoded(row) for row in rows])


@dataclass(frozen=True)
class Category:
    """A class as the data describes it."""

    name: str
    id: int | str
    extra: dict[str, Any] = field(default_factory=dict)  # the file's other keys, under COCO's names


@dataclass(frozen=True)
class Annotation:
    """One object as a kind reads it, in the pixels of the upright image."""

    category: Category
    size: tuple[int, int]  # the image's width and height
    box: tuple[float, float, float, float] | None  # x0, y0, x1, y1
    columns: Mapping[str, Column | Sequence[Any]]
    row: int = 0

    def get(self, key: str) -> Any:
        """The annotation's own `key`, or that of its `attributes`; None if it is unknown."""
        column = self.columns.get(key)
        return None if column is None else column[self.row]


@dataclass(frozen=True)
class Table:
    """I images and their N objects, sorted by image."""

    categories: list[Category]

    paths: Column  # [I] image files
    image_ids: Column  # [I] the data's own ids
    sizes: NDArray[np.int32]  # [I, 2] upright width and height
    listed: NDArray[np.bool_]  # [I] the image's objects are listed; False if it has only tags
    tags: Column  # [I] positions in `categories` of classes that are present, besides those of its objects
    starts: NDArray[np.int64]  # [I + 1] image i has the objects starts[i] to starts[i + 1]

    category: NDArray[np.int32]  # [N] position in `categories`
    box: NDArray[np.float64]  # [N, 4] x0, y0, x1, y1; NaN where a kind has to supply the bounds
    area: NDArray[np.float64]  # [N]
    crowd: NDArray[np.bool_]  # [N] a region to ignore: it makes its class present, but is no object
    columns: dict[str, Column]  # [N] every other key, under COCO's names, with `attributes` flattened

    def __len__(self) -> int:
        return len(self.sizes)

    @property
    def image_of_object(self) -> NDArray[np.int64]:
        return np.repeat(np.arange(len(self)), np.diff(self.starts))

    def rows(self, image: int) -> range:
        return range(self.starts[image], self.starts[image + 1])

    def annotation(self, row: int) -> Annotation:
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
            starts=starts,
            category=self.category[rows],
            box=self.box[rows],
            area=self.area[rows],
            crowd=self.crowd[rows],
            columns={key: column.take(rows) for key, column in self.columns.items()},
        )
