"""What is wrong with a data set's labels for the tasks at hand."""

import hashlib
import inspect
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from obj2seq.data import cache
from obj2seq.data.readers.report import FOUR_POINTS, Report
from obj2seq.data.stamps import stamp
from obj2seq.tasks.kind import Kind
from obj2seq.tasks.objects import BOX
from obj2seq.tasks.reader import Dataset, Problem
from obj2seq.tasks.schema import Schema
from obj2seq.tasks.table import Table


def _sources(kind: Kind) -> list[str]:
    return kind.sources(kind.field, kind.options)


def open_problems(dataset: Dataset, schema: Schema) -> list[Problem]:
    """The data's problems that are not fatal, without those that the choice of tasks has settled."""
    decided = any("segmentation" in _sources(field.kind) for field in schema.fields.values())
    return [p for p in dataset.problems if not p.fatal and not (decided and p.kind == FOUR_POINTS)]


def _add(report: Report, kind: str, table: Table, row: int, message: str, fatal: bool) -> None:
    image = int(np.searchsorted(table.starts, row, "right")) - 1
    place = f"object {row - table.starts[image] + 1} ({table.categories[table.category[row]].name})"
    report.add(kind, table.paths[image], place, message, fatal)


def _read_all(table: Table, rows: NDArray[np.int64], kind: Kind) -> dict[int, str]:
    faults = {}
    for row in rows.tolist():
        try:
            value = kind.read(table.annotation(row))
        except (ValueError, TypeError, RuntimeError) as error:
            faults[row] = str(error).rstrip(".")
        else:
            if value is not None and not np.isfinite(value.numpy()).all():
                faults[row] = "it is not finite"
    return faults


def _faults(table: Table, rows: NDArray[np.int64], kind: Kind) -> dict[int, str]:
    """Why a kind cannot read some of these objects. That many are all sound is remembered."""
    if len(rows) < cache.SMALLEST:
        return _read_all(table, rows, kind)
    content = hashlib.sha256()
    columns = [table.columns[key] for key in _sources(kind) if key in table.columns]
    arrays = [part for column in columns for part in (column.starts, column.content)]
    for array in (rows, table.category, table.box, table.sizes, table.starts, *arrays):
        content.update(np.ascontiguousarray(array).data)
    code = stamp(inspect.getfile(type(kind).read))
    key = [kind.name, kind.field, kind.options.model_dump_json(), code, table.categories, content.hexdigest()]
    if cache.recall(key, bool):
        return {}
    if not (faults := _read_all(table, rows, kind)):
        cache.remember(key, True)
    return faults


def check_labels(table: Table, schema: Schema) -> list[Problem]:
    """The labels that the schema's fields cannot read, so that none of them stops a run later."""
    report = Report()
    placeless = np.zeros(len(table.category), bool)
    bounded = np.isfinite(table.box[:, 0])
    for name, field in schema.fields.items():
        for remark in field.kind.remarks(table.categories) if len(table) else ():
            report.add(f"doubtful {name}", Path(table.paths[0]).parent, "", remark)
        having = {
            class_name for class_name, has in zip(schema.names, field.classes.tolist(), strict=True) if has
        }
        wanted = np.array([c.name in having for c in table.categories], bool)[table.category]
        # Of a crowd, scoring reads only the outline.
        if not {"segmentation", "segment"} & set(_sources(field.kind)):
            wanted &= ~table.crowd
        if name == BOX:
            placeless = wanted
            continue
        labelled = np.zeros_like(wanted)
        for key in table.columns.keys() & set(_sources(field.kind)):
            labelled |= table.columns[key].filled
        if type(field.kind).bounds is not Kind.bounds:
            bounded |= labelled & wanted
        for row, fault in _faults(table, np.flatnonzero(labelled & wanted), field.kind).items():
            message = f"its `{name}` cannot be read: {fault}. Correct the annotation, or the task's spec."
            _add(report, f"malformed {name}", table, row, message, fatal=True)
    for row in np.flatnonzero(placeless & ~bounded).tolist():
        message = "has no box, and no field of these tasks gives it one. Give it a box, or remove it."
        _add(report, "object without a place", table, row, message, fatal=True)
    return report.problems
