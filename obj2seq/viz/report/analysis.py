"""What a report says of predictions: curves and thresholds by class, confusions, and errors by image."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from obj2seq.tasks import Table
from obj2seq.tasks.curves import PrecisionRecall
from obj2seq.tasks.matching import UNMATCHED, box_overlaps, match_greedily
from obj2seq.tasks.objects import Record
from obj2seq.tasks.outcomes import ImageOutcome, Outcomes, detected_classes, match_table
from obj2seq.tasks.schema import Schema

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Confusion = Counter[tuple[str | None, str | None]]
"""How often each true class was predicted as each class. None is the background."""

_WITHOUT_A_BEST = 0.5
"""The threshold at which errors are counted if no prediction is right."""


@dataclass(frozen=True)
class Summary:
    """What the report keeps of a precision-recall curve. Figures are from 0 to 1."""

    name: str
    count: int  # of true cases
    precisions: Floats  # the best at each of RECALLS or beyond
    average: float
    threshold: float | None  # the best; None if no prediction is right
    precision: float  # this and the next two are at `threshold`
    recall: float
    f1: float
    stored: float | None = None  # the model's own threshold
    stored_f1: float = 0.0


def _summary(name: str, curve: PrecisionRecall, average: float, stored: float | None = None) -> Summary:
    best = curve.steady_threshold()
    precision, recall, f1 = (0.0, 0.0, 0.0) if best is None else curve.at(best)
    stored_f1 = 0.0 if stored is None else curve.at(stored)[2]
    return Summary(name, curve.count, curve.sampled, average, best, precision, recall, f1, stored, stored_f1)


@dataclass(frozen=True)
class Errors:
    """One image's errors, as class names. An object of the wrong class is both missed and false."""

    missed: list[str]
    false: list[str]
    missed_boxes: Sequence[Sequence[float]] = ()  # in the order of `missed`; tags have none
    false_boxes: Sequence[Sequence[float]] = ()

    def __len__(self) -> int:
        return len(self.missed) + len(self.false)


@dataclass(frozen=True)
class Analysis:
    """Of objects or of tags."""

    classes: list[Summary]  # the most frequent first
    overall: Summary  # of all classes' predictions in one list
    thresholds: dict[str, float]  # by class, at which errors and confusions are counted
    errors: dict[int, Errors]  # by image
    confusion: Confusion = field(default_factory=Counter)

    @property
    def has_stored(self) -> bool:
        """Whether the model has thresholds of its own."""
        return any(entry.stored is not None for entry in self.classes)


def _by_frequency(classes: list[Summary]) -> list[Summary]:
    return sorted(classes, key=lambda entry: -entry.count)


def _errors(image: ImageOutcome, kept: NDArray[np.bool_], names: list[str]) -> tuple[Errors, Confusion]:
    """The errors among the `kept` predictions. A false object that lies on a missed one is a confusion."""
    is_right = kept & (image.matched != UNMATCHED)
    false = np.flatnonzero(kept & ~is_right)
    missed = np.setdiff1d(np.arange(len(image.true_classes)), image.matched[is_right])
    errors = Errors(
        [names[position] for position in image.true_classes[missed]],
        [names[position] for position in image.classes[false]],
        image.true_boxes[missed].tolist(),
        image.boxes[false].tolist(),
    )

    confusion: Confusion = Counter((names[position],) * 2 for position in image.classes[is_right])
    lies_on = match_greedily(box_overlaps(image.boxes[false], image.true_boxes[missed])).tolist()
    for predicted, true in zip(errors.false, lies_on, strict=True):
        confusion[None if true == UNMATCHED else errors.missed[true], predicted] += 1
    for true in set(range(len(missed))).difference(lies_on):
        confusion[errors.missed[true], None] += 1
    return errors, confusion


def analyse_objects(
    schema: Schema, table: Table, records: Sequence[Record], stored: Mapping[str, float] | None = None
) -> Analysis | None:
    """None if the model finds no objects or the data lists none.

    Errors are counted at the `stored` thresholds, and for a class without one at the best single threshold.
    """
    images, stored = match_table(schema, table, records), stored or {}
    if not any(len(image.true_classes) for image in images.values()):
        return None
    names, outcomes = detected_classes(schema, table), Outcomes(list(images.values()))
    classes = []
    for name in names:
        curve = outcomes.curve([schema.index[name]])
        classes.append(_summary(name, curve, curve.coco_average(), stored.get(name)))
    curve = outcomes.curve([schema.index[name] for name in names])
    overall = _summary("all classes", curve, curve.coco_average())

    thresholds = {name: stored.get(name, overall.threshold or _WITHOUT_A_BEST) for name in names}
    by_position = np.array([thresholds.get(name, np.inf) for name in schema.names])
    errors: dict[int, Errors] = {}
    confusion: Confusion = Counter()
    for number, image in images.items():
        errors[number], pairs = _errors(image, image.scores >= by_position[image.classes], schema.names)
        confusion.update(pairs)
    return Analysis(_by_frequency(classes), overall, thresholds, errors, confusion)


def analyse_tags(schema: Schema, table: Table, records: Sequence[Record]) -> Analysis | None:
    """None if no class of the data was given a probability."""
    scored: set[str] = set().union(*(record.get("labels", ()) for record in records))
    scored &= {category.name for category in table.categories}
    names = [name for name in schema.names if name in scored]
    if not names:
        return None
    truth = np.zeros((len(table), len(names)), bool)
    scores = np.zeros((len(table), len(names)))
    for image, record in enumerate(records):
        present = {table.categories[position].name for position in table.present(image)}
        labels = record.get("labels", {})
        truth[image] = [name in present for name in names]
        scores[image] = [labels.get(name, 0.0) for name in names]

    def summary(name: str, columns: int | slice) -> Summary:
        hits = truth[:, columns].ravel()
        curve = PrecisionRecall.of(scores[:, columns].ravel(), hits, int(hits.sum()))
        return _summary(name, curve, curve.plain_average())

    classes = [summary(name, column) for column, name in enumerate(names)]
    overall = summary("all classes", slice(None))
    threshold = overall.threshold or _WITHOUT_A_BEST
    errors = {}
    for image, (is_true, is_said) in enumerate(zip(truth, scores >= threshold, strict=True)):
        missed = [names[column] for column in np.flatnonzero(is_true & ~is_said)]
        false = [names[column] for column in np.flatnonzero(is_said & ~is_true)]
        errors[image] = Errors(missed, false)
    return Analysis(_by_frequency(classes), overall, dict.fromkeys(names, threshold), errors)
