"""The kind for rectangles at any angle."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from obj2seq.plugins.masks import decode, run_lengths
from obj2seq.plugins.oriented import code, rectangles
from obj2seq.plugins.oriented.head import OrientedHead
from obj2seq.plugins.oriented.terms import inside_loss, place_loss, shape_loss
from obj2seq.tasks import (
    ALL_CHANGES,
    Affine,
    Annotation,
    Category,
    Frame,
    Head,
    HeadSizes,
    Kind,
    Pen,
    Term,
    geometry,
)
from obj2seq.tasks.results import coco_box

_LEAST_VISIBLE = 0.6
"""Where a crop leaves less of a rectangle's bounds, the rest of it cannot be told."""


def rectangle_of(raw: Any, size: tuple[int, int]) -> rectangles.Array | None:
    """Four corners as they are, or the smallest rectangle around polygons or a run-length mask."""
    if isinstance(raw, dict):
        mask = decode(run_lengths(raw, size))
        rows = np.flatnonzero(mask.any(1))
        ends = mask[rows].argmax(1), size[0] - mask[rows, ::-1].argmax(1)
        points = np.concatenate([np.column_stack([x, y]) for x in ends for y in (rows, rows + 1)]) * 1.0
    else:
        numbers = np.concatenate([np.ravel(np.array(part, np.float64)) for part in raw])
        if len(numbers) < 6 or len(numbers) % 2:
            raise ValueError(f"{len(numbers)} numbers are neither four corners of x and y, nor a polygon")
        points = numbers.reshape(-1, 2)
    if not len(points) or not np.isfinite(points).all():
        return None
    return points if rectangles.is_parallelogram(points) else rectangles.smallest_around(points)


class OrientedBox(Kind):
    """A rectangle at any angle: its four corners in order, [4, 2]."""

    name = "oriented_box"
    width = code.WIDTH
    survives = ALL_CHANGES
    metric = "oriented_boxes"

    @classmethod
    def sources(cls, field: str, options: Any) -> list[str]:
        return [options.source] if options.source else [field, "segmentation", "rotation"]

    @classmethod
    def complete(cls, field: str, options: Any, labelled: Iterable[Annotation]) -> Any:
        # Data with a key for oriented boxes means its polygons as masks, and its other classes as upright.
        if options.source is None and all(field in annotation.columns for annotation in labelled):
            return options.model_copy(update={"source": field})
        return options

    @property
    def shape(self) -> tuple[int, ...]:
        return (4, 2)

    def rectangle(self, annotation: Annotation) -> rectangles.Array | None:
        """`read` in double precision."""
        for key in self.sources(self.field, self.options):
            raw = annotation.get(key)
            if isinstance(raw, list | dict):
                if raw:
                    return rectangle_of(raw, annotation.size)
            elif raw is not None and annotation.box is not None:
                return rectangles.turned(annotation.box, float(raw))
        return None

    def read(self, annotation: Annotation) -> Tensor | None:
        corners = self.rectangle(annotation)
        return None if corners is None else torch.from_numpy(corners).float()

    def as_label(self, written: Any, category: Category) -> dict[str, Any]:
        """A polygon, as tools show it, unless the model's own data had a key for oriented boxes."""
        corners = np.round(written, 2)
        if self.options.source in (None, "segmentation", "rotation"):
            return {"segmentation": [corners.ravel().tolist()]}
        return {self.options.source: corners.tolist()}

    def coco_result(self, entry: dict[str, Any], category: Category) -> dict[str, Any]:
        """COCO has no oriented boxes, so this is a polygon. pycocotools reads one only beside its `bbox`."""
        corners = np.reshape(entry[self.field], (-1, 2))
        box = coco_box([*corners.min(0).tolist(), *corners.max(0).tolist()])
        return {"bbox": box, "segmentation": [corners.round(2).ravel().tolist()], "score": entry["score"]}

    def draw(self, pen: Pen, written: Any, class_name: str) -> None:
        pen.line(np.reshape(written, (4, 2)).tolist(), closed=True)

    def decode(self, logits: Tensor, frame: Frame) -> Tensor:
        return code.to_corners(logits[..., 0, :], frame.box)

    def head(self, sizes: HeadSizes) -> Head:
        return OrientedHead(sizes)

    def terms(self) -> dict[str, Term]:
        return {
            "place": Term(place_loss, loss=2),
            "shape": Term(shape_loss, loss=1),
            "inside": Term(inside_loss, loss=3),
        }

    def transform(self, values: Tensor, affine: Affine) -> Tensor:
        return affine(values)

    def crop(self, values: Tensor, window: Tensor) -> tuple[Tensor, Tensor]:
        box = geometry.bounds(values)
        return values, geometry.area(geometry.clip(box, window)) > _LEAST_VISIBLE * geometry.area(box)

    def bounds(self, value: Tensor) -> Tensor:
        return geometry.bounds(value)
