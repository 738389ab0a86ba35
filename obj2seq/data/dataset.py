"""Opening a data set in any format, and reporting what is wrong with it."""

import gc
import inspect
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from obj2seq.data import cache
from obj2seq.data.readers.files import Files
from obj2seq.tasks.errors import UserError
from obj2seq.tasks.reader import Dataset, Problem, Reader
from obj2seq.tasks.registry import Registry
from obj2seq.tasks.table import Table

SCENES = "scenes"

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


def shared_images(table: Table, other: Table) -> NDArray[np.bool_]:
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
        if shared := int(shared_images(splits[name], splits["train"]).sum()):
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
