"""What is known of an image, and what is still known of the part of it that a sample shows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from obj2seq.data.provenance import credits_of, provenance_of
from obj2seq.data.teacher_weights import TeacherWeight, weighted, with_doubts
from obj2seq.tasks import Affine, Objects, Table
from obj2seq.tasks.objects import BOX
from obj2seq.tasks.schema import Schema

Window = tuple[int, int, int, int]

_THINNEST = 2.0
"""Pixels. What a crop leaves of an object is a sliver if it is thinner than this."""


@dataclass(frozen=True)
class Labels:
    """An image's labels, in its own pixels. Classes are positions in the schema."""

    objects: Objects
    regions: list[tuple[int, list[float]]]  # the class and box of crowds, and of objects that no task finds
    tags: frozenset[int]  # classes that are there, nobody knows where
    unknown: frozenset[int] = frozenset()  # classes of its table that nobody has looked for in this image

    @property
    def classes(self) -> set[int]:
        return {*self.objects.classes.tolist(), *(position for position, _ in self.regions), *self.tags}

    @classmethod
    def read(cls, schema: Schema, table: Table, image: int, teacher_weight: TeacherWeight = 1) -> "Labels":
        def known(categories: Sequence[int] | set[int]) -> set[int]:
            names = (table.categories[category].name for category in categories)
            return {schema.index[name] for name in names if name in schema.index}

        objects, rows = schema.read_with_rows(table, image)
        regions = [
            (position, table.box[row].tolist())
            for row in table.rows(image)
            if (table.crowd[row] or not schema.fields) and not np.isnan(table.box[row, 0])
            for position in known([table.category[row]])
        ]
        located = {*objects.classes.tolist(), *(position for position, _ in regions)}
        tags = known(table.present(image)) - (located if table.listed[image] else set())
        provenance = provenance_of(table, image).spelled_as(schema.names)
        objects = weighted(objects, schema, [credits_of(table, row) for row in rows], teacher_weight)
        unknown = provenance.unknown
        if schema.fields:
            objects = with_doubts(objects, schema, provenance.doubts)
        else:
            unknown = [*unknown, *(doubt.class_name for doubt in provenance.doubts)]
        positions = frozenset(schema.index[name] for name in unknown if name in schema.index)
        return cls(objects, regions, frozenset(tags), positions)


@dataclass(frozen=True)
class VisibleLabels:
    """The labels of what a canvas shows. A class that the table labels and `possible` lacks is absent."""

    objects: Objects
    present: set[int]
    possible: set[int]  # present, or perhaps so
    unlisted: set[int]  # there may be more of them than `objects` has

    @staticmethod
    def join(parts: Sequence["VisibleLabels"]) -> "VisibleLabels":
        if len(parts) == 1:
            return parts[0]
        return VisibleLabels(
            Objects.join([part.objects for part in parts]),
            set().union(*(part.present for part in parts)),
            set().union(*(part.possible for part in parts)),
            set().union(*(part.unlisted for part in parts)),
        )


@dataclass(frozen=True)
class Cropping:
    """The rules by which labels follow a picture onto a canvas."""

    schema: Schema
    least_visible: float | None  # None: as published, whatever is left of a box counts
    crowds_are_background: bool

    def _shows(self, box: list[float], window: Window) -> tuple[bool, bool]:
        """Whether any of a box is in the window, and whether more than a sliver is."""
        x0, y0, x1, y1 = box
        width = min(x1, window[2]) - max(x0, window[0])
        height = min(y1, window[3]) - max(y0, window[1])
        if width <= 0 or height <= 0 or self.least_visible is None:
            return (width > 0 and height > 0,) * 2
        thin = width < min(_THINNEST, (x1 - x0) / 2) or height < min(_THINNEST, (y1 - y0) / 2)
        return True, not thin and width * height >= self.least_visible * (x1 - x0) * (y1 - y0)

    def follow(
        self, labels: Labels, matrix: NDArray[np.float64], window: Window, whole: bool
    ) -> VisibleLabels:
        """Map labels by `matrix`, [2, 3], and keep those in `window`, which may show the `whole` image.

        An object of which only a sliver is left is dropped, but its class does not count as absent.
        """
        present = set(labels.tags if whole else ())
        possible, unlisted = {*labels.tags, *labels.unknown}, {*labels.tags, *labels.unknown}

        def note(position: int, box: list[float], weight: float = 1) -> bool:
            some, enough = self._shows(box, window)
            if some:
                possible.add(position)
            if enough and weight:
                present.add(position)
            return enough

        for position, box in labels.regions:
            ends = np.sort(np.reshape(box, (2, 2)) @ matrix[:, :2].T + matrix[:, 2], 0)
            if note(position, ends.ravel().tolist()) and not self.crowds_are_background:
                unlisted.add(position)
        objects = labels.objects
        if len(objects):
            objects = self.schema.transform(objects, Affine(torch.from_numpy(matrix.astype(np.float32))))
            weights = objects.weights[BOX].tolist() if BOX in objects.weights else [1] * len(objects)
            entries = zip(objects.classes.tolist(), objects.fields[BOX].tolist(), weights, strict=True)
            kept = [row for row, entry in enumerate(entries) if note(*entry)]
            if len(kept) < len(objects):
                rows = torch.from_numpy(np.array(kept, np.int64))
                objects = objects.map(lambda tensor: tensor.index_select(0, rows))
            objects = self.schema.crop(objects, torch.from_numpy(np.array(window, np.float32)))
        return VisibleLabels(objects, present, possible, unlisted)
