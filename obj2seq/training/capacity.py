"""Raising a model's limits on queries, objects and classes until the data's most crowded image fits."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from obj2seq.checkpoints.presets import merge
from obj2seq.core.config import Architecture
from obj2seq.core.part import part_class
from obj2seq.tasks.schema import Schema
from obj2seq.tasks.settings import validate
from obj2seq.tasks.table import Table
from obj2seq.training.recipe import nest

_SPARE = 1.25  # room for images more crowded than any in the data


@dataclass(frozen=True)
class Crowding:
    """The most that any one image holds."""

    objects: int
    of_a_class: int
    classes: int

    @classmethod
    def of(cls, tables: Sequence[Table], schema: Schema) -> "Crowding":
        objects, of_a_class, classes = 0, 0, 0
        for table in tables:
            ours = np.array([category.name in schema.index for category in table.categories], bool)
            rows = ours[table.category] & ~table.crowd
            image, width = table.image_of_object[rows], max(len(ours), 1)
            pairs, counts = np.unique(image * width + table.category[rows], return_counts=True)
            objects = max(objects, int(np.bincount(image).max(initial=0)))
            of_a_class = max(of_a_class, int(counts.max(initial=0)))
            classes = max(classes, int(np.bincount(pairs // width).max(initial=0)))
        return cls(objects, of_a_class, classes)


def _limits(crowding: Crowding, model: Architecture) -> dict[str, tuple[int, int, str]]:
    """Per setting that limits how many objects are found: its value, what the data needs, and of what."""
    everything = (crowding.objects, "objects")
    per_group = (crowding.of_a_class, "objects of one class") if model.scoring.per_class else everything
    limits = {
        "model.top": (model.top, *everything),
        "model.decoder.queries": (model.decoder.queries, *per_group),
    }
    if model.scoring.per_class and model.indicator and model.indicator.retain:
        limits["model.indicator.retain"] = (model.indicator.retain, crowding.classes, "classes")
    return limits


def _is_given(key: str, settings: Any) -> bool:
    for name in key.split("."):
        if name not in settings:
            return False
        settings = settings[name]
    return True


def with_room(
    settings: dict[str, Any],
    tables: Sequence[Table],
    schema: Schema,
    typed: Collection[str],
    is_trained: bool,
    note: Callable[[str], None],
) -> dict[str, Any]:
    """A recipe's `settings` with the limits that the data exceeds raised, except for the keys `typed`."""
    model = validate(Architecture, settings["model"], "model")
    fixed = set(typed)
    if is_trained and not part_class("decoder", model, schema.registry).from_proposals:
        fixed.add("model.decoder.queries")  # Its queries were learned, and new ones would know nothing.
    raised = {}
    for key, (value, needed, what) in _limits(Crowding.of(tables, schema), model).items():
        roomy = math.ceil(needed * _SPARE)
        if not _is_given(key, settings):
            raised[key] = max(value, roomy)
        elif value < needed and key in fixed:
            note(f"{key} is {value}, but an image has {needed} {what}, so some of them cannot be found.")
        elif value < needed:
            raised[key] = roomy
            note(f"{key} is raised from {value} to {roomy}, since an image has {needed} {what}.")
    return merge(settings, nest(raised))
