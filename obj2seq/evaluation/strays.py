"""How often a model reports classes in a data set that does not label them. No metric counts these."""

from collections.abc import Collection, Mapping, Sequence

from obj2seq.inference.options import DEFAULT_THRESHOLD
from obj2seq.tasks.objects import Record
from obj2seq.tasks.table import Table

STRAY_OBJECTS, STRAY_LABELS = "stray_objects", "stray_labels"
"""The names of the figures. Both count in 100 images."""

_LEAST_LABEL = 0.5


def stray_figures(
    classes: Collection[str], table: Table, records: Sequence[Record], thresholds: Mapping[str, float]
) -> dict[str, float]:
    """What `predict` would report of those `classes` that the table lacks. Empty if it has them all."""
    lacking = set(classes).difference(category.name for category in table.categories)
    if not lacking or not records:
        return {}
    objects = sum(
        entry["class"] in lacking and entry["score"] >= thresholds.get(entry["class"], DEFAULT_THRESHOLD)
        for record in records
        for entry in record["objects"]
    )
    labels = sum(record["labels"].get(name, 0) >= _LEAST_LABEL for record in records for name in lacking)
    return {STRAY_OBJECTS: 100 * objects / len(records), STRAY_LABELS: 100 * labels / len(records)}
