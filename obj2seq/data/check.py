"""The counts and problems of a data set, whatever the task."""

from dataclasses import asdict
from typing import Any

import numpy as np

from obj2seq.tasks.reader import Dataset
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
