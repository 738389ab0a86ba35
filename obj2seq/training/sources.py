"""The data sets of a run: read, checked and split."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from obj2seq.data.dataset import open_dataset
from obj2seq.data.splits import evaluation_split, fingerprint, training_splits
from obj2seq.tasks.errors import UserError
from obj2seq.tasks.reader import Dataset
from obj2seq.tasks.registry import Registry
from obj2seq.tasks.table import Table


@dataclass(frozen=True)
class Sources:
    """What a run learns from, and what it is scored on."""

    train: list[Table]
    weights: list[float]
    val: list[Table]
    datasets: list[Dataset]  # as they were read, with their problems

    @cached_property
    def fingerprints(self) -> list[str]:
        """Of the training tables. Each takes a pass over all its labels."""
        return list(map(fingerprint, self.train))


def split_weight(typed: str | Path) -> tuple[str | Path, float]:
    """`DATA` or `DATA:WEIGHT`. A drive's colon, or one in the name of something that exists, is no weight."""
    found = re.fullmatch(r"(?![A-Za-z]:[^:]*$)(.+):([-+]?[\d.,]+(?:[eE][-+]?\d+)?)", str(typed))
    if found is None or Path(typed).expanduser().exists():
        return typed, 1.0
    try:
        weight = float(found[2])
    except ValueError:
        weight = math.nan
    if not 0 < weight < math.inf:
        raise UserError(f"--data {typed}: the weight has to be a number above 0, as in {found[1]}:0.5.")
    return found[1], weight


def _without(train: Table, val: Sequence[Table], note: Callable[[str], None]) -> Table:
    """A score on images that were trained on would mean nothing."""
    held_out = {table.paths[image] for table in val for image in range(len(table))}
    kept = [image for image in range(len(train)) if train.paths[image] not in held_out]
    if not kept:
        raise UserError(
            f"{Path(train.paths[0]).parent}: all its training images are also validation images. "
            "Validate on others; without --val, some are set aside."
        )
    if len(kept) == len(train):
        return train
    note(f"{len(train) - len(kept):,} training images are also validated on, and are not trained on.")
    return train.take(kept)


def open_sources(
    data: Sequence[str | Path], val: str | Path | None, registry: Registry, note: Callable[[str], None]
) -> Sources:
    """Problems that have to be fixed first raise."""
    if not data:
        raise UserError(
            "--data: name a data set's folder, an annotation file, or `scenes` to try things out."
        )
    names, weights = zip(*map(split_weight, data), strict=True)
    datasets = [open_dataset(name, registry) for name in names]
    trained, validated = [], []
    for dataset in datasets:
        train, own_val, remark = training_splits(dataset, validate=val is None)
        if remark:
            note(remark)
        trained.append(train)
        validated += [] if own_val is None else [own_val]
    if val is not None:
        datasets.append(given := open_dataset(val, registry))
        split = next(iter(given.splits)) if len(given.splits) == 1 else "val"
        validated = [evaluation_split(given, split)[0]]
    if len(datasets) > 1:
        trained = [_without(table, validated, note) for table in trained]
    return Sources(trained, list(weights), validated, datasets)
