"""COCO's figures for keypoints."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from obj2seq.plugins.detection import Comparison, Found, Truth, score_fields
from obj2seq.plugins.pose.keypoints import Keypoints, as_points, pose_score
from obj2seq.tasks import Annotation, Evaluation


class _Similarity(Comparison):
    caps = (20,)
    sizes = "ml"
    share_of_box = 0.53  # Ultralytics' factor. The whole box would forgive larger errors than COCO does.

    def truth(self, annotation: Annotation) -> NDArray[np.float64] | None:
        points = self.kind.points(annotation)
        own = None if points is None else points[self.kind.slots(annotation.category.name)]
        return own if own is not None and own[:, 2].any() else None

    def found(self, entry: dict[str, Any], size: tuple[int, int]) -> Found:
        points = as_points(entry[self.kind.field], len(self.kind.skeleton(entry["class"]).names))
        area = np.ptp(points[:, :2], axis=0).prod() if np.isfinite(points).all() else 0
        return Found(points[:, :2], entry["box"], float(area), pose_score(entry["score"], points))

    def overlap(self, found: Sequence[Found], truths: Sequence[Truth], name: str) -> NDArray[np.float64]:
        points = np.stack([one.shape for one in found])
        spreads = (2 * np.array(self.kind.sigmas)[self.kind.slots(name)]) ** 2
        columns = []
        for truth in truths:
            if truth.shape is None:
                # As in COCO, an object without points absorbs those in its box and a box's size around it.
                low, high = np.reshape(truth.box, (2, 2))
                error = points - points.clip(2 * low - high, 2 * high - low)
                labelled = np.ones(len(spreads), bool)
            else:
                error, labelled = points - truth.shape[:, :2], truth.shape[:, 2] > 0
            exponent = np.square(error).sum(-1) / spreads / (truth.area + np.spacing(1)) / 2
            columns.append(np.exp(-exponent[:, labelled]).mean(1))
        return np.stack(columns, 1)


class CocoKeypoints:
    """COCO's average precision and recall by OKS. Poses rank by score times mean point confidence."""

    name = "coco_keypoints"

    def score(self, evaluation: Evaluation) -> dict[str, float]:
        return score_fields(evaluation, Keypoints, _Similarity)
