"""Precision against recall, and all that is read from it: average precision, F1 and a threshold."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

RECALLS = np.linspace(0, 1, 101)
"""The recalls at which COCO samples precision."""

_THRESHOLDS = np.arange(1, 100) / 100


@dataclass(frozen=True)
class PrecisionRecall:
    """What P thresholds, from high to low, keep of some predictions."""

    thresholds: NDArray[np.float64]  # [P] the lowest score that is kept
    kept: NDArray[np.int64]  # [P] predictions
    right: NDArray[np.int64]  # [P] those of them that are right
    count: int  # of true cases

    @classmethod
    def of(
        cls, scores: ArrayLike, hits: ArrayLike, count: int, split_ties: bool = False
    ) -> "PrecisionRecall":
        """From [N] scores in any order, whether each is right, and the number of true cases.

        No threshold can part equal scores, so they make one point. With `split_ties` each prediction makes a
        point, in the order given, as in COCO.
        """
        scores = np.asarray(scores, np.float64)
        order = np.argsort(-scores, kind="stable")
        falling = scores[order]
        ends = np.arange(len(order)) if split_ties else np.flatnonzero(np.diff(falling, append=-np.inf))
        return cls(falling[ends], ends + 1, np.asarray(hits, bool)[order].cumsum()[ends], count)

    @property
    def precision(self) -> NDArray[np.float64]:
        """[P]"""
        return self.right / self.kept

    @property
    def recall(self) -> NDArray[np.float64]:
        """[P]"""
        return self.right / max(self.count, 1)

    @property
    def f1(self) -> NDArray[np.float64]:
        """[P]"""
        return 2 * self.right / (self.kept + self.count)

    @property
    def envelope(self) -> NDArray[np.float64]:
        """[P] the best precision at each point's recall or a higher one."""
        return np.maximum.accumulate(self.precision[::-1])[::-1]

    @property
    def sampled(self) -> NDArray[np.float64]:
        """The envelope at each of `RECALLS`; 0 where that recall is not reached."""
        return np.append(self.envelope, 0)[self.recall.searchsorted(RECALLS)]

    def coco_average(self) -> float:
        """Average precision as COCO has it, from 0 to 1: the mean of `sampled`."""
        return float(self.sampled.mean())

    def plain_average(self) -> float:
        """Average precision as scikit-learn has it: the mean precision at the true cases."""
        return float(self.precision @ np.diff(self.recall, prepend=0))

    def voc_average(self) -> float:
        """Average precision as Pascal VOC has it: the area under the envelope."""
        return float(self.envelope @ np.diff(self.recall, prepend=0))

    def at(self, threshold: float) -> tuple[float, float, float]:
        """Precision, recall and F1 of the predictions that score `threshold` or more."""
        point = np.count_nonzero(self.thresholds >= threshold) - 1
        if point < 0:
            return 0.0, 0.0, 0.0
        return float(self.precision[point]), float(self.recall[point]), float(self.f1[point])

    def steady_threshold(self) -> float | None:
        """A threshold, in hundredths, whose F1 should hold on other images. None if none finds anything.

        The very best F1 lies at one object's score, at the edge of a gap, and a single object can move it
        far. So this is the middle one of all thresholds that do about as well.
        """
        points = np.searchsorted(-self.thresholds, -_THRESHOLDS, "right")
        f1 = np.append(0, self.f1)[points]
        if not f1.any():
            return None
        # One error costs about 1 / (2 * count) of F1.
        tolerance = 0.01 + 0.6 / self.count
        good = _THRESHOLDS[f1 >= (1 - tolerance) * f1.max()]
        return float(good[len(good) // 2])
