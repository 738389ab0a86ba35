"""Inspecting a data set on its own, whatever the task: its counts, and damage in its images."""

from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

import numpy as np

from obj2seq.data.images import ImageError, read_header
from obj2seq.data.readers.report import Report
from obj2seq.tasks.reader import Dataset, Problem
from obj2seq.tasks.table import Table


def _describe(table: Table) -> dict[str, Any]:
    counts = np.bincount(table.category, minlength=len(table.categories))
    for image in np.flatnonzero(~table.listed).tolist():
        counts[list(table.present(image))] += 1
    return {
        "images": len(table),
        "objects": len(table.category),
        "classes": {c.name: count for c, count in zip(table.categories, counts.tolist(), strict=True)},
        "crowds": int(table.crowd.sum()),
        "background_images": int((table.listed & (np.diff(table.starts) == 0)).sum()),
        "most_objects_in_an_image": int(np.diff(table.starts).max(initial=0)),
        "keys": {key: int(column.filled.sum()) for key, column in table.columns.items()},
    }


def describe(dataset: Dataset) -> dict[str, Any]:
    """What `obj2seq check --json` prints.

    `objects` includes crowds. `classes` counts objects or, where images have only tags, images.
    """
    return {
        "splits": {name: _describe(table) for name, table in dataset.splits.items()},
        "problems": [asdict(problem) for problem in dataset.problems],
    }


def check_images(paths: Iterable[str]) -> list[Problem]:
    """Damage anywhere in these images. Opening a large data set looks only at each file's start and end."""
    report = Report()
    for path in paths:
        try:
            read_header(path, whole=True)
        except ImageError as error:
            report.add("unreadable image", path, "", error.reason, fatal=True)
    return report.problems
