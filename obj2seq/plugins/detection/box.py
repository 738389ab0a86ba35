"""The box, which every object has."""

from typing import Any

import torch
from torch import Tensor

from obj2seq.tasks import (
    ALL_CHANGES,
    Affine,
    Annotation,
    Category,
    Estimate,
    Frame,
    Kind,
    Pen,
    Term,
    geometry,
)
from obj2seq.tasks.results import coco_box


def _l1(estimate: Estimate, truth: Tensor, frame: Frame) -> Tensor:
    return geometry.to_unit(estimate.value - truth, frame.size).abs().sum(-1)


def _giou(estimate: Estimate, truth: Tensor, frame: Frame) -> Tensor:
    return 1 - geometry.generalised_iou(estimate.value, truth)


class Box(Kind):
    """An upright box: x0, y0, x1, y1."""

    name = "box"
    width = 4
    survives = ALL_CHANGES
    metric = "coco_boxes"

    def read(self, annotation: Annotation) -> Tensor | None:
        if self.field == "box" and annotation.box is not None:
            return torch.tensor(annotation.box)
        return super().read(annotation)

    def coco_result(self, entry: dict[str, Any], category: Category) -> dict[str, Any]:
        return {"bbox": coco_box(entry[self.field]), "score": entry["score"]}

    def draw(self, pen: Pen, written: Any, class_name: str) -> None:
        x0, y0, x1, y1 = written
        pen.line([(x0, y0), (x1, y0), (x1, y1), (x0, y1)], closed=True)

    def decode(self, logits: Tensor, frame: Frame) -> Tensor:
        return geometry.from_unit(logits.flatten(-2).sigmoid(), frame.size)

    def terms(self) -> dict[str, Term]:
        return {"l1": Term(_l1, loss=5, cost=5), "giou": Term(_giou, loss=2, cost=2)}

    def transform(self, values: Tensor, affine: Affine) -> Tensor:
        return geometry.bounds(affine(geometry.corners(values)))

    def crop(self, values: Tensor, window: Tensor) -> tuple[Tensor, Tensor]:
        clipped = geometry.clip(values, window)
        return clipped, geometry.area(clipped) > 0

    def bounds(self, value: Tensor) -> Tensor:
        return value
