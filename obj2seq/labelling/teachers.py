"""Loading teachers, and matching their classes with the data's."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import torch
from PIL import Image

from obj2seq.checkpoints import locate
from obj2seq.engine.terminal import note
from obj2seq.inference.model import Model
from obj2seq.labelling.model_teacher import ModelTeacher
from obj2seq.tasks import Annotation, Category, FilledFields, FoundObject, Teacher
from obj2seq.tasks.errors import UserError
from obj2seq.tasks.names import describe_matches, respellings
from obj2seq.tasks.registry import Registry

GivenTeacher = str | Path | Model | Teacher


def load_teachers(
    given: Iterable[GivenTeacher],
    registry: Registry,
    device: torch.device,
    dtype: torch.dtype,
    threshold: float | None,
) -> dict[str, Teacher]:
    """By the names under which their labels are recorded."""
    teachers: dict[str, Teacher] = {}
    for own in given:
        if isinstance(own, Teacher):
            name, teacher = getattr(own, "name", type(own).__name__), own
        elif isinstance(own, Model):
            name, teacher = str(own.origin or "model"), ModelTeacher(own, threshold)
        elif plugin := next((t for t in registry.teachers.items.values() if t.recognises(str(own))), None):
            name, teacher = str(own), plugin(str(own), device, dtype)
        else:
            model = Model(locate.load(own, registry), device, dtype, registry)
            name, teacher = str(own), ModelTeacher(model, threshold)
        if isinstance(teacher, ModelTeacher) and not teacher.classes:
            raise UserError(f"--with {name}: this model only tags images. A teacher has to find objects.")
        teachers[f"{name} ({len(teachers) + 1})" if name in teachers else name] = teacher
    if not teachers:
        raise UserError(f"--with: name a model, or one of: {', '.join(registry.teachers.items)}.")
    return teachers


class Respelled(Teacher):
    """A teacher whose classes go by the data's names, where those differ only in case, spaces, _ and -."""

    def __init__(self, teacher: Teacher, changes: dict[str, str]) -> None:
        self._teacher, self._to_data = teacher, changes
        self._to_teacher = {name: own for own, name in changes.items()}
        self.classes = [replace(own, name=changes.get(own.name, own.name)) for own in teacher.classes]
        self.pixel_range, self.version = teacher.pixel_range, teacher.version

    def _own(self, category: Category) -> Category:
        return replace(category, name=self._to_teacher.get(category.name, category.name))

    def find(self, image: Image.Image, classes: Sequence[Category]) -> list[FoundObject]:
        found = self._teacher.find(image, list(map(self._own, classes)))
        return [replace(own, class_name=self._to_data.get(own.class_name, own.class_name)) for own in found]

    def can_fill(self, annotation: Annotation) -> bool:
        return self._teacher.can_fill(replace(annotation, category=self._own(annotation.category)))

    def fill(self, image: Image.Image, objects: Sequence[Annotation]) -> Sequence[FilledFields | None]:
        return self._teacher.fill(image, [replace(own, category=self._own(own.category)) for own in objects])


def spelled_as(teachers: dict[str, Teacher], names: Iterable[str]) -> dict[str, Teacher]:
    """The teachers with each class spelled as in `names`, or else as the first teacher that has it does."""
    known, spelled = list(names), {}
    for name, teacher in teachers.items():
        if changes := respellings((category.name for category in teacher.classes), known):
            note(describe_matches(changes))
        spelled[name] = Respelled(teacher, changes) if changes else teacher
        known += (category.name for category in spelled[name].classes)
    return spelled
