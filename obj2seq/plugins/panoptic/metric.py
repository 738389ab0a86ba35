"""Panoptic quality, by the rules of Kirillov et al., "Panoptic Segmentation"."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np

from obj2seq.plugins.detection import read_truth, reading_prediction, true_objects
from obj2seq.plugins.masks import decode_patch
from obj2seq.plugins.panoptic.kind import Segment, is_stuff
from obj2seq.tasks import Evaluation


@dataclass
class _Tally:
    """Of one class."""

    overlap: float = 0.0
    matched: int = 0
    unmatched: int = 0  # false and missed segments


class _Partition:
    """An image's segments, numbered from 1. Where two overlap the first wins; 0 is void."""

    def __init__(self, size: tuple[int, int]) -> None:
        self.size = size
        self.ids = np.zeros(size[::-1], np.int64)
        self.names = [""]
        self.crowd = [False]

    def add(self, mask: Any, name: str, crowd: bool = False) -> None:
        """`mask` is polygons or run lengths."""
        patch = decode_patch(mask, self.size)
        ids = self.ids[patch.window]
        ids[patch.pixels & (ids == 0)] = len(self.names)
        self.names.append(name)
        self.crowd.append(crowd)


def _compare(true: _Partition, found: _Partition, tallies: dict[str, _Tally]) -> None:
    shape = len(true.names), len(found.names)
    shared = np.bincount((true.ids * shape[1] + found.ids).ravel(), minlength=np.prod(shape)).reshape(shape)
    true_area, found_area = shared.sum(1), shared.sum(0)
    same, crowd = np.array(true.names)[:, None] == np.array(found.names), np.array(true.crowd)
    same[0] = False
    # Predicted pixels on void count for nothing.
    iou = shared / (true_area[:, None] + found_area - shared - shared[0]).clip(1)
    match = same & ~crowd[:, None] & (iou > 0.5)
    for row in np.flatnonzero((true_area > 0) & ~crowd):
        if row:
            tally, hit = tallies[true.names[row]], int(match[row].any())
            tally.overlap += float(iou[row] @ match[row])
            tally.matched += hit
            tally.unmatched += 1 - hit
    excused = shared[0] + (shared * same)[crowd].sum(0) > found_area / 2
    for column in np.flatnonzero((found_area > 0) & ~match.any(0) & ~excused):
        if column:
            tallies[found.names[column]].unmatched += 1


def _qualities(tallies: list[_Tally]) -> dict[str, float]:
    if not tallies:
        return {}
    segmentation = np.array([tally.overlap / max(tally.matched, 1) for tally in tallies])
    recognition = np.array([tally.matched / (tally.matched + tally.unmatched / 2) for tally in tallies])
    qualities = {"PQ": segmentation * recognition, "SQ": segmentation, "RQ": recognition}
    return {name: 100 * float(values.mean()) for name, values in qualities.items()}


class PanopticQuality:
    """PQ, SQ and RQ, for all classes and for things and stuff apart."""

    name = "panoptic_quality"

    def score(self, evaluation: Evaluation) -> dict[str, float]:
        kind = next((kind for kind in evaluation.kinds.values() if isinstance(kind, Segment)), None)
        if kind is None:
            return {}
        categories = evaluation.truth.categories
        known = {category.name for category in categories}
        tallies: dict[str, _Tally] = defaultdict(_Tally)
        for image, group in groupby(true_objects(evaluation), lambda entry: entry.image):
            truths, record = list(group), evaluation.records[image]
            size = truths[0].annotation.size
            true, found = _Partition(size), _Partition(size)
            for entry in truths:
                if (mask := read_truth(evaluation, entry, kind.field, kind.whole)) is not None:
                    is_crowd = evaluation.truth.crowd[entry.annotation.row]
                    true.add(mask, entry.annotation.category.name, is_crowd)
            with reading_prediction(record, kind.field):
                for one in sorted(record["objects"], key=lambda one: -one["score"]):
                    if one["class"] in known and one.get(kind.field):
                        found.add(one[kind.field], one["class"])
            _compare(true, found, tallies)

        stuff = {category.name for category in categories if is_stuff(category)}
        stuff.update(kind.options.stuff or [])
        groups = {"": set(tallies), "_things": tallies.keys() - stuff, "_stuff": tallies.keys() & stuff}
        return {
            figure + ending: value
            for ending, names in groups.items()
            for figure, value in _qualities([tallies[name] for name in sorted(names)]).items()
        }
