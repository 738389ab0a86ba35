"""Object detection, and what the other tasks build on: average precision and features over a box."""

from pathlib import Path

from obj2seq.plugins.detection.box import Box
from obj2seq.plugins.detection.metric import CocoBoxes
from obj2seq.plugins.detection.objects import TrueObject, read_truth, reading_prediction, true_objects
from obj2seq.plugins.detection.precision import (
    Comparison,
    Found,
    Truth,
    box_overlap,
    overlap_where_known,
    score_fields,
)
from obj2seq.plugins.detection.region import RegionFeatures, cell_centres, enlarged, in_region
from obj2seq.tasks import Kind, Metric, hookimpl
from obj2seq.tasks.spec import builtin_spec

__all__ = [
    "Box",
    "Comparison",
    "Found",
    "RegionFeatures",
    "TrueObject",
    "Truth",
    "box_overlap",
    "cell_centres",
    "enlarged",
    "in_region",
    "overlap_where_known",
    "read_truth",
    "reading_prediction",
    "score_fields",
    "true_objects",
]


@hookimpl
def obj2seq_kinds() -> list[type[Kind]]:
    return [Box]


@hookimpl
def obj2seq_metrics() -> list[Metric]:
    return [CocoBoxes()]


@hookimpl
def obj2seq_specs() -> list[Path]:
    return [builtin_spec("detection")]
