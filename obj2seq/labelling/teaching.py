"""Letting teachers fill in what is unknown of one image."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import msgspec
import numpy as np
from PIL import Image

from obj2seq.data.images import read_image
from obj2seq.data.provenance import Box, Credit, Doubt
from obj2seq.data.readers import shapes
from obj2seq.data.writers import outlines
from obj2seq.data.writers.labelled import LabelledImage, LabelledObject
from obj2seq.tasks import Category, FoundObject, Teacher
from obj2seq.tasks.errors import UserError
from obj2seq.tasks.objects import BOX
from obj2seq.tasks.resize import PixelRange

_Read = Callable[[PixelRange], Image.Image]


def _score(score: float) -> float:
    if not math.isfinite(score):
        raise ValueError(f"a score is {score}")
    return round(min(max(float(score), 0), 1), 4)


def _box(box: Sequence[float], size: tuple[int, int]) -> Box | None:
    """Clipped to the image; None if nothing is left."""
    if np.shape(box) != (4,) or not np.isfinite(box).all():
        raise ValueError(f"a box should be x0, y0, x1, y1, but is {box}")
    x0, y0, x1, y1 = np.clip(np.array(box, float), 0, size * 2).round(2).tolist()
    return (x0, y0, x1, y1) if x0 < x1 and y0 < y1 else None


def _fields(given: Mapping[str, Any], category: Category, size: tuple[int, int]) -> dict[str, Any]:
    """A teacher's fields as readers would give them. Masks become polygons, which every tool can edit."""
    fields = msgspec.to_builtins(dict(given))
    if outline := fields.pop("segmentation", None):
        outline = shapes.segmentation(outline)
        fields["segmentation"] = (
            (outlines.polygons(outline, size) or None) if isinstance(outline, dict) else outline
        )
    if points := fields.pop("keypoints", None):
        fields["keypoints"] = shapes.keypoints(points, len(category.extra.get("keypoints") or []) or None)
    return {key: value for key, value in fields.items() if value is not None}


@dataclass(frozen=True)
class Teachers:
    """All the teachers of one command."""

    by_name: dict[str, Teacher]
    categories: dict[str, Category]  # the output's
    wanted: frozenset[str]  # the classes that teachers may find

    def _add_found(self, image: LabelledImage, found: FoundObject, teacher: str) -> None:
        box, score = _box(found.box, image.size), _score(found.score)
        if box and found.doubtful:
            image.provenance.doubts.append(Doubt(found.class_name, box, teacher, score))
        elif box:
            fields = _fields(found.fields, self.categories[found.class_name], image.size)
            credits = dict.fromkeys([BOX, *fields], Credit(teacher, score))
            image.objects.append(LabelledObject(found.class_name, box, fields, labelled_by=credits))

    def _find(self, image: LabelledImage, name: str, read: _Read) -> None:
        teacher, provenance = self.by_name[name], image.provenance
        # A tag says that a class is there, but not where. Beside objects of its class it stands for a crowd.
        located = {own.class_name for own in image.objects}.union(*provenance.searched.values())
        open_classes = {*provenance.unknown, *(set(image.tags) - located)} & self.wanted
        asked = [own.name for own in teacher.classes if own.name in open_classes]
        if not asked:
            return
        for found in teacher.find(read(teacher.pixel_range), [self.categories[own] for own in asked]):
            if found.class_name in asked:
                self._add_found(image, found, name)
        provenance.searched.setdefault(name, []).extend(asked)
        provenance.unknown = [own for own in provenance.unknown if own not in asked]

    def _fill(self, image: LabelledImage, name: str, read: _Read) -> None:
        teacher = self.by_name[name]
        objects = (own for own in image.objects if own.box and not own.crowd)
        pairs = ((own, own.annotation(self.categories[own.class_name], image.size)) for own in objects)
        lacking = [(own, annotation) for own, annotation in pairs if teacher.can_fill(annotation)]
        if not lacking:
            return
        answers = teacher.fill(read(teacher.pixel_range), [annotation for _, annotation in lacking])
        if len(answers) != len(lacking):
            raise ValueError(f"`fill` gave {len(answers)} answers for {len(lacking)} objects")
        for (own, annotation), answer in zip(lacking, answers, strict=True):
            if answer is None:
                continue
            for key, value in _fields(answer.fields, annotation.category, image.size).items():
                if key not in own.fields:
                    own.fields[key] = value
                    own.labelled_by[key] = Credit(name, _score(answer.score))

    def teach(self, image: LabelledImage) -> None:
        """Add to an image's labels, in place. Objects come first, so that any teacher can fill them."""
        read = cache(partial(read_image, image.path, None))
        for step in (self._find, self._fill):
            for name in self.by_name:
                try:
                    step(image, name, read)
                except (ValueError, TypeError) as error:
                    raise UserError(f"{image.path}: the teacher {name} failed on it: {error}.") from error
