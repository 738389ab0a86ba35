"""The kind for instance masks."""

from typing import Any

import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from obj2seq.plugins.detection import enlarged
from obj2seq.plugins.masks import distances, encoding, patches
from obj2seq.plugins.masks.head import MaskHead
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

_COARSE = 8
"""A model that emits one number at a time gives a bitmap of so many cells a side."""


class Mask(Kind):
    """An object's pixels: a frame and a bitmap over it (see `patches`), written as COCO's run lengths."""

    name = "mask"
    width = _COARSE**2
    survives = ALL_CHANGES
    metric = "coco_masks"

    class Options(Kind.Options):
        resolution: int = Field(32, ge=8, le=512, multiple_of=2)
        """The side of each object's bitmap."""

    @classmethod
    def sources(cls, field: str, options: Any) -> list[str]:
        return [options.source] if options.source else list(dict.fromkeys([field, "segmentation"]))

    @property
    def shape(self) -> tuple[int, ...]:
        return (patches.FRAME + self.options.resolution**2,)

    def region(self, frame: Frame) -> Tensor:
        """The box that a predicted bitmap spans."""
        return enlarged(frame.box.detach(), 1.2)

    def whole(self, annotation: Annotation) -> encoding.RunLengths | None:
        """The true mask at the image's own resolution."""
        raw = self.find(annotation)
        return encoding.run_lengths(raw, annotation.size) if raw else None

    def read(self, annotation: Annotation) -> Tensor | None:
        if not (raw := self.find(annotation)):
            return None
        if isinstance(raw, dict):
            return patches.of_patch(encoding.decode_patch(raw, annotation.size), self.options.resolution)
        return patches.of_polygons(encoding.polygons_of(raw), self.options.resolution)

    def write(self, value: Tensor, class_name: str, size: tuple[int, int]) -> encoding.RunLengths:
        patch, corner = patches.pasted(value, size)
        return encoding.encode(patch > 0.5, corner, size)

    def as_label(self, written: Any, category: Category) -> dict[str, Any]:
        # Other tools look for an object's mask under COCO's key.
        return {self.options.source or ("segmentation" if self.field == "mask" else self.field): written}

    def coco_result(self, entry: dict[str, Any], category: Category) -> dict[str, Any]:
        return {"segmentation": entry[self.field], "score": entry["score"]}

    def draw(self, pen: Pen, written: Any, class_name: str) -> None:
        if isinstance(written, dict):
            height, width = written["size"]
            patch = encoding.decode_patch(written, (width, height))
            pen.region(patch.pixels, patch.corner)
        else:
            for polygon in encoding.polygons_of(written):
                pen.line(polygon.tolist(), closed=True)

    def decode(self, logits: Tensor, frame: Frame) -> Tensor:
        side = self.options.resolution
        fine = F.interpolate(logits.reshape(-1, 1, _COARSE, _COARSE), (side, side), mode="bilinear")
        return patches.over_box(self.region(frame), fine.reshape(*logits.shape[:-2], side * side).sigmoid())

    def head(self, sizes: HeadSizes) -> Head:
        return MaskHead(sizes, self.options.resolution, self.region)

    def terms(self) -> dict[str, Term]:
        return {
            "cross_entropy": Term(distances.cross_entropy, loss=3),
            "focal": Term(distances.focal, loss=0),
            "dice": Term(distances.dice, loss=2),
        }

    def transform(self, values: Tensor, affine: Affine) -> Tensor:
        return patches.moved(values, affine)

    def crop(self, values: Tensor, window: Tensor) -> tuple[Tensor, Tensor]:
        box = patches.bounds(values)
        clipped = geometry.clip(box, window)
        if (cut := (clipped != box).any(1)).any():
            values, framed = values.clone(), patches.over_box(clipped[cut], values[cut, patches.FRAME :])
            values[cut] = patches.over_box(clipped[cut], patches.resampled(values[cut], framed))
        return values, (geometry.area(clipped) > 0) & values[:, patches.FRAME :].any(1)

    def bounds(self, value: Tensor) -> Tensor:
        return patches.bounds(value)
