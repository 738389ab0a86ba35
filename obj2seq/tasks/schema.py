"""The schema: a model's classes and tasks, merged into one sequence of fields with weighted terms."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from obj2seq.tasks import geometry
from obj2seq.tasks.errors import UserError, unknown
from obj2seq.tasks.geometry import Affine
from obj2seq.tasks.kind import ALL_CHANGES, Change, Kind, Term
from obj2seq.tasks.objects import BOX, Objects
from obj2seq.tasks.registry import Registry
from obj2seq.tasks.settings import Settings, validate
from obj2seq.tasks.spec import MAX_SEQUENCE_LENGTH, FieldSpec, TaskSpec
from obj2seq.tasks.table import Table

OBJECTNESS = {"objectness.focal": 2.0, "objectness.cross_entropy": 1.0}
"""The core's own terms and their default weights. A model uses the one that fits its way of scoring."""


class ModelClass(Settings):
    """A class that a model knows."""

    name: str
    id: int | str
    """Its id in the data that the model learned it from."""


@dataclass(frozen=True)
class TermWeights:
    """A term's weights in the loss and in matching."""

    loss: float
    cost: float


@dataclass(frozen=True)
class Field:
    """One field of the merged sequence."""

    kind: Kind
    classes: Tensor  # [K] bool, the classes that have it
    terms: dict[str, tuple[Term, TermWeights]]  # by full name; those without any weight are left out


def sequence_of(spec: TaskSpec) -> list[FieldSpec]:
    """A spec's fields with the box first; none for a task on whole images."""
    if not spec.sequence:
        return []
    box = next((entry for entry in spec.sequence if entry.field == BOX), FieldSpec(field=BOX, kind=BOX))
    if box.kind != BOX:
        raise UserError(f"{spec.origin}: the field '{BOX}' is every object's box; give it `kind: {BOX}`.")
    return [box, *(entry for entry in spec.sequence if entry.field != BOX)]


def kind_and_options(entry: FieldSpec, spec: TaskSpec, registry: Registry) -> tuple[type[Kind], Kind.Options]:
    place = f"{spec.origin}, field '{entry.field}'"
    kind = registry.kinds.get(entry.kind, place)
    return kind, validate(kind.Options, entry.options, place)


class Schema:
    """All that a model's numbers mean. `tasks` must be resolved: see `obj2seq.tasks.resolve`."""

    def __init__(self, classes: Sequence[ModelClass], tasks: Sequence[TaskSpec], registry: Registry) -> None:
        self.classes = list(classes)
        self.names = [entry.name for entry in classes]
        self.index = {name: position for position, name in enumerate(self.names)}
        self.tasks = list(tasks)
        self.registry = registry
        kinds = self._merge_fields(registry)
        self.plugins = registry.providers(kinds.values(), (m for task in tasks for m in task.metrics or []))
        terms = {
            field: {f"{field}.{name}": term for name, term in registry.terms(kind).items()}
            for field, kind in kinds.items()
        }
        defaults = {name: TermWeights(weight, weight) for name, weight in OBJECTNESS.items()}
        defaults |= {
            name: TermWeights(t.loss, t.cost) for named in terms.values() for name, t in named.items()
        }
        self.weights = self._merge_weights(defaults)
        self.fields = {
            field: Field(
                kind,
                self._classes_with(field),
                {
                    name: (term, self.weights[name])
                    for name, term in terms[field].items()
                    if self.weights[name] != TermWeights(0, 0)
                },
            )
            for field, kind in kinds.items()
        }
        no_class = torch.zeros(len(self.names), dtype=torch.bool, device="cpu")
        self.has_boxes = self.fields[BOX].classes if self.fields else no_class
        """[K] bool, the classes that have objects. The others only label images."""

    def __reduce__(self) -> tuple[Any, ...]:
        """Terms are often closures, which cannot be pickled, so another process builds them again."""
        return Schema, (self.classes, self.tasks, self.registry)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Schema":
        return self  # It never changes, so copies of a network can share it.

    def _merge_fields(self, registry: Registry) -> dict[str, Kind]:
        kinds: dict[str, Kind] = {}
        for spec in self.tasks:
            for entry in sequence_of(spec):
                kind, options = kind_and_options(entry, spec, registry)
                merged = kinds.setdefault(entry.field, kind(entry.field, options))
                if type(merged) is not kind or merged.options != options:
                    raise UserError(
                        f"{spec.origin}: another task defines the field '{entry.field}' differently. "
                        f"Make them agree, or rename one and give it `source: {entry.field}`."
                    )
            length = sum(kind.tokens * kind.width for kind in kinds.values())
            if length > MAX_SEQUENCE_LENGTH:
                raise UserError(
                    f"{spec.origin}: a sequence of {length:,} numbers is past the limit of "
                    f"{MAX_SEQUENCE_LENGTH:,}. Use fewer or smaller fields."
                )
        return kinds

    def _merge_weights(self, defaults: dict[str, TermWeights]) -> dict[str, TermWeights]:
        given: dict[tuple[str, str], tuple[float, TaskSpec]] = {}
        for spec in self.tasks:
            for section, weights in (("matching", spec.matching), ("losses", spec.matching | spec.losses)):
                for name, weight in weights.items():
                    if name not in defaults:
                        raise UserError(f"{spec.origin}: {section}: {unknown('term', name, defaults)}")
                    agreed, other = given.setdefault((section, name), (weight, spec))
                    if agreed != weight:
                        raise UserError(
                            f"{spec.origin}: {section}: '{name}' is {weight:g} here but {agreed:g} in "
                            f"{other.origin}. A term counts once: make them agree, or leave it out of one."
                        )
        return {
            name: TermWeights(
                given.get(("losses", name), (default.loss,))[0],
                given.get(("matching", name), (default.cost,))[0],
            )
            for name, default in defaults.items()
        }

    def _classes_with(self, field: str) -> Tensor:
        specs = [spec for spec in self.tasks if any(entry.field == field for entry in sequence_of(spec))]
        named = {name for spec in specs for name in spec.classes or []}
        return torch.tensor([name in named for name in self.names], dtype=torch.bool, device="cpu")

    def only(self, names: Sequence[str], without_objects: Collection[str] = ()) -> "Schema":
        """The schema of some of the classes, in this order, with the fields that any of them has."""
        wanted, excluded = set(names), set(without_objects)
        tasks = []
        for spec in self.tasks:
            allowed = wanted - excluded if spec.sequence else wanted
            classes = [name for name in spec.classes or [] if name in allowed]
            if classes:
                tasks.append(spec.model_copy(update={"classes": classes}))
        return Schema([self.classes[self.index[name]] for name in names], tasks, self.registry)

    def kinds_of(self, spec: TaskSpec) -> dict[str, Kind]:
        return {entry.field: self.fields[entry.field].kind for entry in sequence_of(spec)}

    @property
    def changes(self) -> frozenset[Change]:
        """The changes of an image that leave every field true."""
        return self.changes_for(self.fields)

    def changes_for(self, fields: Collection[str]) -> frozenset[Change]:
        return ALL_CHANGES.intersection(*(self.fields[name].kind.survives for name in fields))

    def read(self, table: Table, image: int) -> Objects:
        """An image's true objects of our classes, in its own pixels. Crowds are left out."""
        return self.read_with_rows(table, image)[0]

    def read_with_rows(self, table: Table, image: int) -> tuple[Objects, list[int]]:
        """The same, and each object's position in the table."""
        classes: list[int] = []
        rows = []
        values: dict[str, list[Tensor | None]] = {name: [] for name in self.fields}
        for row in table.rows(image) if self.fields else ():
            annotation = table.annotation(row)
            position = self.index.get(annotation.category.name)
            if position is None or table.crowd[row]:
                continue
            read = {
                name: field.kind.read(annotation) if field.classes[position] else None
                for name, field in self.fields.items()
            }
            for name, value in read.items():
                if read[BOX] is None and value is not None:
                    read[BOX] = self.fields[name].kind.bounds(value)
            if read[BOX] is not None:
                classes.append(position)
                rows.append(row)
                for name, value in read.items():
                    values[name].append(value)
        fields = {name: torch.zeros(len(classes), *field.kind.shape) for name, field in self.fields.items()}
        known = {
            name: torch.tensor([v is not None for v in values[name]], dtype=torch.bool) for name in values
        }
        for name, column in values.items():
            if known[name].any():
                fields[name][known[name]] = torch.stack([value for value in column if value is not None])
        objects = Objects(torch.tensor(classes, dtype=torch.int64), torch.ones(len(classes)), fields, known)
        return objects, rows

    def transform(self, objects: Objects, affine: Affine) -> Objects:
        """Move every field through its kind."""
        return objects.with_fields(
            {name: self.fields[name].kind.transform(value, affine) for name, value in objects.fields.items()}
        )

    def crop(self, objects: Objects, window: Tensor) -> Objects:
        """True objects once only the box `window` is left of the image. Those outside it are dropped."""
        if not len(objects):
            return objects
        fields, known = {}, {}
        for name, value in objects.fields.items():
            fields[name], still_known = self.fields[name].kind.crop(value, window)
            known[name] = objects.known[name] & still_known
        return replace(objects, fields=fields, known=known)[geometry.area(fields[BOX]) > 0]

    def write(self, objects: Objects, size: tuple[int, int]) -> list[dict[str, object]]:
        """Objects as the JSON of a record, for an image of this width and height."""
        written: list[dict[str, object]] = [
            {"class": self.names[position], "class_id": self.classes[position].id, "score": score}
            for position, score in zip(objects.classes.tolist(), objects.score.tolist(), strict=True)
        ]
        for name, values in objects.fields.items():
            kind = self.fields[name].kind
            for entry, value, known in zip(written, values, objects.known[name].tolist(), strict=True):
                if known:
                    entry[name] = kind.write(value, str(entry["class"]), size)
        return written
