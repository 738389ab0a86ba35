"""Scoring fields on the predictions that found a true object."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch

from obj2seq.plugins.attributes.base import Attribute
from obj2seq.plugins.detection import TrueObject, read_truth, reading_prediction, true_objects
from obj2seq.tasks import Evaluation
from obj2seq.tasks.matching import box_overlaps, match_greedily


def match_objects(evaluation: Evaluation) -> Iterator[tuple[TrueObject, dict[str, Any] | None]]:
    """Each true object and its prediction, if any. By falling score, each takes the best box of its class."""
    groups = defaultdict(list)
    for entry in true_objects(evaluation):
        if not evaluation.truth.crowd[entry.annotation.row]:
            groups[entry.image, entry.annotation.category.name].append(entry)
    for (image, name), truths in groups.items():
        found = [entry for entry in evaluation.records[image]["objects"] if entry["class"] == name]
        found.sort(key=lambda entry: -entry["score"])
        matched = match_greedily(box_overlaps([entry["box"] for entry in found], [t.box for t in truths]))
        partners = dict(zip(matched.tolist(), found, strict=True))
        yield from ((truth, partners.get(position)) for position, truth in enumerate(truths))


def _figures(
    evaluation: Evaluation, kind: Attribute, pairs: list[tuple[TrueObject, dict[str, Any] | None]]
) -> dict[str, float]:
    rows, labelled = [], 0
    for truth, prediction in pairs:
        if (true := read_truth(evaluation, truth, kind.field, kind.read)) is None:
            continue
        labelled += 1
        columns = {kind.options.source or kind.field: [(prediction or {}).get(kind.field)]}
        with reading_prediction(evaluation.records[truth.image], kind.field):
            predicted = kind.read(replace(truth.annotation, columns=columns, row=0))
        if predicted is not None and predicted.isfinite().all():
            rows.append((predicted, true, torch.tensor(truth.box)))
    if not labelled:
        return {}
    figures = kind.figures(*(torch.stack(column) for column in zip(*rows, strict=True))) if rows else {}
    return figures | {"matched": 100 * len(rows) / labelled}


class Attributes:
    """Accuracy or error of attributes on the objects that were found, and the share `matched` of those."""

    name = "attributes"

    def score(self, evaluation: Evaluation) -> dict[str, float]:
        pairs = list(match_objects(evaluation))
        kinds = [kind for kind in evaluation.kinds.values() if isinstance(kind, Attribute)]
        return {
            f"{kind.field}.{name}" if len(kinds) > 1 else name: value
            for kind in kinds
            for name, value in _figures(evaluation, kind, pairs).items()
        }
