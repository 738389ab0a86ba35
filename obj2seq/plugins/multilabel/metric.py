"""Mean average precision and F1 over the classes of whole images."""

from typing import SupportsFloat

import numpy as np

from obj2seq.tasks import Evaluation
from obj2seq.tasks.curves import PrecisionRecall

THRESHOLD = 0.5
"""F1 counts a class as predicted from this probability on."""


def _harmonic_mean(precision: float, recall: float) -> float:
    return 2 * precision * recall / (precision + recall) if precision + recall else 0.0


class MultiLabel:
    """mAP, and F1 per class (CF1) and overall (OF1), of the classes in each image."""

    name = "multilabel"

    def score(self, evaluation: Evaluation) -> dict[str, float]:
        table, classes = evaluation.truth, evaluation.classes
        column = {name: position for position, name in enumerate(classes)}
        present = np.zeros((len(table), len(classes)), bool)
        scores = np.zeros(present.shape)
        for image, record in enumerate(evaluation.records):
            names = (table.categories[position].name for position in table.present(image))
            present[image, [column[name] for name in names if name in column]] = True
            labels = record.get("labels") or {}
            scores[image] = [labels.get(name, 0.0) for name in classes]
        scores[~np.isfinite(scores)] = 0
        occurs = present.any(0)
        if not occurs.any():
            return {}

        curves = [
            PrecisionRecall.of(scores[:, c], present[:, c], int(present[:, c].sum()))
            for c in np.flatnonzero(occurs)
        ]
        predicted = scores >= THRESHOLD
        hits, claimed, actual = (predicted & present).sum(0), predicted.sum(0), present.sum(0)
        figures: dict[str, SupportsFloat] = {
            "mAP": np.mean([curve.plain_average() for curve in curves]),
            "mAP_VOC": np.mean([curve.voc_average() for curve in curves]),
            "CF1": _harmonic_mean(
                np.mean(hits[occurs] / claimed[occurs].clip(1)), np.mean(hits[occurs] / actual[occurs])
            ),
            "OF1": _harmonic_mean(hits.sum() / np.maximum(claimed.sum(), 1), hits.sum() / actual.sum()),
        }
        return {name: 100 * float(value) for name, value in figures.items()}
