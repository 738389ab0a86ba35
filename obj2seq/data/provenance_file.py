"""The file `labelled_by.jsonl`: its lines, and adding what they say to a data set that was read."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from obj2seq.data.provenance import KEY, Box, Credits, Doubt, ImageProvenance
from obj2seq.tasks.matching import LEAST_OVERLAP, box_overlaps
from obj2seq.tasks.reader import Dataset, Problem
from obj2seq.tasks.table import Column, Table

PROVENANCE_FILE = f"{KEY}.jsonl"

_DEEPEST = 2
"""How many folders below the top of a data set its images and its annotation files lie."""
_SAME_PLACE = 0.05
"""Pixels. A box that has moved further was edited by a person."""


class ObjectLine(msgspec.Struct, omit_defaults=True):
    """What a line of a YOLO file cannot say about its object."""

    class_name: str
    bounds: Box  # of the line's shape, by which it is recognised
    box: Box
    labelled_by: Credits = {}


class ImageLine(ImageProvenance, kw_only=True):
    """A line of the file, after the first."""

    image: str  # its path from the top of the data set
    tags: list[str] = []
    objects: list[ObjectLine] = []


def _restore_objects(table: Table, image: int, lines: Sequence[ObjectLine], credits: list[Any]) -> None:
    """Give the objects that are still as they were written their boxes and their credits, in place."""
    from scipy.spatial import KDTree

    rows, limits = np.array(table.rows(image), np.int64), np.tile(table.sizes[image], 2)
    positions = {category.name: position for position, category in enumerate(table.categories)}
    written = [[positions.get(line.class_name, -1), *np.clip(line.bounds, 0, limits)] for line in lines]
    read = np.column_stack([table.category[rows], np.nan_to_num(table.box[rows]).clip(0, limits)])
    distances, nearest = KDTree(written).query(read)
    for row, distance, line in zip(rows.tolist(), distances.tolist(), nearest.tolist(), strict=True):
        if distance < _SAME_PLACE:
            x0, y0, x1, y1 = table.box[row] = lines[line].box
            table.area[row] = (x1 - x0) * (y1 - y0)
            credits[row] = msgspec.to_builtins(lines[line].labelled_by) or None


def _open_doubts(table: Table, image: int, doubts: Sequence[Doubt]) -> list[Doubt]:
    """A doubt is settled once a person has put an object of its class there."""
    rows = table.rows(image)
    names = np.array([table.categories[position].name for position in table.category[rows]], object)
    overlaps = box_overlaps([doubt.box for doubt in doubts], table.box[rows])
    return [
        doubt
        for doubt, own in zip(doubts, overlaps, strict=True)
        if not (own[names == doubt.class_name] > LEAST_OVERLAP).any()
    ]


def _attach(table: Table, lines: dict[Path, ImageLine]) -> Table:
    table = replace(table, box=table.box.copy(), area=table.area.copy())
    positions = {category.name: position for position, category in enumerate(table.categories)}
    provenance: list[Any] = [None] * len(table)
    tags = [table.tags[image] for image in range(len(table))]
    credits: list[Any] = [None] * len(table.crowd)
    for image in range(len(table)):
        if (line := lines.get(Path(table.paths[image]))) is None:
            continue
        if line.objects and table.rows(image):
            _restore_objects(table, image, line.objects, credits)
        own = ImageProvenance(line.searched, line.unknown, _open_doubts(table, image, line.doubts))
        provenance[image] = msgspec.to_builtins(own) or None
        tags[image] = [positions[name] for name in line.tags if name in positions] or tags[image]
    columns = table.columns | ({KEY: Column.of(credits)} if any(credits) else {})
    return replace(table, provenance=Column.of(provenance), tags=Column.of(tags), columns=columns)


def _read_lines(file: Path) -> dict[Path, ImageLine]:
    with file.open("rb") as opened:
        opened.readline()  # It describes the command.
        lines = (msgspec.json.decode(line, type=ImageLine) for line in opened if line.strip())
        return {file.parent / line.image: line for line in lines}


def with_provenance(dataset: Dataset, place: Path) -> Dataset:
    """A data set that was read from the folder or file `place`, with what `labelled_by.jsonl` says of it."""
    candidates = [folder / PROVENANCE_FILE for folder in [place, *place.parents][: _DEEPEST + 1]]
    if dataset.sources:
        dataset = replace(dataset, sources=[*dataset.sources, *map(str, candidates)])
    file = next(filter(Path.is_file, candidates), None)
    if file is None:
        return dataset
    try:
        lines = _read_lines(file)
    except (OSError, msgspec.DecodeError) as error:
        message = f"cannot be read ({error}). Restore it or, if people have checked every label, remove it."
        problem = Problem(str(file), "", message, fatal=True, kind="damaged record of teachers")
        return replace(dataset, problems=[*dataset.problems, problem])
    return replace(dataset, splits={name: _attach(table, lines) for name, table in dataset.splits.items()})
