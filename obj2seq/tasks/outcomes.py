"""Which predicted boxes are right, image by image. Thresholds and reports start from this."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from obj2seq.tasks.curves import PrecisionRecall
from obj2seq.tasks.matching import LEAST_OVERLAP, UNMATCHED, box_overlaps, match_greedily
from obj2seq.tasks.objects import BOX, Record
from obj2seq.tasks.schema import Schema
from obj2seq.tasks.table import Table


@dataclass(frozen=True)
class ImageOutcome:
    """One image's T true objects, and its F predictions by falling score, without those that lie on crowds.

    Classes are positions in the schema's names.
    """

    true_classes: NDArray[np.int64]  # [T]
    true_boxes: NDArray[np.float64]  # [T, 4]
    classes: NDArray[np.int64]  # [F]
    boxes: NDArray[np.float64]  # [F, 4]
    scores: NDArray[np.float64]  # [F]
    matched: NDArray[np.int64]  # [F] the true object of its own class that each found, or UNMATCHED
    entries: NDArray[np.int64]  # [F] positions in the record's objects


def detected_classes(schema: Schema, table: Table) -> list[str]:
    """The classes that the model gives boxes for and the table labels."""
    if BOX not in schema.fields or not table.listed.any():
        return []
    labelled = {category.name for category in table.categories}
    has_box = schema.fields[BOX].classes.tolist()
    return [name for name in schema.names if has_box[schema.index[name]] and name in labelled]


def match_table(schema: Schema, table: Table, records: Sequence[Record]) -> dict[int, ImageOutcome]:
    """The outcome of each image whose objects are listed, at an IoU of 0.5, for the `detected_classes`."""
    index = {name: schema.index[name] for name in detected_classes(schema, table)}
    if not index:
        return {}
    class_of_category = np.array([index.get(category.name, -1) for category in table.categories], np.int64)
    return {
        image: _match_image(schema, table, image, records[image], index, class_of_category)
        for image in np.flatnonzero(table.listed).tolist()
    }


def _match_image(
    schema: Schema,
    table: Table,
    image: int,
    record: Record,
    index: dict[str, int],
    class_of_category: NDArray[np.int64],
) -> ImageOutcome:
    rows = slice(*table.starts[image : image + 2])
    row_classes, row_boxes, crowd = (
        class_of_category[table.category[rows]],
        table.box[rows],
        table.crowd[rows],
    )
    counted = ~crowd & (row_classes >= 0)
    true_classes, true_boxes = row_classes[counted], row_boxes[counted]
    if np.isnan(true_boxes).any():  # Another field has to supply these boxes.
        objects = schema.read(table, image)
        counted = np.isin(objects.classes.numpy(), class_of_category)
        true_classes, true_boxes = objects.classes.numpy()[counted], objects.box.double().numpy()[counted]

    predicted = record["objects"]
    entries = [position for position, entry in enumerate(predicted) if entry["class"] in index]
    entries.sort(key=lambda position: -predicted[position]["score"])
    classes = np.array([index[predicted[position]["class"]] for position in entries], np.int64)
    boxes = np.array([predicted[position][BOX] for position in entries], np.float64).reshape(-1, 4)
    scores = np.array([predicted[position]["score"] for position in entries], np.float64)

    matched = match_greedily(box_overlaps(boxes, true_boxes) * (classes[:, None] == true_classes))
    in_crowd = box_overlaps(boxes, row_boxes[crowd], crowd=True) * (classes[:, None] == row_classes[crowd])
    kept = (matched != UNMATCHED) | (in_crowd < LEAST_OVERLAP).all(1)
    positions = np.array(entries, np.int64)[kept]
    return ImageOutcome(
        true_classes, true_boxes, classes[kept], boxes[kept], scores[kept], matched[kept], positions
    )


@dataclass(frozen=True)
class Outcomes:
    """The outcomes of one or more images, pooled."""

    images: Sequence[ImageOutcome]

    @cached_property
    def _pooled(self) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.float64], NDArray[np.bool_]]:
        return (
            np.concatenate([image.true_classes for image in self.images]),
            np.concatenate([image.classes for image in self.images]),
            np.concatenate([image.scores for image in self.images]),
            np.concatenate([image.matched for image in self.images]) != UNMATCHED,
        )

    def curve(self, classes: Collection[int]) -> PrecisionRecall:
        """Of these classes' predictions in one list."""
        true_classes, predicted_classes, scores, hits = self._pooled
        own = np.isin(predicted_classes, list(classes))
        return PrecisionRecall.of(scores[own], hits[own], int(np.isin(true_classes, list(classes)).sum()))
