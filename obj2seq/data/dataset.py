"""Opening a data set in any format."""

import gc
import inspect
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from obj2seq.data import cache
from obj2seq.data.provenance_file import with_provenance
from obj2seq.data.readers.files import Files
from obj2seq.data.readers.own_outputs import is_own_folder
from obj2seq.data.readers.recognition import recognise
from obj2seq.data.split_checks import split_problems
from obj2seq.tasks.errors import UserError
from obj2seq.tasks.reader import Dataset, Problem, Reader
from obj2seq.tasks.registry import Registry
from obj2seq.tasks.table import Table

SCENES = "scenes"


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


def _ignored_classes(train: Table, file: str) -> Iterator[Problem]:
    """The classes that are labelled, but only with regions to ignore."""
    for position in np.setdiff1d(train.category[train.crowd], train.category[~train.crowd]).tolist():
        message = (
            "in train, all its objects are regions to ignore (`iscrowd`, `ignore` or `difficult`), "
            "so a model cannot learn to find it."
        )
        yield Problem(file, f"class {train.categories[position].name}", message, kind="ignored class")


def _read(path: Path, readers: Sequence[Reader]) -> Dataset:
    files = Files()
    place, reader = recognise(path, readers, files)
    with _without_collector():
        dataset = with_provenance(reader.read(place), place)
    problems = list(dataset.problems)
    broken = {problem.split for problem in problems if problem.fatal}
    splits = {name: table for name, table in dataset.splits.items() if len(table) or name in broken}
    if not splits and not broken:
        problems.append(Problem(str(path), "", "holds no labelled images.", fatal=True, kind="no images"))
    problems += split_problems(splits, str(path))
    if "train" in splits:
        problems += _ignored_classes(splits["train"], str(path))
    code = inspect.getfile(type(reader))
    sources = [*dataset.sources, *files.seen, code] if dataset.sources else []
    return replace(dataset, splits=splits, problems=problems, sources=sources)


def _has_folder_of_scenes() -> bool:
    """Whether the user has a folder of that name. A run that was written there does not count."""
    return Path(SCENES).is_dir() and not is_own_folder(Path(SCENES))


def open_dataset(source: str | Path, registry: Registry) -> Dataset:
    """Read a folder, an annotation file or `scenes`. What is wrong within it is returned, not raised."""
    if source == SCENES and not _has_folder_of_scenes():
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
