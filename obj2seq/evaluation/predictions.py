"""A model's predictions for the images of a table, in one process or shared among several."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile

from obj2seq.engine.processes import Processes
from obj2seq.engine.terminal import tracked
from obj2seq.inference.model import Model, results_of
from obj2seq.inference.options import Size
from obj2seq.inference.sources import Source
from obj2seq.tasks.objects import Record
from obj2seq.tasks.schema import Schema
from obj2seq.tasks.table import Table


@dataclass(frozen=True)
class Predicted:
    """A split, a record for each of its images, and the tasks to score them on."""

    schema: Schema
    table: Table
    records: list[Record]


def _records(
    model: Model, table: Table, images: Sequence[int], size: Size, progress: bool
) -> Iterator[Record]:
    results = results_of(model.runner(size=size).run(Source.of_file(table.paths[image]) for image in images))
    return (result.record() for result in tracked(results, "Evaluating", len(images), progress))


def predict_table(
    model: Model, table: Table, images: Sequence[int] | None = None, size: Size = None, progress: bool = False
) -> list[Record]:
    """The records of a table's `images`, by default all, with no threshold.

    Batches depend on the table alone, so a record is the same to the last bit whichever other images are
    asked for. Ask for a contiguous block: an image's neighbours may be computed with it.
    """
    wanted = range(len(table)) if images is None else images
    span = model.runner(size=size).span
    starts = sorted({image - image % span for image in wanted})
    needed = [image for start in starts for image in range(start, min(start + span, len(table)))]
    by_image = dict(zip(needed, _records(model, table, needed, size, progress), strict=True))
    return [by_image[image] for image in wanted]


def predict_shared(
    model: Model,
    table: Table,
    processes: Processes,
    size: Size = None,
    progress: bool = False,
    stopping: Callable[[], bool] = lambda: False,
) -> list[Record] | None:
    """The records of `predict_table`, with each process computing one block. All call it, and all get them.

    `stopping` is asked after each image. If it says yes in any process, all get None.
    """
    # Blocks begin where batches do, so that the records do not depend on the number of processes.
    span = model.runner(size=size).span
    spans = math.ceil(len(table) / span)
    first = span * (spans * processes.rank // processes.count)
    end = min(span * (spans * (processes.rank + 1) // processes.count), len(table))
    own = _records(model, table, range(first, end), size, progress and processes.is_main)
    parts = processes.gather(list(takewhile(lambda _: not stopping(), own)))
    records = [record for part in parts for record in part]
    return records if len(records) == len(table) else None
