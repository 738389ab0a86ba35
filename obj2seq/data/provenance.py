"""Which labels of a data set came from a model.

An object says so under its key `labelled_by`. What COCO and YOLO have no place for, such as the objects that
a teacher doubted, is in the file `labelled_by.jsonl` at the top of the data set.
"""

from collections.abc import Sequence
from typing import Annotated, Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from obj2seq.tasks.names import respellings
from obj2seq.tasks.objects import BOX
from obj2seq.tasks.table import Table

KEY = "labelled_by"
Box = tuple[float, float, float, float]
Score = Annotated[float, msgspec.Meta(ge=0, le=1)]


class Credit(msgspec.Struct):
    """The teacher of one label."""

    teacher: str
    score: Score


Credits = dict[str, Credit]
"""An object's `labelled_by`, by annotation key. With the key `box`, the object itself is a model's."""


class Doubt(msgspec.Struct):
    """A place where there may be an object."""

    class_name: str
    box: Box
    teacher: str
    score: Score


class ImageProvenance(msgspec.Struct, omit_defaults=True):
    """A row of `Table.provenance`."""

    searched: dict[str, list[str]] = {}  # by teacher, the classes whose objects it was left to find
    unknown: list[str] = []  # classes that nobody has looked for
    doubts: list[Doubt] = []

    def spelled_as(self, names: Sequence[str]) -> "ImageProvenance":
        """With the unknown and the doubtful classes under the names that a model has for them."""
        own = [*self.unknown, *(doubt.class_name for doubt in self.doubts)]
        if not own or not (changes := respellings(own, names)):
            return self
        doubts = [
            msgspec.structs.replace(doubt, class_name=changes.get(doubt.class_name, doubt.class_name))
            for doubt in self.doubts
        ]
        return ImageProvenance(self.searched, [changes.get(name, name) for name in self.unknown], doubts)


def credits_in(value: Any) -> Credits:
    """The credits in the value of a `labelled_by`. Users' own data may have that key for a person's name."""
    try:
        return msgspec.convert(value or {}, Credits)
    except msgspec.ValidationError:
        return {}


def credits_of(table: Table, row: int) -> Credits:
    """Which labels of an object came from a model."""
    return credits_in(table.columns[KEY][row]) if KEY in table.columns else {}


def provenance_of(table: Table, image: int) -> ImageProvenance:
    return msgspec.convert(table.provenance[image] or {}, ImageProvenance)


def credited_objects(table: Table) -> dict[int, Credits]:
    """By row, the objects that have a label from a model."""
    rows = np.flatnonzero(table.columns[KEY].filled).tolist() if KEY in table.columns else []
    return {row: credits for row in rows if (credits := credits_of(table, row))}


def model_labelled(table: Table) -> NDArray[np.bool_]:
    """[I] The images in which people have not listed the objects of every class."""
    images = table.provenance.filled
    found = [row for row, credits in credited_objects(table).items() if BOX in credits]
    images[table.image_of_object[found]] = True
    return images
