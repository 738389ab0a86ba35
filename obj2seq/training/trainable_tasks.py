"""Which tasks the training images have labels for. A task without any would learn to say nothing."""

from collections.abc import Callable, Sequence

from obj2seq.data.split_checks import occurring_classes
from obj2seq.tasks.errors import UserError
from obj2seq.tasks.registry import Registry
from obj2seq.tasks.resolve import labelled_classes, resolve
from obj2seq.tasks.spec import TaskSpec
from obj2seq.tasks.table import Table
from obj2seq.training.sources import Sources


def _has_labels(spec: TaskSpec, tables: Sequence[Table], registry: Registry) -> bool:
    classes = occurring_classes(tables).intersection(labelled_classes(spec, tables, registry))
    return bool(classes.intersection(spec.classes) if spec.classes else classes)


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
