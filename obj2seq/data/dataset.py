"""Opening a data set in any format, and choosing the splits to train and to score on."""

import gc
import inspect
import os
import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from obj2seq.data import cache
from obj2seq.data.readers.files import Files
from obj2seq.tasks.errors import UserError, unknown
from obj2seq.tasks.reader import Dataset, Problem, Reader
from obj2seq.tasks.registry import Registry
from obj2seq.tasks.table import Table

SCENES = "scenes"
HELD_OUT = 0.15
"""The share of the images that is set aside where the data has no validation split."""
MAX_HELD_OUT = 5000

_WRAPPING = 2
"""How many folders deep a data set is looked for, as unzipping wraps it."""


def _readers_of(path: Path, readers: Sequence[Reader]) -> list[Reader]:
    """Those that recognise a path. One with a true `fallback` counts only where no other does."""
    for fallback in (False, True):
        candidates = (reader for reader in readers if getattr(reader, "fallback", False) == fallback)
        if found := [reader for reader in candidates if reader.recognises(path)]:
            return found
    return []


def _find(path: Path, readers: Sequence[Reader], files: Files) -> tuple[Path, Reader]:
    places = [path]
    for _ in range(_WRAPPING + 1):
        found = {place: able for place in places if (able := _readers_of(place, readers))}
        if len(found) > 1:
            listed = ", ".join(str(place.relative_to(path)) for place in list(found)[:12])
            raise UserError(f"{path}: holds several data sets. Name one of them: {listed}.")
        for place, able in found.items():
            if len(able) > 1:
                raise UserError(
                    f"{place}: holds annotations in several formats ({', '.join(r.name for r in able)}). "
                    "Name an annotation file of the one to read in place of the folder."
                )
            return place, able[0]
        places = [folder for place in places for folder in files.folders(place)]
    formats = ", ".join(sorted(reader.name for reader in readers))
    tried = [path] if path.is_file() else files.files(path, ".json", ".xml", ".csv", ".yaml")
    states = [f" {f.name} is {'in none of them' if files.glance(f).strip() else 'empty'}." for f in tried[:3]]
    raise UserError(
        f"{path}: found no annotations in a known format ({formats}).{''.join(states)} "
        "Name the folder that holds both images and annotations, or an annotation file."
    )


def _shared(table: Table, other: Table) -> NDArray[np.bool_]:
    """Which images of `table` are also in `other`."""
    theirs = set(other.paths.encoded_rows())
    return np.array([path in theirs for path in table.paths.encoded_rows()], bool)


@contextmanager
def _without_collector() -> Iterator[None]:
    """Reading makes millions of objects and no cycles, so looking for cycles only costs time."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def _read(path: Path, readers: Sequence[Reader]) -> Dataset:
    files = Files()
    place, reader = _find(path, readers, files)
    with _without_collector():
        dataset = reader.read(place)
    problems = list(dataset.problems)
    broken = {problem.split for problem in problems if problem.fatal}
    splits = {name: table for name, table in dataset.splits.items() if len(table) or name in broken}
    if not splits and not broken:
        problems.append(Problem(str(path), "", "holds no labelled images.", fatal=True, kind="no images"))
    for name in splits.keys() - {"train"} if "train" in splits else ():
        if shared := int(_shared(splits[name], splits["train"]).sum()):
            message = f"{shared:,} of the {len(splits[name]):,} {name} images are also in train."
            problems.append(Problem(str(path), "", message, kind="shared images"))
    code = inspect.getfile(type(reader))
    sources = [*dataset.sources, *files.seen, code] if dataset.sources else []
    return replace(dataset, splits=splits, problems=problems, sources=sources)


def open_dataset(source: str | Path, registry: Registry) -> Dataset:
    """Read a folder, an annotation file or `scenes`. What is wrong within it is returned, not raised."""
    if source == SCENES:
        from obj2seq.data.scenes import scenes_folder

        source = scenes_folder()
    # Links stay as they are: a linked file's neighbours are those of the link.
    path = Path(os.path.abspath(Path(source).expanduser()))  # noqa: PTH100
    if not path.exists():
        raise UserError(
            f"{source}: no such file or folder. Name a data set's folder, an annotation file or `{SCENES}`."
        )
    readers = registry.readers.items
    return cache.cached([ascii(path), sorted(readers)], lambda: _read(path, list(readers.values())))


def summarise(problems: Iterable[Problem], examples: int = 3) -> list[str]:
    """Lines for a terminal: the first few problems of each kind, and how many more there are."""
    by_kind = defaultdict(list)
    for problem in problems:
        by_kind[problem.kind].append(problem)
    lines: list[str] = []
    for kind, found in by_kind.items():
        lines += map(str, found[:examples])
        if more := sum(problem.count for problem in found[examples:]):
            lines.append(f"... and {more:,} more ({kind or 'others'}); `obj2seq check` lists them.")
    return lines


def refuse_fatal(problems: Iterable[Problem]) -> None:
    """Raise if any of the problems has to be fixed first."""
    if lines := summarise(problem for problem in problems if problem.fatal):
        raise UserError("\n".join(lines))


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
        shared = _shared(train, val)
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
        if trained_on and len(dataset.splits[lone]) > 1:
            rest, held_out, _ = training_splits(dataset)
            if held_out is not None and fingerprint(rest) in trained_on:
                return held_out, (
                    f"The model was trained on {lone}, the only split, so only the {len(held_out):,} "
                    "images that were set aside are scored."
                )
        return _table(dataset, lone), f"All of {lone}, the only split, is scored."
    if split != "val" or "train" not in dataset.splits:
        return _table(dataset, split), None
    if "val" in dataset.splits:
        val, train = _table(dataset, "val"), dataset.splits["train"]
        if not len(train) or not _shared(train, val).all():
            return val, None
    if len(dataset.splits["train"]) == 1:
        return _table(dataset, "train"), None
    _, held_out, note = training_splits(dataset)
    assert held_out is not None
    return held_out, f"{note} Only these are scored; `--split train` scores all."
