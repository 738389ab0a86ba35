"""Raising a model's limits on queries, objects, classes and tokens until the most crowded image fits."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from obj2seq.checkpoints.presets import merge
from obj2seq.core.config import MAX_QUERIES, Architecture
from obj2seq.core.part import part_class
from obj2seq.tasks.resize import Resize
from obj2seq.tasks.schema import Schema
from obj2seq.tasks.settings import validate
from obj2seq.tasks.table import Table
from obj2seq.training.recipe import nest

_QUERIES, _CLASS_QUERIES, _SIZE = "model.decoder.queries", "model.decoder.class_queries", "input.size"

_SPARE = 1.25  # room for images more crowded than any in the data
_CHEAP_QUERIES = 64  # Up to here all classes get the same number, which is faster than running them apart.
_CELL = 8  # the side of the finest memory token, in pixels
_TOKENS_PER_OBJECT = 4  # A proposal is a local maximum, so neighbours need a token between them.


@dataclass(frozen=True)
class Crowding:
    """The most that any one image holds."""

    objects: int
    classes: int
    of_class: dict[str, int]
    input_size: int  # the short side at which every image has enough tokens for its most crowded class

    @classmethod
    def of(cls, tables: Sequence[Table], schema: Schema) -> "Crowding":
        objects, classes, input_size = 0, 0, 0.0
        of_class = np.zeros(len(schema.names), np.int64)
        for table in tables:
            positions = np.array([schema.index.get(entry.name, -1) for entry in table.categories], np.int64)
            rows = (positions[table.category] >= 0) & ~table.crowd
            image = table.image_of_object[rows].astype(np.int64)
            pairs, counts = np.unique(
                image * len(of_class) + positions[table.category[rows]], return_counts=True
            )
            pair_image, pair_class = np.divmod(pairs, len(of_class))
            np.maximum.at(of_class, pair_class, counts)
            objects = max(objects, int(np.bincount(image).max(initial=0)))
            classes = max(classes, int(np.bincount(pair_image).max(initial=0)))
            input_size = max(input_size, _short_sides(counts, table.sizes[pair_image]).max(initial=0))
        by_name = dict(zip(schema.names, of_class.tolist(), strict=True))
        return cls(objects, classes, by_name, math.ceil(input_size / 32) * 32)


def _short_sides(counts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The short side that images of `sizes` [N, 2] need for `counts` [N] objects of one class."""
    short, long = sizes.min(1), sizes.max(1)
    one_token_each = _CELL * np.sqrt(counts * short / long)
    # Enlarging an image adds no detail, so it is done only as far as every object needs a token.
    roomy = np.minimum(one_token_each * _TOKENS_PER_OBJECT**0.5, short)
    return np.maximum(roomy, one_token_each * _SPARE**0.5)


def _is_given(key: str, settings: Any) -> bool:
    for name in key.split("."):
        if name not in settings:
            return False
        settings = settings[name]
    return True


def _roomy(needed: int) -> int:
    return math.ceil(needed * _SPARE)


def _in_few_sizes(queries: Mapping[str, int]) -> dict[str, int]:
    """Each size runs on its own, so a class takes a larger one's size if that is at most twice its own."""
    sizes, size = {}, math.inf
    for name in sorted(queries, key=queries.__getitem__, reverse=True):
        if 2 * queries[name] < size:
            size = queries[name]
        sizes[name] = int(size)
    return sizes


class _Limits:
    """Collects the settings that have to be raised, and tells the user of those that a preset had set."""

    def __init__(self, settings: dict[str, Any], fixed: Collection[str], note: Callable[[str], None]) -> None:
        self.settings, self.fixed, self.note = settings, fixed, note
        self.raised: dict[str, Any] = {}

    def fit(self, key: str, value: int, needed: int, what: str, most: float = math.inf) -> None:
        roomy = int(min(_roomy(needed), most))
        if not _is_given(key, self.settings):
            value = self.raised[key] = max(value, roomy)
        elif value < min(needed, most) and key not in self.fixed:
            self.note(f"{key} is raised from {value} to {roomy}, since an image has {needed} {what}.")
            value = self.raised[key] = roomy
        if value < needed:
            self.note(f"{key} is {value}, but an image has {needed} {what}, so some of them cannot be found.")

    def fit_queries_by_class(self, model: Architecture, of_class: Mapping[str, int]) -> None:
        """A crowded class gets queries of its own, so that the others do not cost as much as it does."""
        decoder = model.decoder
        # Those that have their own already, and enough of them, need nothing.
        of_class = {n: count for n, count in of_class.items() if count > decoder.class_queries.get(n, 0)}
        crowded = {}
        if _QUERIES not in self.fixed and _CLASS_QUERIES not in self.fixed:
            crowded = {
                name: min(_roomy(count), MAX_QUERIES)
                for name, count in of_class.items()
                if count > decoder.queries and _roomy(count) > _CHEAP_QUERIES
            }
        for name, size in _in_few_sizes(crowded).items():
            self.raised.setdefault(_CLASS_QUERIES, {})[name] = size
            lost = " That is the limit, so some of them cannot be found." if size < of_class[name] else ""
            self.note(f"'{name}' gets {size} queries, since an image has {of_class[name]} of them.{lost}")
        others = max((count for name, count in of_class.items() if name not in crowded), default=0)
        self.fit(_QUERIES, decoder.queries, others, "objects of one class", MAX_QUERIES)

    def fit_input(self, size: int, objects: int) -> None:
        """Each proposal is a token of the memory. A size that is left to the data is chosen later."""
        if not _is_given(_SIZE, self.settings):
            return
        resize = validate(Resize, self.settings["input"], "input")
        if resize.size is None or resize.size >= size:
            return
        reason = f"an image has {objects} objects of one class"
        if _SIZE in self.fixed:
            self.note(f"{_SIZE} is {resize.size}, but {reason}. It takes {size} to tell them all apart.")
            return
        self.note(f"{_SIZE} is raised from {resize.size} to {size}, since {reason}.")
        self.raised[_SIZE] = size
        if "input.max_size" not in self.fixed:
            self.raised["input.max_size"] = resize.with_size(size).max_size


def least_input_size(tables: Sequence[Table], schema: Schema) -> int:
    """The short side at which every image has enough memory tokens to propose each of its objects."""
    return Crowding.of(tables, schema).input_size


def with_raised_limits(
    settings: dict[str, Any],
    tables: Sequence[Table],
    schema: Schema,
    typed: Collection[str],
    is_trained: bool,
    note: Callable[[str], None],
) -> dict[str, Any]:
    """A recipe's `settings` with the limits that the data exceeds raised, except for the keys `typed`."""
    model, crowding = validate(Architecture, settings["model"], "model"), Crowding.of(tables, schema)
    from_proposals = part_class("decoder", model, schema.registry).from_proposals
    fixed = set(typed)
    if is_trained and not from_proposals:
        fixed.add(_QUERIES)  # Its queries were learned, and new ones would know nothing.

    limits = _Limits(settings, fixed, note)
    limits.fit("model.top", model.top, crowding.objects, "objects")
    if model.scoring.per_class:
        limits.fit_queries_by_class(model, crowding.of_class)
    else:
        limits.fit(_QUERIES, model.decoder.queries, crowding.objects, "objects", MAX_QUERIES)
    if model.scoring.per_class and model.indicator and model.indicator.retain:
        limits.fit("model.indicator.retain", model.indicator.retain, crowding.classes, "classes")
    if from_proposals:
        limits.fit_input(crowding.input_size, max(crowding.of_class.values(), default=0))
    return merge(settings, nest(limits.raised))
