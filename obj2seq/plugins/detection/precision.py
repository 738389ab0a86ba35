"""COCO's average precision and recall for any measure of overlap: boxes, points, masks, or a plugin's own."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from obj2seq.plugins.detection.objects import read_truth, reading_prediction, true_objects
from obj2seq.tasks import Annotation, Evaluation, Kind
from obj2seq.tasks.curves import PrecisionRecall
from obj2seq.tasks.matching import UNMATCHED, box_overlaps, match_greedily

_OVERLAPS = np.linspace(0.5, 0.95, 10)
_AREAS = {"": (0, math.inf), "s": (0, 32**2), "m": (32**2, 96**2), "l": (96**2, math.inf)}


class Truth(NamedTuple):
    """A true object. Where it is a crowd or its `shape` is unknown, what matches it is ignored."""

    shape: Any
    box: Sequence[float]
    area: float
    crowd: bool


class Found(NamedTuple):
    """A predicted object."""

    shape: Any
    box: Sequence[float]
    area: float
    score: float


def box_overlap(found: Sequence[Found], truths: Sequence[Truth]) -> NDArray[np.float64]:
    """The IoU of all pairs of boxes; with a crowd, the share of the predicted box that lies in it."""
    crowd = [truth.crowd for truth in truths]
    return box_overlaps([one.box for one in found], [truth.box for truth in truths], crowd)


def overlap_where_known(
    found: Sequence[Found], truths: Sequence[Truth], of_shapes: Callable[[list[Any], list[Truth]], Any]
) -> NDArray[np.float64]:
    """The overlap `of_shapes` with the truths that have a shape, and that of boxes with the others."""
    overlap = box_overlap(found, truths)
    if known := [position for position, truth in enumerate(truths) if truth.shape is not None]:
        overlap[:, known] = of_shapes([one.shape for one in found], [truths[position] for position in known])
    return overlap


class Comparison:
    """How one field is compared. A subclass overrides what differs from boxes."""

    caps: tuple[int, ...] = (1, 10, 100)
    """How many predictions per image and class count. The last serves all but AR1 and AR10."""
    sizes = "sml"
    """The ranges of area that get figures of their own."""
    share_of_box = 1.0
    """How much of its box an object is taken to cover, where the data gives no area."""

    def __init__(self, kind: Any) -> None:
        self.kind = kind

    def truth(self, annotation: Annotation) -> Any:
        """The true shape, or None if it is unknown."""
        return True

    def found(self, entry: dict[str, Any], size: tuple[int, int]) -> Found:
        """A record's object that has the field, in an image of this width and height."""
        x0, y0, x1, y1 = box = entry["box"]
        return Found(None, box, (x1 - x0) * (y1 - y0), entry["score"])

    def overlap(self, found: Sequence[Found], truths: Sequence[Truth], name: str) -> NDArray[np.float64]:
        """From 0 to 1, [found, truths], for the objects of class `name` in one image."""
        return box_overlap(found, truths)


def score_fields(evaluation: Evaluation, kind: type[Kind], comparison: type[Comparison]) -> dict[str, float]:
    """Average precision for each field of a kind. Figures of the second field on carry its name."""
    figures: dict[str, float] = {}
    for position, field in enumerate(k for k in evaluation.kinds.values() if isinstance(k, kind)):
        prefix = f"{field.field}." if position else ""
        figures |= {prefix + k: v for k, v in average_precision(evaluation, comparison(field)).items()}
    return figures


def _truths(evaluation: Evaluation, comparison: Comparison) -> dict[tuple[int, str], list[Truth]]:
    table, truths = evaluation.truth, defaultdict(list)
    for entry in true_objects(evaluation):
        annotation, (x0, y0, x1, y1) = entry.annotation, entry.box
        shape = read_truth(evaluation, entry, comparison.kind.field, comparison.truth)
        area = float(table.area[annotation.row])
        if not (table.area_given[annotation.row] and area > 0):
            area = comparison.share_of_box * (x1 - x0) * (y1 - y0)
        crowd = bool(table.crowd[annotation.row])
        truths[entry.image, annotation.category.name].append(Truth(shape, entry.box, area, crowd))
    return truths


def _found(evaluation: Evaluation, comparison: Comparison) -> dict[tuple[int, str], list[Found]]:
    classes, field, found = set(evaluation.classes), comparison.kind.field, defaultdict(list)
    for image in np.flatnonzero(evaluation.truth.listed).tolist():
        record, size = evaluation.records[image], tuple(evaluation.truth.sizes[image].tolist())
        with reading_prediction(record, field):
            for entry in record["objects"]:
                if entry["class"] in classes and entry.get(field) is not None:
                    one = comparison.found(entry, size)
                    if not math.isfinite(one.score + one.area):
                        score = one.score if math.isfinite(one.score) else 0.0
                        one = one._replace(score=score, area=one.area if math.isfinite(one.area) else 0.0)
                    found[image, entry["class"]].append(one)
    for group in found.values():
        group.sort(key=lambda one: -one.score)
    return found


def average_precision(evaluation: Evaluation, comparison: Comparison) -> dict[str, float]:
    """pycocotools' figures, in percent.

    COCO counts only so many predictions per image and class. Where an image has more true objects than that,
    not even the truth would score 100, so `AP_uncapped`, which counts all, comes first as the headline.
    """
    truths, found = _truths(evaluation, comparison), _found(evaluation, comparison)
    if not any(_counts(truth) for group in truths.values() for truth in group):
        return {}
    *lower_caps, cap = comparison.caps
    # Objects whose shape is unknown are found too, and take up places under the cap.
    is_crowded = any(sum(not truth.crowd for truth in group) > cap for group in truths.values())
    classes = _match_classes(evaluation, comparison, truths, found, None if is_crowded else cap)

    def precision(size: int = 0, cap: float = cap) -> NDArray[np.float64]:
        return np.array([one.average_precisions(size, cap) for one in classes if one.counts[size]])

    def recall(size: int = 0, cap: float = cap) -> NDArray[np.float64]:
        return np.array([one.recalls(size, cap) for one in classes if one.counts[size]])

    sizes = list(enumerate(comparison.sizes, 1))
    overall = precision()
    figures = {"AP_uncapped": precision(cap=math.inf)} if is_crowded else {}
    figures |= {"AP": overall, "AP50": overall[:, 0], "AP75": overall[:, 5]}
    figures |= {f"AP{letter}": precision(size) for size, letter in sizes}
    figures |= {f"AR{lower}": recall(cap=lower) for lower in lower_caps}
    figures |= {"AR_uncapped": recall(cap=math.inf)} if is_crowded else {}
    figures |= {"AR": recall()}
    figures |= {f"AR{letter}": recall(size) for size, letter in sizes}
    return {name: 100 * float(values.mean()) for name, values in figures.items() if values.size}


def _counts(truth: Truth) -> bool:
    return truth.shape is not None and not truth.crowd


@dataclass(frozen=True)
class _Matches:
    """One class's N predictions, matched for S ranges of area and each of COCO's 10 overlaps."""

    scores: NDArray[np.float64]  # [N]
    ranks: NDArray[np.int64]  # [N] by score, within each prediction's image
    right: NDArray[np.bool_]  # [S, 10, N] it found an object that counts
    wrong: NDArray[np.bool_]  # [S, 10, N] it found nothing. One that is neither right nor wrong is ignored
    counts: NDArray[np.int64]  # [S] of true objects

    def average_precisions(self, size: int, cap: float) -> list[float]:
        order = np.argsort(-self.scores, kind="stable")
        order = order[self.ranks[order] < cap]
        averages = []
        for right, wrong in zip(self.right[size], self.wrong[size], strict=True):
            judged = order[(right | wrong)[order]]
            curve = PrecisionRecall.of(self.scores[judged], right[judged], self.counts[size], split_ties=True)
            averages.append(curve.coco_average())
        return averages

    def recalls(self, size: int, cap: float) -> NDArray[np.float64]:
        return self.right[size][:, self.ranks < cap].sum(1) / self.counts[size]


def _match_classes(
    evaluation: Evaluation,
    comparison: Comparison,
    truths: dict[tuple[int, str], list[Truth]],
    found: dict[tuple[int, str], list[Found]],
    cap: int | None,
) -> list[_Matches]:
    """The matches of each class that has true objects, for the best `cap` predictions of each image."""
    # pycocotools breaks ties between scores by image id.
    ids = [evaluation.truth.image_ids[image] for image in range(len(evaluation.truth))]
    order = [(number if isinstance(number, int) else 0, image) for image, number in enumerate(ids)]
    images = defaultdict(list)
    for image, name in sorted(truths.keys() | found.keys(), key=lambda key: order[key[0]]):
        images[name].append((found.get((image, name), [])[:cap], truths.get((image, name), [])))
    return [_match_class(comparison, name, images[name]) for name in sorted({name for _, name in truths})]


def _match_class(
    comparison: Comparison, name: str, images: list[tuple[list[Found], list[Truth]]]
) -> _Matches:
    low, high = np.array([_AREAS[letter] for letter in ["", *comparison.sizes]]).T[..., None]

    def in_range(objects: Sequence[Truth] | Sequence[Found]) -> NDArray[np.bool_]:
        areas = np.array([one.area for one in objects])
        return (areas >= low) & (areas <= high)

    predictions = [one for found, _ in images for one in found]
    right = np.zeros((len(low), len(_OVERLAPS), len(predictions)), bool)
    wrong = np.broadcast_to(in_range(predictions)[:, None], right.shape).copy()
    counts, end = np.zeros(len(low), np.int64), 0
    for found, truths in images:
        start, end = end, end + len(found)
        if not truths:
            continue
        counted = in_range(truths) & np.array([_counts(truth) for truth in truths])
        counts += counted.sum(1)
        if found:
            with np.errstate(invalid="ignore", over="ignore"):
                overlaps = comparison.overlap(found, truths, name)
            overlaps = np.where(np.isfinite(overlaps), overlaps, 0)
            matched = match_greedily(
                overlaps, _OVERLAPS, ~counted[:, None], [truth.crowd for truth in truths]
            )
            right[..., start:end] = (matched != UNMATCHED) & np.take_along_axis(counted[:, None], matched, -1)
            wrong[..., start:end] &= matched == UNMATCHED
    ranks = np.array([rank for found, _ in images for rank in range(len(found))], np.int64)
    return _Matches(np.array([one.score for one in predictions]), ranks, right, wrong, counts)
