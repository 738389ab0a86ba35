"""Ranking the labels that a model's objects contradict."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from obj2seq.data.images import ImageError, read_image
from obj2seq.data.provenance import provenance_of
from obj2seq.engine.terminal import note, tracked
from obj2seq.evaluation.scores import compare_classes
from obj2seq.inference.model import Model
from obj2seq.labelling.multiscale import predict_multiscale
from obj2seq.tasks.errors import UserError
from obj2seq.tasks.matching import box_overlaps
from obj2seq.tasks.names import respelled
from obj2seq.tasks.objects import BOX
from obj2seq.tasks.table import Table

LabelFault = Literal["missing", "wrong class", "badly placed"]

LEAST_SUSPICION = 0.1


@dataclass(frozen=True)
class ScoredBoxes:
    """N labels or predictions of one image."""

    classes: NDArray[np.int64]  # [N]
    boxes: NDArray[np.float64]  # [N, 4]
    scores: NDArray[np.float64]  # [N], 1 for labels


@dataclass(frozen=True)
class Contradiction:
    """A prediction that disagrees with a label or, for a missing object, with there being none."""

    fault: LabelFault
    suspicion: float
    label: int | None
    prediction: int


@dataclass(frozen=True)
class Suspect:
    """A likely error in the labels. Boxes are x0, y0, x1, y1."""

    fault: LabelFault
    suspicion: float  # from 0 to 1; it ranks, and is no probability
    split: str
    image: str
    labelled_class: str | None  # None for a missing object, as is its box
    labelled_box: list[float] | None
    predicted_class: str
    predicted_box: list[float]


def _ramp(values: NDArray[np.float64], start: float, end: float) -> NDArray[np.float64]:
    """0 up to `start`, and 1 from `end` on."""
    return np.clip((values - start) / (end - start), 0, 1)


def contradictions(labels: ScoredBoxes, found: ScoredBoxes) -> Iterator[Contradiction]:
    """At most one for each label, and one for each prediction that no label explains."""
    if not len(found.scores):
        return
    overlaps = box_overlaps(labels.boxes, found.boxes)
    same_class = labels.classes[:, None] == found.classes
    fit = _ramp(overlaps, 0.4, 0.65)
    support = (found.scores * fit * same_class).max(1, initial=0)
    # A prediction that fits a label of its class is no evidence against other labels nearby.
    spare = found.scores * (1 - (fit * same_class).max(0, initial=0))
    evidence: dict[LabelFault, NDArray[np.float64]] = {
        "wrong class": spare * fit * ~same_class,
        "badly placed": spare * _ramp(overlaps, 0.05, 0.12) * same_class,
    }
    explained = _ramp(overlaps, 0.2, 0.5).max(0, initial=0)
    for label in range(len(labels.scores)):
        fault = max(evidence, key=lambda name: evidence[name][label].max())
        prediction = int(evidence[fault][label].argmax())
        suspicion = evidence[fault][label, prediction] - support[label]
        if suspicion > 0:
            explained[prediction] = 1
            yield Contradiction(fault, float(suspicion), label, prediction)
    for prediction, suspicion in enumerate((found.scores * (1 - explained)).tolist()):
        yield Contradiction("missing", suspicion, None, prediction)


def _suspects_in(model: Model, table: Table, image: int, split: str) -> Iterator[Suspect]:
    schema, path = model.schema, table.paths[image]
    positions = np.array([schema.index.get(category.name, -1) for category in table.categories], np.int64)
    objects = predict_multiscale(model, read_image(path, pixel_range=model.resize.pixel_range))
    classes, boxes = objects.classes.numpy(), objects.box.double().numpy()

    # The model may know classes that the image does not label, and a crowd holds any number of objects.
    unlisted = [table.categories[position].name for position in table.tags[image] or []]
    unlisted += provenance_of(table, image).spelled_as(schema.names).unknown
    kept = np.isin(classes, positions) & ~np.isin(classes, [schema.index.get(name, -1) for name in unlisted])
    rows = np.array(table.rows(image), np.int64)
    rows = rows[np.isfinite(table.box[rows]).all(1)]
    crowds, rows = rows[table.crowd[rows]], rows[~table.crowd[rows]]
    is_own_crowd = classes[:, None] == positions[table.category[crowds]]
    kept &= ~((box_overlaps(boxes, table.box[crowds], crowd=True) > 0.5) & is_own_crowd).any(1)

    found = ScoredBoxes(classes[kept], boxes[kept], objects.score.double().numpy()[kept])
    labels = ScoredBoxes(positions[table.category[rows]], table.box[rows], np.ones(len(rows)))
    for own in contradictions(labels, found):
        row = None if own.label is None else rows[own.label]
        # A model cannot judge a class that it does not know.
        if own.suspicion < LEAST_SUSPICION or (row is not None and positions[table.category[row]] < 0):
            continue
        yield Suspect(
            fault=own.fault,
            suspicion=round(own.suspicion, 4),
            split=split,
            image=path,
            labelled_class=None if row is None else table.categories[table.category[row]].name,
            labelled_box=None if row is None else table.box[row].round(2).tolist(),
            predicted_class=schema.names[found.classes[own.prediction]],
            predicted_box=found.boxes[own.prediction].round(2).tolist(),
        )


def find_suspects(model: Model, splits: dict[str, Table], progress: bool = True) -> list[Suspect]:
    """The likely errors in all splits, the likeliest first. Unreadable images are left to `check_images`."""
    images: Sequence[tuple[str, int]] = [
        (split, image) for split, table in splits.items() for image in np.flatnonzero(table.listed).tolist()
    ]
    suspects: list[Suspect] = []
    for split, image in tracked(images, "Comparing with the model", len(images), progress):
        with suppress(ImageError):
            suspects += _suspects_in(model, splits[split], image, split)
    return sorted(suspects, key=lambda suspect: -suspect.suspicion)


def rank_suspects(model: Model, splits: dict[str, Table]) -> list[Suspect]:
    if BOX not in model.schema.fields:
        raise UserError(f"--model {model.origin}: it only tags images. Give a model that finds objects.")
    splits = {name: respelled(table, model.classes)[0] for name, table in splits.items()}
    remarks = (
        compare_classes(model.classes, t, str(model.origin), "are not checked") for t in splits.values()
    )
    for remark in dict.fromkeys(filter(None, remarks)):
        note(remark)
    return find_suspects(model, splits)
