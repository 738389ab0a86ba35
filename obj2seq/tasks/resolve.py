"""Completing task specs from the data: their classes, their kinds' options and their metrics."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from obj2seq.tasks.errors import UserError, nearest, unknown
from obj2seq.tasks.objects import BOX
from obj2seq.tasks.registry import Registry
from obj2seq.tasks.schema import ModelClass, Schema, kind_and_options, sequence_of
from obj2seq.tasks.spec import FieldSpec, TaskSpec
from obj2seq.tasks.table import Annotation, Table


def _labelled(table: Table, entry: FieldSpec, spec: TaskSpec, registry: Registry) -> NDArray[np.bool_]:
    """Which of a table's objects have a label for the field."""
    kind, options = kind_and_options(entry, spec, registry)
    labelled = np.full(len(table.crowd), entry.field == BOX)
    for key in kind.sources(entry.field, options):
        if key in table.columns:
            labelled |= table.columns[key].filled
    return labelled & ~table.crowd


def labelled_classes(spec: TaskSpec, tables: Sequence[Table], registry: Registry) -> list[str]:
    """The classes that the data labels with all of a spec's fields."""
    names = list(dict.fromkeys(category.name for table in tables for category in table.categories))
    for entry in sequence_of(spec):
        having: set[str] = set()
        for table in tables:
            found = np.unique(table.category[_labelled(table, entry, spec, registry)])
            # A class with no object yet is still a class to detect, and to learn the absence of.
            every = entry.field == BOX and len(found) > 0
            having |= {c.name for position, c in enumerate(table.categories) if every or position in found}
        names = [name for name in names if name in having]
    return names


def _annotations(
    entry: FieldSpec, spec: TaskSpec, tables: Sequence[Table], classes: set[str], registry: Registry
) -> Iterator[Annotation]:
    for table in tables:
        wanted = np.array([category.name in classes for category in table.categories], bool)
        rows = np.flatnonzero(_labelled(table, entry, spec, registry) & wanted[table.category])
        yield from map(table.annotation, rows.tolist())


def _with_classes(spec: TaskSpec, tables: Sequence[Table], names: list[str], registry: Registry) -> TaskSpec:
    for name in spec.classes or []:
        if name not in names:
            raise UserError(f"{spec.origin}: classes: {unknown('class', name, names)}")
    labelled = labelled_classes(spec, tables, registry)
    if not set(labelled) & set(spec.classes or labelled):
        keys = sorted({key for table in tables for key in table.columns})
        fields = ", ".join(entry.field for entry in sequence_of(spec))
        wanted = (entry.options.get("source") or entry.field for entry in sequence_of(spec)[1:])
        raise UserError(
            f"{spec.origin}: the data labels none of its classes with all of: {fields}. "
            f"Besides boxes, its annotations have: {', '.join(keys) or 'nothing'}. "
            "Leave the task out, or name the right key with `source`."
            + "".join(nearest(key, keys) for key in wanted if key not in keys)
        )
    return spec.model_copy(update={"classes": spec.classes or labelled})


def _metrics(spec: TaskSpec, registry: Registry) -> list[str]:
    if spec.metrics is None:
        entries = [entry for entry in spec.sequence if entry.field != BOX] or spec.sequence
        defaults = (kind_and_options(entry, spec, registry)[0].metric for entry in entries)
        return list(dict.fromkeys(filter(None, defaults)))
    for name in spec.metrics:
        registry.metrics.get(name, f"{spec.origin}: metrics")
    return spec.metrics


def _new_classes(tables: Sequence[Table], known: dict[str, ModelClass]) -> dict[str, ModelClass]:
    """The tables' other classes, each with the data's own id unless an earlier class has that already."""
    ids: dict[str, int | str] = {}
    for category in (category for table in tables for category in table.categories):
        if category.name not in known:
            ids.setdefault(category.name, category.id)
    taken = {str(entry.id) for entry in known.values()}
    highest = max((int(own) for own in (*taken, *map(str, ids.values())) if own.isdecimal()), default=0)
    for name, own in ids.items():
        if str(own) in taken:
            highest += 1
            ids[name] = highest
        taken.add(str(ids[name]))
    return {name: ModelClass(name=name, id=own) for name, own in ids.items()}


def resolve(
    specs: Sequence[TaskSpec], tables: Sequence[Table], registry: Registry, base: Schema | None = None
) -> Schema:
    """The schema for training `specs` on `tables`.

    With a `base`, its classes, tasks and fields stay as they are, and the new ones are appended.
    """
    for position, spec in enumerate(specs):
        if any(other.name == spec.name for other in specs[:position]):
            raise UserError(f"{spec.origin}: the task '{spec.name}' is given twice. Rename or drop one.")
    classes = {entry.name: entry for entry in (base.classes if base else [])}
    kept = set(classes)
    classes |= _new_classes(tables, classes)
    given, specs = specs, [_with_classes(spec, tables, list(classes), registry) for spec in specs]

    def complete(entry: FieldSpec, spec: TaskSpec) -> FieldSpec:
        kind, options = kind_and_options(entry, spec, registry)
        sharing = [other for other in specs if any(e.field == entry.field for e in other.sequence)]
        names = {name for other in sharing for name in other.classes or []}
        try:
            options = kind.complete(entry.field, options, _annotations(entry, spec, tables, names, registry))
        except ValueError as error:
            raise UserError(f"{spec.origin}, field '{entry.field}': {error}") from error
        return FieldSpec(field=entry.field, kind=entry.kind, **options.model_dump(mode="json"))

    resolved = {spec.name: spec for spec in (base.tasks if base else [])}
    for spec in given:
        update = {"sequence": [complete(e, spec) for e in spec.sequence], "metrics": _metrics(spec, registry)}
        # Completing a field may have narrowed its sources, and so the classes that have it.
        spec = _with_classes(spec.model_copy(update=update), tables, list(classes), registry)
        before = resolved.get(spec.name, spec).classes or []
        resolved[spec.name] = spec.model_copy(
            update={"classes": [*dict.fromkeys(before + (spec.classes or []))]}
        )
    kept |= {name for spec in resolved.values() for name in spec.classes or []}
    return Schema([entry for entry in classes.values() if entry.name in kept], [*resolved.values()], registry)
