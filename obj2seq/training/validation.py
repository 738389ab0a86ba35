"""Scoring the model during a run, with the images shared among the processes."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from obj2seq.checkpoints.format import Checkpoint, Scores
from obj2seq.data.images import read_image
from obj2seq.engine.outputs import REPORT
from obj2seq.engine.processes import Processes
from obj2seq.evaluation.evaluate import predict_table, score
from obj2seq.inference.model import Model
from obj2seq.tasks.objects import Record
from obj2seq.tasks.registry import Registry
from obj2seq.tasks.schema import Schema
from obj2seq.tasks.table import Table


@dataclass(frozen=True)
class Validation:
    """Scores on some tables. Where several have labels for a task, the first one's go under its name."""

    scores: Scores
    first_scores: Scores  # those on the first table, which the report shows
    first_records: list[Record]


@dataclass(frozen=True)
class Validator:
    tables: Sequence[Table]
    schema: Schema
    registry: Registry
    processes: Processes

    def _model(self, checkpoint: Checkpoint) -> Model:
        return Model(checkpoint, self.processes.device, self.processes.dtype)

    def _predict(self, model: Model, table: Table, stopping: Callable[[], bool]) -> list[Record] | None:
        rank, count, span = self.processes.rank, self.processes.count, model.runner().span
        own = range(len(table) * rank // count, len(table) * (rank + 1) // count)
        records: list[Record] = []
        # In pieces, so that a signal is answered within seconds.
        for start in range(own.start - own.start % span, own.stop, 8 * span):
            if stopping():
                break
            records += predict_table(
                model, table, range(max(start, own.start), min(start + 8 * span, own.stop))
            )
        gathered = [record for part in self.processes.gather(records) for record in part]
        return gathered if len(gathered) == len(table) else None

    def run(self, checkpoint: Checkpoint, stopping: Callable[[], bool]) -> Validation | None:
        """Score a checkpoint, whose network is used up. None if any process was `stopping` meanwhile."""
        model = self._model(checkpoint)
        scores: Scores = {}
        first: tuple[Scores, list[Record]] = ({}, [])
        for number, table in enumerate(self.tables, 1):
            if (records := self._predict(model, table, stopping)) is None:
                return None
            own = self.processes.from_main(partial(score, self.schema, table, records, self.registry))
            scores |= {f"{task} (data {number})" if task in scores else task: own[task] for task in own}
            first = (own, records) if number == 1 else first
        return Validation(scores, *first)

    def estimate_seconds(self, checkpoint: Checkpoint) -> float:
        """What `run` will take, from a few images. A fault in scoring also shows now, not at the end."""
        start = time.monotonic()
        model = self._model(checkpoint)
        seconds = time.monotonic() - start
        for table in self.tables:
            # The first round pays for imports and for choosing kernels.
            for size in (1, 8 * model.runner().span):
                few = table.take(range(0, len(table), max(len(table) // size, 1))[:size])
                start = time.monotonic()
                records = predict_table(model, few)
                predicted = time.monotonic()
                score(self.schema, few, records, self.registry)
                spent = (predicted - start) / self.processes.count + time.monotonic() - predicted
            seconds += spent * len(table) / len(few)
        return seconds

    def write_report(self, path: Path, history: list[dict[str, Any]], validation: Validation) -> None:
        from obj2seq.viz.report import write_report

        scores, records = validation.first_scores, validation.first_records
        title = path.resolve().parent.name
        with REPORT.writing(path) as file:
            write_report(file, title, history, scores, self.schema, self.tables[0], records, read_image)
