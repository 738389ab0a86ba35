"""Which tasks the training images have labels for. A task without any would learn to say nothing."""

from collections.abc import Callable, Sequence

from obj2seq.data.split_checks import occurring_classes
from obj2seq.tasks.errors import UserError
from obj2seq.tasks.registry import Registry
from obj2seq.tasks.resolve import labelled_classes, resolve
from obj2seq.tasks.schema import kind_and_options, sequence_of
from obj2seq.tasks.spec import TaskSpec
from obj2seq.tasks.table import Table
from obj2seq.training.sources import Sources


def _has_labels(spec: TaskSpec, tables: Sequence[Table], registry: Registry) -> bool:
    classes = occurring_classes(tables).intersection(labelled_classes(spec, tables, registry))
    return bool(classes.intersection(spec.classes) if spec.classes else classes)


def _keys_by_field(spec: TaskSpec, registry: Registry) -> dict[str, set[str]]:
    """The keys of the data that each field but the box may be read from."""
    keys = {}
    for entry in sequence_of(spec)[1:]:
        kind, options = kind_and_options(entry, spec, registry)
        keys[entry.field] = set(kind.sources(entry.field, options))
    return keys


def with_known_tasks(
    usual: Sequence[TaskSpec], known: Sequence[TaskSpec], sources: Sources, registry: Registry
) -> list[TaskSpec]:
    """The `usual` tasks, and those of a trained model that read other labels, if the data has them."""
    read = {key for spec in usual for keys in _keys_by_field(spec, registry).values() for key in keys}
    others = []
    for spec in known:
        for_all_classes = spec.model_copy(update={"classes": None})
        reads_more = any(keys.isdisjoint(read) for keys in _keys_by_field(spec, registry).values())
        if reads_more and _has_labels(for_all_classes, sources.train, registry):
            others.append(for_all_classes)
    # A task's name, and a field's definition, can stand only once.
    names = {spec.name for spec in others}
    fields = {field for spec in others for field in _keys_by_field(spec, registry)}
    left = [s for s in usual if s.name not in names and fields.isdisjoint(_keys_by_field(s, registry))]
    return left + others


def trainable_specs(
    specs: Sequence[TaskSpec], named: bool, sources: Sources, registry: Registry, note: Callable[[str], None]
) -> list[TaskSpec]:
    """Those of `specs` to train. If the user `named` them it is all or an error; else those with labels."""
    kept = []
    for spec in specs:
        in_train, in_val = (_has_labels(spec, tables, registry) for tables in (sources.train, sources.val))
        if in_train:
            kept.append(spec)
            if not in_val:
                note(
                    f"The validation images have no labels for {spec.name}, so it is trained but not scored."
                )
        elif named:
            if not in_val:
                resolve([spec], sources.train, registry)  # It says which key or class the data lacks, if any.
            where = "only the validation images have" if in_val else "the data has no"
            raise UserError(
                f"--tasks: {where} labels for {spec.name}, so there is nothing to learn it from. "
                "Label some training images, or leave the task out."
            )
        elif in_val:
            note(f"{spec.name} is not trained, because only the validation images have labels for it.")
    if not kept:
        names = ", ".join(spec.name for spec in specs)
        raise UserError(
            f"--data: its training images have no labels for any of {names}. "
            "Label some, or name a spec with --tasks."
        )
    return kept
