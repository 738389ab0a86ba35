"""COCO's figures for masks."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pycocotools import mask as library

from obj2seq.plugins.detection import Comparison, Found, Truth, overlap_where_known, score_fields
from obj2seq.plugins.masks.encoding import run_lengths
from obj2seq.plugins.masks.kind import Mask
from obj2seq.tasks import Annotation, Evaluation
from obj2seq.tasks.run_lengths import RunLengths


def _iou(shapes: list[RunLengths], truths: list[Truth]) -> NDArray[np.float64]:
    return library.iou(shapes, [truth.shape for truth in truths], [truth.crowd for truth in truths])


class _MaskOverlap(Comparison):
    def truth(self, annotation: Annotation) -> RunLengths | None:
        mask = self.kind.whole(annotation)
        return mask if mask and library.area(mask) else None

    def found(self, entry: dict[str, Any], size: tuple[int, int]) -> Found:
        mask = run_lengths(entry[self.kind.field], size)
        return Found(mask, entry["box"], float(library.area(mask)), entry["score"])

    def overlap(self, found: Sequence[Found], truths: Sequence[Truth], name: str) -> NDArray[np.float64]:
        return overlap_where_known(found, truths, _iou)


class CocoMasks:
    """COCO's average precision and recall of masks, against the data's own at full resolution."""

    name = "coco_masks"

    def score(self, evaluation: Evaluation) -> dict[str, float]:
        return score_fields(evaluation, Mask, _MaskOverlap)
