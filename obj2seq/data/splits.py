"""Which images of a data set are trained on, and which are scored."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from obj2seq.data.history import MOST_LISTED, History
from obj2seq.data.holdout import SHARE, Mask, choose_held_out, last_images
from obj2seq.data.identity import first_copies, shared_images
from obj2seq.data.problems import refuse_fatal
from obj2seq.data.provenance import model_labelled
from obj2seq.tasks.errors import UserError, unknown
from obj2seq.tasks.reader import Dataset
from obj2seq.tasks.table import Table

_ALL_TRAINED = "The model was trained on every one of these images, so this says nothing about new ones."
_CANNOT_TELL = (
    f"The model was trained on more than {MOST_LISTED:,} images, which its checkpoint does not list. "
    "If some of them are among these images, the scores are too high."
)


def part(table: Table, chosen: Mask) -> Table:
    """The table of the chosen images."""
    return table if chosen.all() else table.take(np.flatnonzero(chosen))


def _joined(*notes: str | None) -> str | None:
    return " ".join(filter(None, notes)) or None


def _table(dataset: Dataset, name: str) -> Table:
    refuse_fatal(problem for problem in dataset.problems if problem.split in ("", name))
    if name not in dataset.splits:
        raise UserError(f"--split: {unknown('split', name, dataset.splits)}")
    return dataset.splits[name]


def _lone(dataset: Dataset) -> str | None:
    return next(iter(dataset.splits)) if len(dataset.splits) == 1 else None


def _has_val(dataset: Dataset) -> bool:
    return "val" in dataset.splits and not _lone(dataset)


def _also_validated(train: Table, val: Table) -> Mask:
    shared = shared_images(train, val)
    if shared.all() and not first_copies(train).any():
        # Copies of one single image cannot be split in any better way than the data's own.
        return np.isin(train.paths.encoded_rows(), val.paths.encoded_rows())
    return shared


def _describe(table: Table, held: Mask, dataset: Dataset) -> str:
    reason = "validates on its training images" if _has_val(dataset) else "has no validation split"
    first, count = int(held.argmax()), int(held.sum())
    if held[first:].all():
        name = Path(table.paths[first]).name
        which = f"the last {count:,} of its {len(table):,} images, from {name} on,"
    elif (by_model := model_labelled(table)).any() and not by_model[held].any():
        which = f"{count:,} of the {(~by_model).sum():,} images that people labelled"
    else:
        which = f"some images of each class and field, {count:,} of {len(table):,},"
    return f"The data {reason}, so {which} are set aside for validation."


def _set_aside(table: Table, dataset: Dataset, history: History) -> tuple[Mask, str]:
    """The images to validate on, and a note. What a model has learned from is not among them if possible."""
    usual = choose_held_out(table)
    trained, held = history.divide(table, dataset)
    by_model = model_labelled(table)
    new = np.flatnonzero(~trained & ~held & (~by_model | by_model.all()))
    if trained.any() and (held.any() or len(new) > 1):
        before = int(held.sum())
        if not before or round(SHARE * len(new)):
            held[new[choose_held_out(table.take(new))]] = True
        if not np.array_equal(held, usual):
            return held, (
                f"The model has been trained on this data before, so it is validated on the {before:,} "
                f"images that were set aside then, and on {held.sum() - before:,} new ones."
            )
    held = usual
    note = _describe(table, held, dataset)
    if trained[held].any():
        note += " The model has been trained on them before, so its scores will say little about new images."
    elif shared_images(part(table, held), part(table, ~held)).any():
        note += " All the images are copies of one, so the scores will say nothing about new images."
    return held, note


def without_trained(table: Table, dataset: Dataset, history: History) -> tuple[Table, str | None]:
    """A table without the images that the model has learned from, and a note if it had any."""
    trained = history.trained(table, dataset)
    if trained.all() and len(table):
        return table, _ALL_TRAINED
    doubt = _CANNOT_TELL if history.may_hide(table, dataset) else None
    if not trained.any():
        return table, doubt
    note = (
        f"The model was trained on {trained.sum():,} of the {len(table):,} images, so those are not scored."
    )
    return part(table, ~trained), _joined(note, doubt)


def training_splits(
    dataset: Dataset, validate: bool = True, history: History | None = None
) -> tuple[Table, Table | None, str | None]:
    """The tables to train and to validate on, which share no image, and a note for the user if one is due.

    Without `validate`, as when validation data comes from elsewhere, nothing is set aside. `history` is that
    of a model that is trained further. Fatal problems in the splits that are used raise.
    """
    if dataset.splits and "train" not in dataset.splits and not _lone(dataset):
        raise UserError(
            f"The data has no split to train on, only: {', '.join(dataset.splits)}. Name one train."
        )
    train, history = _table(dataset, _lone(dataset) or "train"), history or History()
    if not validate:
        return train, None, None
    if _has_val(dataset):
        val = _table(dataset, "val")
        shared = _also_validated(train, val)
        if not shared.all():
            val, remark = without_trained(val, dataset, history)
            notes = [remark]
            if count := int(shared.sum()):
                notes.append(f"{count:,} training images are also validation images, and are not trained on.")
            return part(train, ~shared), val, _joined(*notes)
    if len(train) < 2:
        raise UserError(
            f"{train.paths[0]}: one image cannot serve both training and validation. Add more, or give --val."
        )
    held, note = _set_aside(train, dataset, history)
    return part(train, ~held), part(train, held), note


def _unseen_part(dataset: Dataset, name: str, history: History) -> tuple[Table, str | None]:
    """What to score of the split `name`, where the data has no other to validate on."""
    table = _table(dataset, name)
    trained, held = history.divide(table, dataset)
    if trained.any() and held.any():
        return part(table, held), (
            f"The model was trained on this data, so only the {held.sum():,} images that were set aside "
            f"are scored, of {len(table):,}."
        )
    if trained.any():
        return without_trained(table, dataset, history)
    doubt = _CANNOT_TELL if history.may_hide(table, dataset) else None
    if name != "train":
        return table, _joined(f"All of {name}, the only split, is scored.", doubt)
    if held.any() or len(table) == 1:
        return table, doubt
    # A checkpoint of format 1 does not know its data once a label has changed, but its rule is known.
    is_format_1 = bool(history.trained_on) and not (history.held_out or history.trained_images)
    held = last_images(table) if is_format_1 else choose_held_out(table)
    note = f"{_describe(table, held, dataset)} Only these are scored; `--split train` scores all."
    return part(table, held), _joined(note, doubt)


def evaluation_split(
    dataset: Dataset, split: str = "val", trained_on: Sequence[str] = (), held_out: Sequence[str] = ()
) -> tuple[Table, str | None]:
    """The table to score on, and a note for the user if one is due. Fatal problems in it raise.

    `val` is what training validates on or, where the data is a lone validation or test split, all of it.
    `trained_on` and `held_out` are a checkpoint's. Images that it has learned from are scored only in the
    split `train`, or where there are no others.
    """
    history = History(trained_on, held_out)
    if split == "train":
        return _table(dataset, split), None
    if split == "val" and (lone := _lone(dataset)):
        return _unseen_part(dataset, lone, history)
    if split == "val" and "train" in dataset.splits:
        train = dataset.splits["train"]
        if not _has_val(dataset) or (len(train) and _also_validated(train, _table(dataset, "val")).all()):
            return _unseen_part(dataset, "train", history)
    return without_trained(_table(dataset, split), dataset, history)
