"""The kind for panoptic segments."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor

from obj2seq.plugins.detection import enlarged
from obj2seq.plugins.masks import Mask, decode_patch, encode, patches
from obj2seq.plugins.masks.encoding import trimmed
from obj2seq.plugins.panoptic.files import read_segment
from obj2seq.plugins.panoptic.head import AttentionMapHead
from obj2seq.plugins.panoptic.published import detr_names
from obj2seq.tasks import Annotation, Category, Frame, Head, HeadSizes, Objects, Term, geometry
from obj2seq.tasks.run_lengths import RunLengths

_SMALLEST_SEGMENT = 5
"""Pixels, as in DETR."""


def is_stuff(category: Category) -> bool:
    return category.extra.get("isthing", 1) in (0, "0")


class Segment(Mask):
    """A thing's or a stuff's visible pixels. Once an image is finished, a value is a mask of its size."""

    name = "segment"
    metric = "panoptic_quality"

    class Options(Mask.Options):
        resolution: int = Field(64, ge=8, le=512, multiple_of=2)
        """The side of each segment's bitmap."""
        threshold: float = Field(0.4, ge=0, le=1)
        """The lowest score of an object that gets a segment."""
        stuff: list[str] | None = None
        """The classes with one segment an image. Left out: those that the data marks `isthing: 0`."""
        published: bool = False
        """DETR's head and merging exactly: masks span the image, and neither boxes nor scores guide them."""

    @classmethod
    def sources(cls, field: str, options: Any) -> list[str]:
        return [options.source or field]

    @classmethod
    def complete(cls, field: str, options: Any, labelled: Iterable[Annotation]) -> Any:
        if options.stuff is not None:
            return options
        stuff = {annotation.category.name for annotation in labelled if is_stuff(annotation.category)}
        return options.model_copy(update={"stuff": sorted(stuff)})

    @staticmethod
    def head_weights(foreign: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The published head's state, from that of transformers' DetrForSegmentation or of DETR's own."""
        return {
            f"{ours}.{part}": foreign[f"{name}.{part}"]
            for ours, names in detr_names().items()
            for name in names
            for part in ("weight", "bias")
            if f"{name}.{part}" in foreign
        }

    def region(self, frame: Frame) -> Tensor:
        image = torch.cat([torch.zeros_like(frame.size), frame.size], -1)
        if self.options.published:
            return image.expand_as(frame.box)
        return enlarged(geometry.clip(super().region(frame), image), 1)

    def describe_class(self, class_name: str) -> dict[str, Any]:
        return {"isthing": int(class_name not in (self.options.stuff or []))}

    def whole(self, annotation: Annotation) -> RunLengths | None:
        raw = self.find(annotation)
        if not (isinstance(raw, dict) and "file" in raw):
            return super().whole(annotation)
        try:
            segment_id = int(raw["id"])
        except (KeyError, TypeError, ValueError, OverflowError):
            raise ValueError(f"a segment of {raw['file']} has no whole number as its `id`") from None
        return read_segment(str(raw["file"]), segment_id, annotation.size)

    def read(self, annotation: Annotation) -> Tensor | None:
        if (mask := self.whole(annotation)) is None:
            return None
        return patches.of_patch(decode_patch(mask, annotation.size), self.options.resolution)

    def write(self, value: Tensor, class_name: str, size: tuple[int, int]) -> RunLengths:
        if value.dtype == torch.bool:
            patch = trimmed(value.numpy())
            return encode(patch.pixels, patch.corner, size)
        return super().write(value, class_name, size)

    def head(self, sizes: HeadSizes) -> Head:
        return AttentionMapHead(sizes, self.options.resolution, self.region, self.options.published)

    def terms(self) -> dict[str, Term]:
        terms = super().terms()
        return {"focal": replace(terms["focal"], loss=20), "dice": terms["dice"]}

    def _owners(
        self, objects: Objects, rows: list[int], size: tuple[int, int]
    ) -> tuple[NDArray[np.int32], dict[int, tuple[slice, slice]]]:
        """The row that wins each pixel, or -1; and the window of each row that won enough to stay."""
        owner, best = np.full(size[::-1], -1, np.int32), np.zeros(size[::-1], np.float32)
        needed, windows = dict.fromkeys(rows, _SMALLEST_SEGMENT), {}
        for row in rows:
            patch = patches.pasted(objects.fields[self.field][row], size)
            claim, window = patch.pixels, patch.window
            if not self.options.published:
                # A repeat of a better object wins only scraps, and is dropped for that.
                needed[row] = max(needed[row], int(np.count_nonzero(claim > 0.5)) // 2)
                claim = claim * (claim > 0.1) * float(objects.score[row])
            wins = claim > best[window]
            np.copyto(best[window], claim, where=wins)
            np.copyto(owner[window], row, where=wins)
            windows[row] = window
        kept = (row for row in rows if np.count_nonzero(owner[windows[row]] == row) >= needed[row])
        return owner, {row: windows[row] for row in kept}

    def finish(self, objects: Objects, size: tuple[int, int], names: list[str]) -> Objects:
        """Give each pixel to the object that claims it most, and join the segments of each stuff."""
        is_candidate = objects.known[self.field] & (objects.score >= self.options.threshold)
        rows = is_candidate.nonzero()[:, 0].tolist()
        owner, windows = self._owners(objects, rows, size)
        if len(windows) < len(rows):  # The others can only gain pixels, so one more round is enough.
            owner, windows = self._owners(objects, list(windows), size)
        # NumPy's zeros take no memory until written to, and most pixels never are.
        masks = np.zeros((len(objects), *size[::-1]), bool)
        known = torch.zeros(len(objects), dtype=torch.bool)
        stuff, first = set(self.options.stuff or []), dict[str, int]()
        for row in sorted(windows, key=lambda row: -float(objects.score[row])):
            name = names[int(objects.classes[row])]
            joined = first.setdefault(name, row) if name in stuff else row
            masks[joined][windows[row]] |= owner[windows[row]] == row
            known[joined] = True
        finished = objects.with_fields({self.field: torch.from_numpy(masks)})
        return replace(finished, known=objects.known | {self.field: known})
