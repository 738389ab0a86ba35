"""Choosing, on validation images, the scores from which `predict` reports an object."""

from collections.abc import Sequence

from obj2seq.tasks.curves import PrecisionRecall
from obj2seq.tasks.objects import Record
from obj2seq.tasks.outcomes import Outcomes, detected_classes, match_table
from obj2seq.tasks.schema import Schema
from obj2seq.tasks.table import Table

ENOUGH_FOR_A_CLASS = 30
"""True objects from which a class gets a threshold of its own."""
ENOUGH_IN_ALL = 10
"""True objects below which no threshold is chosen."""
LEAST_F1 = 0.3
"""A model that does worse has learned too little for its scores to say where right ends and wrong begins."""


def _threshold(curve: PrecisionRecall, fewest: int) -> float | None:
    threshold = curve.steady_threshold() if curve.count >= fewest else None
    if threshold is None:
        return None
    _, _, f1 = curve.at(threshold)
    return threshold if f1 >= LEAST_F1 else None


def choose_thresholds(
    schema: Schema, tables: Sequence[Table], records_per_table: Sequence[Sequence[Record]]
) -> dict[str, float]:
    """By class name, the threshold that gives about the best F1 of boxes at an IoU of 0.5.

    The records must have been predicted without a threshold. A class with enough objects gets its own value,
    and the other classes that the tables label share one. Where nothing can be said, a class is left out.
    """
    images = [
        outcome
        for table, records in zip(tables, records_per_table, strict=True)
        for outcome in match_table(schema, table, records).values()
    ]
    if not images:
        return {}
    outcomes = Outcomes(images)
    classes = sorted({schema.index[name] for table in tables for name in detected_classes(schema, table)})
    chosen = {position: _threshold(outcomes.curve([position]), ENOUGH_FOR_A_CLASS) for position in classes}

    # Rare classes tend to score lower than common ones, so they are best judged among themselves.
    others = [position for position in classes if chosen[position] is None]
    shared = _threshold(outcomes.curve(others), ENOUGH_FOR_A_CLASS)
    shared = shared or _threshold(outcomes.curve(classes), ENOUGH_IN_ALL)
    chosen |= dict.fromkeys(others, shared)
    return {schema.names[position]: value for position, value in chosen.items() if value is not None}
