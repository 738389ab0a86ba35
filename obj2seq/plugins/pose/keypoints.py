"""The kind for named points."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from obj2seq.plugins.pose.head import KeypointHead, certain, decode_points
from obj2seq.plugins.pose.mirror import contradicted_pairs, words
from obj2seq.plugins.pose.skeleton import (
    KeypointOptions,
    Skeleton,
    completed,
    count_points,
    data_names,
    default_sigma,
)
from obj2seq.plugins.pose.terms import keypoint_terms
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

DRAWN_FROM = 0.2
"""Points of lower confidence are not drawn."""


def as_points(raw: Any, count: int) -> NDArray[np.float64]:
    """[count, 3] from two or three values a point, flat or nested. A missing third value is 1."""
    values = np.array(raw, np.float64)
    if values.size not in (2 * count, 3 * count):
        raise ValueError(f"{values.size} numbers do not make {count} points of x, y and visibility")
    values = values.reshape(count, -1)
    return values if values.shape[1] == 3 else np.column_stack([values, values.any(1)])


def pose_score(object_score: float, points: NDArray[np.float64]) -> float:
    """What poses are ranked by: the object's score times the mean confidence of its points, [K, 3]."""
    return float(object_score * points[:, 2].mean())


class Keypoints(Kind):
    """Named points, [K, 3]: x, y, and 1 if labelled or, in a prediction, the confidence."""

    name = "keypoints"
    Options = KeypointOptions
    width = 2
    metric = "coco_keypoints"

    def __init__(self, field: str, options: Any) -> None:
        super().__init__(field, options)
        self.names: list[str] = options.names or []
        self.tokens = len(self.names)
        self.index = {name: position for position, name in enumerate(self.names)}
        self.sigmas: list[float] = options.sigmas or [default_sigma(name) for name in self.names]
        self._whole = Skeleton(names=self.names, skeleton=options.skeleton or [])
        pairs = options.flip_pairs
        partner = {a: b for pair in pairs or [] for a, b in (pair, pair[::-1])}
        self._mirrored = [self.index[partner.get(name, name)] for name in self.names]
        self.survives = ALL_CHANGES if pairs is not None else ALL_CHANGES - {"flip"}
        if any({"top", "bottom"} & set(words(name)) for name in self.names):
            self.survives -= {"turn"}  # Such names may mean the image's top, not the object's.
        self.presumes = frozenset({"turn"})  # So may the order of numbered corners.

    @classmethod
    def complete(cls, field: str, options: Any, labelled: Iterable[Annotation]) -> Any:
        examples: dict[int, tuple[Category, int]] = {}
        for annotation in labelled:
            if id(annotation.category) not in examples and (raw := annotation.get(options.source or field)):
                examples[id(annotation.category)] = annotation.category, count_points(raw)
        return completed(options, examples.values())

    def remarks(self, categories: Sequence[Category]) -> list[str]:
        fate = (
            "Images are not mirrored."
            if self.options.flip_pairs is None
            else "Mirrored images swap the pairs of the names, or those of the spec."
        )
        for category in categories:
            if (names := data_names(category)) and (pairs := contradicted_pairs(category, names)):
                left, right = pairs[0]
                return [f"flip_idx contradicts the names: it does not swap {left} and {right}. {fate}"]
        return []

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.tokens, 3)

    def skeleton(self, class_name: str) -> Skeleton:
        return self.options.per_class.get(class_name, self._whole)

    def slots(self, class_name: str) -> list[int]:
        """Where a class's points lie in a value."""
        return [self.index[name] for name in self.skeleton(class_name).names]

    def points(self, annotation: Annotation) -> NDArray[np.float64] | None:
        """`read` in double precision."""
        raw = self.find(annotation)
        if not raw:
            return None
        names = data_names(annotation.category)
        if self.index.keys().isdisjoint(names):
            names = self.skeleton(annotation.category.name).names
        value = given = as_points(raw, len(names))
        if not math.isfinite(given.sum()):
            given[~np.isfinite(given).all(1)] = 0
        given[given[:, 2] <= 0] = 0
        np.sign(given[:, 2], out=given[:, 2])
        if names != self.names:
            value, rows = np.zeros(self.shape), [row for row, name in enumerate(names) if name in self.index]
            value[[self.index[names[row]] for row in rows]] = given[rows]
        return value if np.count_nonzero(value) else None

    def read(self, annotation: Annotation) -> Tensor | None:
        points = self.points(annotation)
        return None if points is None else torch.from_numpy(points.astype(np.float32))

    def write(self, value: Tensor, class_name: str, size: tuple[int, int]) -> Any:
        points = value.tolist()
        return [points[slot] for slot in self.slots(class_name)]

    def _in_order_of(self, category: Category, points: NDArray[np.float64]) -> NDArray[np.float64]:
        """A class's points [K, 3] as the data orders them. Those that only the data has are zeros."""
        names = self.skeleton(category.name).names
        if set(names).isdisjoint(data_names(category)):
            return points
        by_name = dict(zip(names, points, strict=True))
        return np.array([by_name.get(name, np.zeros(3)) for name in data_names(category)])

    def as_label(self, written: Any, category: Category) -> dict[str, Any]:
        """Points of low confidence stay unlabelled."""
        points = self._in_order_of(category, as_points(written, len(self.slots(category.name))))
        if data_names(category) and len(points) != len(data_names(category)):
            return {}  # The data means other points by this key.
        visible = np.column_stack([points[:, :2].round(2), np.full(len(points), 2)])
        labelled = np.where(points[:, 2:] >= DRAWN_FROM, visible, 0)
        return {self.options.source or self.field: labelled.ravel().tolist()} if labelled.any() else {}

    def describe_class(self, class_name: str) -> dict[str, Any]:
        own, slots = self.skeleton(class_name), self.slots(class_name)
        description = {
            "keypoints": own.names,
            "skeleton": [[own.names.index(name) + 1 for name in edge] for edge in own.skeleton],
            "sigmas": [self.sigmas[slot] for slot in slots],
        }
        mirrored = [self._mirrored[slot] for slot in slots]
        if self.options.flip_pairs and set(mirrored) == set(slots):
            description["flip_idx"] = [slots.index(slot) for slot in mirrored]
        return description

    def coco_result(self, entry: dict[str, Any], category: Category) -> dict[str, Any]:
        """The points in the data's order. A box beside them would change COCO's figures by size."""
        names = self.skeleton(entry["class"]).names
        points = as_points(entry[self.field], len(names))
        score = pose_score(entry["score"], points)
        return {"keypoints": self._in_order_of(category, points).round(2).ravel().tolist(), "score": score}

    def draw(self, pen: Pen, written: Any, class_name: str) -> None:
        own = self.skeleton(class_name)
        points = zip(own.names, as_points(written, len(own.names)).tolist(), strict=True)
        shown = {name: point[:2] for name, point in points if point[2] >= DRAWN_FROM}
        for start, end in own.skeleton:
            if start in shown and end in shown:
                pen.line([shown[start], shown[end]])
        for name, point in shown.items():
            pen.dot(point, tint=self.index[name])

    def decode(self, logits: Tensor, frame: Frame) -> Tensor:
        return certain(decode_points(logits, frame, self.options.relative_to == "image"))

    def head(self, sizes: HeadSizes) -> Head:
        return KeypointHead(sizes, self.tokens, whole_image=self.options.relative_to == "image")

    def terms(self) -> dict[str, Term]:
        return keypoint_terms(self.sigmas)

    def transform(self, values: Tensor, affine: Affine) -> Tensor:
        moved = torch.cat([affine(values[..., :2]), values[..., 2:]], -1)
        return moved[:, self._mirrored] if affine.mirrors else moved

    def crop(self, values: Tensor, window: Tensor) -> tuple[Tensor, Tensor]:
        points = values[..., :2]
        inside = ((points >= window[:2]) & (points <= window[2:])).all(-1, keepdim=True)
        labelled = values[..., 2:] * inside
        return torch.cat([points, labelled], -1), labelled.flatten(1).any(1)

    def bounds(self, value: Tensor) -> Tensor | None:
        points = value[value[:, 2] > 0, :2]
        if not len(points):
            return None
        # A margin gives an area to points in a row.
        return geometry.bounds(points) + torch.tensor([-1.0, -1.0, 1.0, 1.0])
