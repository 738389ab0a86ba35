"""A data set as plain objects, which can be added to and then written in any format."""

import math
from dataclasses import dataclass
from typing import Any

import msgspec

from obj2seq.data.provenance import KEY, Box, Credits, ImageProvenance, credits_in, provenance_of
from obj2seq.tasks.table import Annotation, Category, Table


class LabelledObject(msgspec.Struct):
    """One object, in the pixels of the upright image."""

    class_name: str
    box: Box | None
    fields: dict[str, Any] = {}  # under COCO's names, as in a table's columns
    area: float | None = None
    crowd: bool = False
    labelled_by: Credits = {}

    def annotation(self, category: Category, size: tuple[int, int]) -> Annotation:
        """The object as kinds and teachers read it."""
        return Annotation(category, size, self.box, {key: [value] for key, value in self.fields.items()})


class LabelledImage(msgspec.Struct):
    """One image with all its labels. A class that they do not mention is absent."""

    path: str  # the file to copy
    name: str  # what to call the copy, unless another image has that name
    split: str
    size: tuple[int, int]
    id: int | str | None = None
    objects: list[LabelledObject] = []
    tags: list[str] = []  # classes that are present, though their objects are not listed
    provenance: ImageProvenance = msgspec.field(default_factory=ImageProvenance)


@dataclass(frozen=True)
class LabelledData:
    """A whole data set. Writers keep the order of its images."""

    categories: list[Category]
    images: list[LabelledImage]


def _object_at(table: Table, row: int) -> LabelledObject:
    values = {key: column[row] for key, column in table.columns.items()}
    fields = {key: value for key, value in values.items() if value is not None}
    if credits := credits_in(fields.get(KEY)):
        del fields[KEY]
    x0, y0, x1, y1 = table.box[row].tolist()
    return LabelledObject(
        class_name=table.categories[table.category[row]].name,
        box=None if math.isnan(x0) else (x0, y0, x1, y1),
        fields=fields,
        area=float(table.area[row]) if table.area_given[row] else None,
        crowd=bool(table.crowd[row]),
        labelled_by=credits,
    )


def image_at(table: Table, image: int, split: str) -> LabelledImage:
    """One image of a table."""
    path, (width, height) = table.paths[image], table.sizes[image].tolist()
    return LabelledImage(
        path=path,
        name=path.replace("\\", "/").rpartition("/")[2],
        split=split,
        size=(width, height),
        id=table.image_ids[image],
        objects=[_object_at(table, row) for row in table.rows(image)],
        tags=[table.categories[position].name for position in table.tags[image] or []],
        provenance=provenance_of(table, image),
    )
