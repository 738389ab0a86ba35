"""What a data set adds to a trained model's classes and fields, and new names for what clashes."""

from collections.abc import Collection
from dataclasses import dataclass
from itertools import compress, count

from obj2seq.tasks.objects import BOX
from obj2seq.tasks.schema import Schema
from obj2seq.tasks.spec import FieldSpec, TaskSpec


def classes_with(schema: Schema, field: str) -> list[str]:
    return (
        list(compress(schema.names, schema.fields[field].classes.tolist())) if field in schema.fields else []
    )


@dataclass(frozen=True)
class Additions:
    """How the schema of some data goes beyond a model's."""

    to_detect: list[str]  # classes that the model has no objects of, whether it knows them or not
    tags: list[str]  # its other new classes
    fields: list[str]  # that the model lacks
    clashing: list[str]  # fields that the model has, but with other options or not for these of its classes

    @classmethod
    def of(cls, old: Schema, new: Schema) -> "Additions":
        detected = set(classes_with(old, BOX))
        to_detect = [name for name in classes_with(new, BOX) if name not in detected]
        tags = [name for name in new.names if name not in old.index and name not in to_detect]
        fields, clashing = [], []
        for name, field in new.fields.items():
            if name == BOX:
                continue
            if name not in old.fields:
                fields.append(name)
                continue
            kind = old.fields[name].kind
            gains_it = detected.intersection(classes_with(new, name)).difference(classes_with(old, name))
            if type(kind) is not type(field.kind) or kind.options != field.kind.options or gains_it:
                clashing.append(name)
        return cls(to_detect, tags, fields, clashing)


def _free_name(name: str, taken: Collection[str]) -> str:
    return next(own for number in count(2) if (own := f"{name}_{number}") not in taken)


def _renamed_field(entry: FieldSpec, name: str, schema: Schema, keys: Collection[str]) -> FieldSpec:
    """The field under another name, still read from those of the data's `keys` that it was."""
    kind = schema.fields[entry.field].kind
    sources = kind.sources(entry.field, kind.options)
    present = [key for key in sources if key in keys]

    def finds_all(source: str) -> bool:
        return set(present) <= set(kind.sources(name, kind.options.model_copy(update={"source": source})))

    source = next(filter(finds_all, sources), (present or sources)[0])
    return FieldSpec(field=name, kind=entry.kind, **entry.options | {"source": source})


def apart_from(old: Schema, new: Schema, keys: Collection[str]) -> tuple[list[TaskSpec], dict[str, str]]:
    """The tasks of `new`, with other names for whatever clashes with `old`; and the fields' new names.

    `keys` are those of the data's annotations.
    """
    names = {name: _free_name(name, old.fields | new.fields) for name in Additions.of(old, new).clashing}
    old_fields = {spec.name: [entry.field for entry in spec.sequence] for spec in old.tasks}

    def renamed_terms(weights: dict[str, float]) -> dict[str, float]:
        parts = {key: key.rpartition(".") for key in weights}
        return {f"{names.get(field, field)}.{term}": weights[key] for key, (field, _, term) in parts.items()}

    specs = []
    for spec in new.tasks:
        sequence = [
            _renamed_field(entry, names[entry.field], new, keys) if entry.field in names else entry
            for entry in spec.sequence
        ]
        fields, name = [entry.field for entry in sequence], spec.name
        if old_fields.get(name, fields) != fields:
            name = _free_name(name, [own.name for own in (*old.tasks, *new.tasks)])
        weights = {"matching": renamed_terms(spec.matching), "losses": renamed_terms(spec.losses)}
        specs.append(spec.model_copy(update={"name": name, "sequence": sequence, **weights}))
    return specs, names
