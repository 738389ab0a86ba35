"""Running each task's metrics on predictions."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from obj2seq.checkpoints.format import Scores
from obj2seq.data.split_checks import occurring_classes
from obj2seq.engine.terminal import some
from obj2seq.tasks.errors import UserError
from obj2seq.tasks.metric import Evaluation
from obj2seq.tasks.objects import Record
from obj2seq.tasks.registry import Registry
from obj2seq.tasks.resolve import labelled_classes
from obj2seq.tasks.schema import Schema
from obj2seq.tasks.spec import TaskSpec
from obj2seq.tasks.table import Table


def scored_classes(spec: TaskSpec, table: Table, registry: Registry) -> list[str]:
    """The task's classes that the table has labels for."""
    labelled = set(labelled_classes(spec, [table], registry)) if occurring_classes([table]) else set()
    return [name for name in spec.classes or [] if name in labelled]


def score(schema: Schema, table: Table, records: Sequence[Record], registry: Registry) -> Scores:
    """The figures of every task that the table has labels for. `records` has one for each of its images."""
    scores: Scores = {}
    for spec in schema.tasks:
        classes = scored_classes(spec, table, registry)
        evaluation = Evaluation(table, records, classes, schema.kinds_of(spec))
        for name in (spec.metrics or []) if classes else []:
            for figure, value in registry.metrics.get(name, spec.origin).score(evaluation).items():
                figures = scores.setdefault(spec.name, {})
                figures[f"{name}.{figure}" if figure in figures else figure] = float(value)
    return scores


def compare_classes(predicted: Iterable[str], table: Table, source: str | Path, fate: str) -> str | None:
    """A note on the data's classes that are not `predicted`, if there are any. If none is, it raises."""
    known, occurring = dict.fromkeys(predicted), occurring_classes([table])
    names = [category.name for category in table.categories]
    lacking = [name for name in names if name in occurring and name not in known]
    if known and occurring and known.keys().isdisjoint(names):
        raise UserError(
            f"{source}: shares no class with the data, and classes are matched by name. "
            f"It has: {some(known)}. The data has: {some(lacking)}."
        )
    if not lacking:
        return None
    return f"{source} lacks {len(lacking):,} of the data's classes, which {fate}: {some(lacking)}."
