"""Which images of a data set are trained on, and which are scored."""

import re
import zlib
from collections import Counter
from collections.abc import Collection
from itertools import groupby
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from obj2seq.data.dataset import refuse_fatal, shared_images
from obj2seq.tasks.errors import UserError, unknown
from obj2seq.tasks.reader import Dataset
from obj2seq.tasks.table import Table

HELD_OUT = 0.15
"""The share of the images that is set aside where the data has no validation split."""
MAX_HELD_OUT = 5000


def _table(dataset: Dataset, name: str) -> Table:
    refuse_fatal(problem for problem in dataset.problems if problem.split in ("", name))
    if name not in dataset.splits:
        raise UserError(f"--split: {unknown('split', name, dataset.splits)}")
    return dataset.splits[name]


def _lone(dataset: Dataset) -> str | None:
    return next(iter(dataset.splits)) if len(dataset.splits) == 1 else None


def _ends_of_classes(table: Table, share: float) -> NDArray[np.bool_]:
    """The last images of each class, if their names sort them by class, as a folder for each does."""
    present = [table.present(image) for image in range(len(table))]
    classes = [min(found, default=-1) for found in present]
    counts = Counter(classes)
    is_mixed = sum(len(found) > 1 for found in present) > len(table) / 10
    ends = np.zeros(len(table), bool)
    if len(counts.keys() - {-1}) > 1 and not is_mixed and len(list(groupby(classes))) <= 2 * len(counts):
        left = {name: min(max(round(share * count), 1), count - 1) for name, count in counts.items()}
        for image in reversed(range(len(table))):
            ends[image] = left[classes[image]] > 0
            left[classes[image]] -= 1
    return ends


def training_splits(dataset: Dataset, validate: bool = True) -> tuple[Table, Table | None, str | None]:
    """The tables to train and to validate on, which share no image, and a note for the user if one is due.

    Without `validate`, as when validation data comes from elsewhere, nothing is set aside. Fatal problems
    in the splits that are used raise.
    """
    if dataset.splits and "train" not in dataset.splits and not _lone(dataset):
        raise UserError(
            f"The data has no split to train on, only: {', '.join(dataset.splits)}. Name one train."
        )
    train = _table(dataset, _lone(dataset) or "train")
    if not validate:
        return train, None, None
    reason = "has no validation split"
    if "val" in dataset.splits and not _lone(dataset):
        val = _table(dataset, "val")
        shared = shared_images(train, val)
        if not shared.any():
            return train, val, None
        if not shared.all():
            note = (
                f"{shared.sum():,} training images are also in the validation split, and are not trained on."
            )
            return train.take(np.flatnonzero(~shared)), val, note
        reason = "validates on its training images"
    if len(train) < 2:
        raise UserError(
            f"{train.paths[0]}: one image cannot serve both training and validation. Add more, or give --val."
        )
    first = len(train) - min(max(round(HELD_OUT * len(train)), 1), MAX_HELD_OUT)
    # One block of those would leave the last classes untrained, and the others unscored.
    if (ends := _ends_of_classes(train, 1 - first / len(train))).any():
        note = (
            f"The data {reason} and is in the order of its classes, so the last images of each class, "
            f"{ends.sum():,} of {len(train):,}, are set aside for validation."
        )
        return train.take(np.flatnonzero(~ends)), train.take(np.flatnonzero(ends)), note
    note = (
        f"The data {reason}, so the last {len(train) - first:,} of its {len(train):,} images, "
        f"from {Path(train.paths[first]).name} on, are set aside for validation."
    )
    return train.take(range(first)), train.take(range(first, len(train))), note


def fingerprint(table: Table) -> str:
    """Changes with a table's labels and file names, but not with the folder that it lies in."""
    names = [category.name for category in table.categories]
    names += [re.split(r"[/\\]", table.paths[image])[-1] for image in range(len(table))]
    checksum = zlib.crc32(ascii(names).encode())
    columns = (table.tags, *(table.columns[key] for key in sorted(table.columns)))
    arrays = (table.sizes, table.listed, table.starts, table.category, table.box, table.crowd)
    for array in (*arrays, *(column.content for column in columns)):
        checksum = zlib.crc32(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data, checksum)
    return f"{len(table):,} images with the checksum {checksum:08x}"


def _unseen_part(dataset: Dataset, lone: str, trained_on: Collection[str]) -> tuple[Table, str]:
    """What to score of a lone validation or test split."""
    table = _table(dataset, lone)
    if trained_on and len(table) > 1:
        rest, held_out, _ = training_splits(dataset)
        if held_out is not None and fingerprint(rest) in trained_on:
            return held_out, (
                f"The model was trained on {lone}, the only split, so only the {len(held_out):,} "
                "images that were set aside are scored."
            )
    return table, f"All of {lone}, the only split, is scored."


def evaluation_split(
    dataset: Dataset, split: str = "val", trained_on: Collection[str] = ()
) -> tuple[Table, str | None]:
    """The table to score on, and a note for the user if one is due. Fatal problems in it raise.

    `val` is what training validates on or, where the data is a lone validation or test split, all of it,
    unless the fingerprints `trained_on` show that the model has learned from it.
    """
    lone = _lone(dataset) if split == "val" else None
    if lone and trained_on and fingerprint(_table(dataset, lone)) in trained_on:
        seen = "The model was trained on every one of these images, so this says nothing about new ones."
        return dataset.splits[lone], seen
    if lone and lone != "train":
        return _unseen_part(dataset, lone, trained_on)
    if split != "val" or "train" not in dataset.splits:
        return _table(dataset, split), None
    if "val" in dataset.splits:
        val, train = _table(dataset, "val"), dataset.splits["train"]
        if not len(train) or not shared_images(train, val).all():
            return val, None
    if len(dataset.splits["train"]) == 1:
        return _table(dataset, "train"), None
    _, held_out, note = training_splits(dataset)
    assert held_out is not None
    return held_out, f"{note} Only these are scored; `--split train` scores all."
