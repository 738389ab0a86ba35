"""Reading the true and the predicted objects of an evaluation, for any task's metric."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from obj2seq.tasks import Annotation, Evaluation
from obj2seq.tasks.errors import UserError
from obj2seq.tasks.objects import Record


@dataclass(frozen=True)
class TrueObject:
    """An object of the task's classes in an image whose objects are listed."""

    image: int
    annotation: Annotation
    box: Sequence[float]


def true_objects(evaluation: Evaluation) -> Iterator[TrueObject]:
    """The objects that a task is scored on, crowds included. A missing box comes from another field."""
    table, classes = evaluation.truth, set(evaluation.classes)
    boxes, sizes, categories = table.box.tolist(), table.sizes.tolist(), table.category.tolist()
    for image in np.flatnonzero(table.listed).tolist():
        for row in table.rows(image):
            category = table.categories[categories[row]]
            if category.name in classes:
                box = None if math.isnan(boxes[row][0]) else tuple(boxes[row])
                annotation = Annotation(category, tuple(sizes[image]), box, table.columns, row)
                if found := box or _bounds(annotation, evaluation):
                    yield TrueObject(image, annotation, found)


def _bounds(annotation: Annotation, evaluation: Evaluation) -> list[float] | None:
    for kind in evaluation.kinds.values():
        if (value := kind.read(annotation)) is not None and (box := kind.bounds(value)) is not None:
            return box.tolist()
    return None


def read_truth(
    evaluation: Evaluation, entry: TrueObject, field: str, read: Callable[[Annotation], Any]
) -> Any:
    """`read` an object's field, naming the image if it is malformed."""
    try:
        return read(entry.annotation)
    except ValueError as error:
        raise UserError(f"{evaluation.truth.paths[entry.image]}: '{field}': {error}") from error


@contextmanager
def reading_prediction(record: Record, field: str) -> Iterator[None]:
    """Name the image if a prediction, which may come from a file, is malformed."""
    try:
        yield
    except (ValueError, TypeError, KeyError) as error:
        raise UserError(f"{record.get('image')}: a predicted '{field}' is malformed: {error}") from error
