"""The data sets of a run: read, checked and split."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from obj2seq.data.dataset import open_dataset
from obj2seq.data.history import History, fingerprint
from obj2seq.data.identity import shared_images
from obj2seq.data.provenance import model_labelled
from obj2seq.data.range_search import find_range
from obj2seq.data.splits import evaluation_split, part, training_splits, without_trained
from obj2seq.data.true_labels import true_labels
from obj2seq.tasks.errors import UserError
from obj2seq.tasks.names import describe_matches, respelled
from obj2seq.tasks.reader import Dataset
from obj2seq.tasks.registry import Registry
from obj2seq.tasks.resize import PixelRange
from obj2seq.tasks.table import Table

Data = str | Path | Sequence[str | Path]


@dataclass(frozen=True)
class Sources:
    """What a run learns from, and what it is scored on."""

    train: list[Table]
    weights: list[float]
    val: list[Table]
    datasets: list[Dataset]  # as they were read, with their problems: one for each of `train`, then `--val`
    notes: Sequence[str] = ()  # what the user was told of the split
    before: History = field(default_factory=History)  # of the model that the run starts from

    @cached_property
    def fingerprints(self) -> list[str]:
        """Of the training tables. Each takes a pass over all its labels."""
        return list(map(fingerprint, self.train))

    @cached_property
    def _history(self) -> History:
        return self.before.after_run(self.train, self.val)

    @property
    def trained_on(self) -> Sequence[str]:
        """For the run's checkpoints, earlier runs included. The first use reads the images' files."""
        return self._history.trained_on

    @property
    def held_out(self) -> Sequence[str]:
        """For the run's checkpoints, as `trained_on`."""
        return self._history.held_out

    def after(
        self, trained_on: Sequence[str], held_out: Sequence[str], note: Callable[[str], None] | None = None
    ) -> "Sources":
        """The same data, split so that a checkpoint with this history is scored on images that are new to it.

        Given the history of the run's own checkpoints, it gives the run's split again, as a resume needs.
        """
        if not trained_on:
            return self
        sources = split_sources(self.datasets, self.weights, History(trained_on, held_out))
        for remark in sources.notes:
            if note and remark not in self.notes:
                note(remark)
        return sources

    def spelled_as(self, names: Iterable[str], note: Callable[[str], None] | None = None) -> "Sources":
        """With each class spelled as in `names`, or else as in the first table that has it.

        Call it last: a checkpoint's history goes by the data's own spelling.
        """
        known, tables = list(names), []
        changes: dict[str, str] = {}
        for table in (*self.train, *self.val):
            table, own = respelled(table, known)
            known += (category.name for category in table.categories)
            tables.append(table)
            changes |= own
        if changes and note:
            note(describe_matches(changes))
        return replace(self, train=tables[: len(self.train)], val=tables[len(self.train) :])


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


def _without(train: Table, val: Sequence[Table], notes: list[str]) -> Table:
    """A score on images that were trained on would mean nothing."""
    if not val:
        return train
    shared = np.any([shared_images(train, table) for table in val], axis=0)
    if shared.all():
        raise UserError(
            f"{Path(train.paths[0]).parent}: all its training images are also validation images. "
            "Validate on others; without --val, some are set aside."
        )
    if shared.any():
        notes.append(f"{shared.sum():,} training images are also validated on, and are not trained on.")
    return part(train, ~shared)


def split_sources(datasets: list[Dataset], weights: list[float], history: History | None = None) -> Sources:
    """`datasets` has one to train on for each weight, and then perhaps one to validate on."""
    history = history or History()
    to_train, to_validate = datasets[: len(weights)], datasets[len(weights) :]
    trained, own_vals, validated, remarks = [], [], [], []
    by_model = [all(model_labelled(table).all() for table in own.splits.values()) for own in to_train]
    for dataset, is_by_model in zip(to_train, by_model, strict=True):
        # A set that a model labelled is validated on only if there is no other.
        validate = not to_validate and (all(by_model) or not is_by_model)
        train, own_val, remark = training_splits(dataset, validate, history)
        trained.append(train)
        own_vals.append(own_val)
        validated += [] if own_val is None else [own_val]
        remarks.append(remark)
    for dataset in to_validate:
        split = next(iter(dataset.splits)) if len(dataset.splits) == 1 else "val"
        val, remark = without_trained(evaluation_split(dataset, split)[0], dataset, history)
        validated.append(val)
        remarks.append(remark)
    scored = [true_labels(table) for table in validated]
    notes = [remark for remark in (*remarks, *(remark for _, remark in scored)) if remark]
    if len(datasets) > 1:
        # Each set is already apart from its own validation images.
        others = ([val for val in validated if val is not own] for own in own_vals)
        trained = [_without(table, val, notes) for table, val in zip(trained, others, strict=True)]
    return Sources(trained, weights, [table for table, _ in scored], datasets, notes, history)


def open_sources(
    data: Sequence[str | Path], val: str | Path | None, registry: Registry, note: Callable[[str], None]
) -> Sources:
    """Problems that have to be fixed first raise."""
    if not data:
        raise UserError(
            "--data: name a data set's folder, an annotation file, or `scenes` to try things out."
        )
    names, weights = zip(*map(split_weight, data), strict=True)
    datasets = [open_dataset(name, registry) for name in (names if val is None else [*names, val])]
    sources = split_sources(datasets, list(weights))
    for remark in sources.notes:
        note(remark)
    return sources


def data_list(data: Data | None) -> Sequence[str | Path]:
    return [data] if isinstance(data, str | Path) else data or []


def data_range(sources: Sources) -> PixelRange:
    """The values that are black and white in the training images, if those have more than 8 bits."""
    return find_range([table.paths[image] for table in sources.train for image in range(len(table))])
