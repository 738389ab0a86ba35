"""Do the data's classes hold in mirrored images, and in turned ones?

A network that has seen only the images as they are is asked about changed ones. If it does nearly as well
there, their labels agree with what it has learned. If a class depends on which side is left, or which way is
up, it does badly. A class that it has not learned yet proves nothing, and in doubt nothing is changed.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from obj2seq.data.images import read_image
from obj2seq.engine.processes import Processes
from obj2seq.inference.model import Model
from obj2seq.tasks import Affine, Table, geometry
from obj2seq.tasks.errors import UserError
from obj2seq.tasks.matching import LEAST_OVERLAP, UNMATCHED, box_overlaps, match_greedily
from obj2seq.training.image_choice import FEWEST_OF_A_CLASS, choose_images, images_by_class

MIRRORED, SPOILED, TURNS = "trial.mirrored", "trial.spoiled", "trial.turns"
"""The keys of the verdicts in a run's state."""

_LEAST_SCORE = 0.05
# A class counts as learned from this share of its objects. One confused with its mirror image gets half.
_LEARNED_FOR_TURNS, _LEARNED_FOR_MIRRORS = 0.7, 0.6
# Shares of what the network finds in the unchanged images.
_KEPT_IN_TURNS, _KEPT_IN_MIRRORS, _SPOILED = 0.85, 0.75, 0.5
_CONFUSED = 0.25  # of a class's objects, taken for one other class
_TAG_BOX = (-2.0, -2.0, -1.0, -1.0)  # A tag counts as an object at a place of its own, outside the image.


class TrialAborted(Exception):
    """A signal came, or an image could not be predicted on. Every process raises it."""


@dataclass(frozen=True)
class _Transform:
    """A change of an image, for Pillow and as a map of the unit square."""

    transpose: Image.Transpose | None
    matrix: list[list[float]]


_UNCHANGED = _Transform(None, [[1.0, 0, 0], [0, 1, 0]])
_MIRROR = _Transform(Image.Transpose.FLIP_LEFT_RIGHT, [[-1.0, 0, 1], [0, 1, 0]])
_QUARTER_TURN = _Transform(Image.Transpose.ROTATE_90, [[0.0, 1, 0], [-1, 0, 1]])
_HALF_TURN = _Transform(Image.Transpose.ROTATE_180, [[-1.0, 0, 1], [0, -1, 1]])


@dataclass(frozen=True)
class _Matched:
    """One image's T true objects and F detections."""

    true_classes: NDArray[np.int64]  # [T]
    taken_for: NDArray[np.int64]  # [T] the class of the best detection there if that is wrong, else -1
    classes: NDArray[np.int64]  # [F]
    scores: NDArray[np.float64]  # [F]
    is_right: NDArray[np.bool_]  # [F]


@dataclass(frozen=True)
class _Recognition:
    found: dict[int, float]  # per class with n objects, the share of its n best detections that are right
    confused: set[int]  # the classes that are often taken for another, and those that they are taken for

    @classmethod
    def of(cls, matched_images: Sequence[_Matched]) -> "_Recognition":
        columns = zip(*(vars(matched).values() for matched in matched_images), strict=True)
        joined = _Matched(*map(np.concatenate, columns))
        order = np.argsort(-joined.scores, kind="stable")
        classes, is_right = joined.classes[order], joined.is_right[order]
        counts = Counter(joined.true_classes.tolist())
        found = {own: is_right[classes == own][:count].sum() / count for own, count in counts.items()}
        confused: set[int] = set()
        mistakes = Counter(zip(joined.true_classes.tolist(), joined.taken_for.tolist(), strict=True))
        for (own, other), count in mistakes.items():
            if other >= 0 and count >= _CONFUSED * counts[own]:
                confused |= {own, other}
        return cls(found, confused)


@dataclass(frozen=True)
class MirrorVerdict:
    """Of the classes in neither list, nothing is known yet."""

    kept: list[str]
    spoiled: list[str]


def _compare(
    true_classes: list[int], true_boxes: list, classes: list[int], boxes: list, scores: list[float]
) -> _Matched:
    """Match detections to true objects. Those that overlap must be sorted by falling score."""
    own, found = np.array(true_classes, np.int64), np.array(classes, np.int64)
    overlaps = box_overlaps(boxes, true_boxes)
    same_class = overlaps * (found[:, None] == own)
    taken_for = np.full(len(own), -1)
    for column, is_there in enumerate((overlaps >= LEAST_OVERLAP).T):
        if is_there.any() and same_class[best := is_there.argmax()].max() < LEAST_OVERLAP:
            taken_for[column] = found[best]
    return _Matched(own, taken_for, found, np.array(scores), match_greedily(same_class) != UNMATCHED)


class Trial:
    """Tests a `model` on mirrored and turned images of its training `tables`, which the processes share."""

    def __init__(
        self, model: Model, tables: Sequence[Table], processes: Processes, stopping: Callable[[], bool]
    ) -> None:
        self._model, self._tables, self._processes, self._stopping = model, tables, processes, stopping
        by_class = images_by_class(tables, model.schema)
        self._classes = set(by_class)
        self._frequent = {own for own, images in by_class.items() if len(images) >= FEWEST_OF_A_CLASS}
        self._tags = {own for own in by_class if not model.schema.has_boxes[own]}
        self.images = choose_images(by_class) if self._frequent else []

    def _look(self, table: Table, image: int, change: _Transform) -> _Matched:
        model, schema = self._model, self._model.schema
        width, height = table.sizes[image].tolist()
        picture = read_image(table.paths[image], model.resize.target(width, height), model.resize.pixel_range)
        picture = picture if change.transpose is None else picture.transpose(change.transpose)
        labelled = [category.name for category in table.categories if category.name in schema.index]
        result = model.predict(picture, labelled, _LEAST_SCORE)

        present = {schema.index.get(table.categories[category].name) for category in table.present(image)}
        true_classes = sorted(self._tags & present)
        tags = {schema.index[name]: score for name, score in result.labels.items()}
        classes = [own for own in tags if own in self._tags]
        scores = [tags[own] for own in classes]
        true_boxes, boxes = [_TAG_BOX] * len(true_classes), [_TAG_BOX] * len(classes)
        if schema.fields:
            truth, found = schema.read(table, image), result.objects
            moved = Affine.scaling(*picture.size) @ Affine(torch.tensor(change.matrix))
            moved = moved @ Affine.scaling(1 / width, 1 / height)
            true_classes += truth.classes.tolist()
            true_boxes += geometry.bounds(moved(geometry.corners(truth.box))).tolist()
            classes += found.classes.tolist()
            boxes += found.box.tolist()
            scores += found.score.tolist()
        return _compare(true_classes, true_boxes, classes, boxes, scores)

    def _recognise(self, change: _Transform) -> _Recognition:
        own = self.images[self._processes.rank :: self._processes.count]
        try:
            seen = [self._look(self._tables[at], image, change) for at, image in own if not self._stopping()]
        except UserError:  # A damaged image, or a backbone that takes only one shape, need not end the run.
            seen = []
        matched_images = [matched for part in self._processes.gather(seen) for matched in part]
        if not matched_images or len(matched_images) < len(self.images):
            raise TrialAborted
        return _Recognition.of(matched_images)

    @cached_property
    def _unchanged(self) -> dict[int, float]:
        return self._recognise(_UNCHANGED).found

    def mirror_verdict(self) -> MirrorVerdict:
        before, names = self._unchanged, self._model.classes
        learned = [own for own in sorted(self._frequent) if before.get(own, 0) >= _LEARNED_FOR_MIRRORS]
        if not learned:
            return MirrorVerdict([], [])
        mirrored = self._recognise(_MIRROR)
        share = {own: mirrored.found[own] / before[own] for own in learned}
        # A common class scores well even if a rare mirror image of it is taken for it, so check confusion.
        kept = [own for own in learned if share[own] >= _KEPT_IN_MIRRORS and own not in mirrored.confused]
        spoiled = [own for own in learned if share[own] < _SPOILED]
        return MirrorVerdict([names[own] for own in kept], [names[own] for own in spoiled])

    def turns_keep_classes(self) -> bool:
        """Whether every class holds. Three quarters are made of a quarter and a half, so those are tried."""
        if self._tags or self._frequent != self._classes:
            return False
        before = self._unchanged
        if any(before.get(own, 0) < _LEARNED_FOR_TURNS for own in self._classes):
            return False
        for change in (_QUARTER_TURN, _HALF_TURN):
            found = self._recognise(change).found
            if any(found[own] < _KEPT_IN_TURNS * before[own] for own in self._classes):
                return False
        return True
