"""Scoring the model during a run, with the images shared among the processes."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from obj2seq.checkpoints.format import Checkpoint, Scores
from obj2seq.checkpoints.freezing import trained_classes
from obj2seq.core.network import Network
from obj2seq.data.images import read_image
from obj2seq.data.unlabelled import partly_labelled
from obj2seq.engine.outputs import REPORT
from obj2seq.engine.processes import Processes
from obj2seq.evaluation.predictions import predict_shared, predict_table
from obj2seq.evaluation.scores import score
from obj2seq.evaluation.strays import stray_figures
from obj2seq.evaluation.thresholds import choose_thresholds
from obj2seq.inference.model import Model
from obj2seq.tasks.objects import Record
from obj2seq.tasks.registry import Registry
from obj2seq.tasks.schema import Schema
from obj2seq.tasks.table import Table
from obj2seq.training.sources import Sources


@dataclass(frozen=True)
class Validation:
    """Scores on some tables. Where several have labels for a task, the first one's go under its name."""

    scores: Scores
    thresholds: dict[str, float]
    first_scores: Scores  # those on the first table, which the report shows
    first_records: list[Record]


@dataclass(frozen=True)
class Validator:
    tables: Sequence[Table]
    schema: Schema
    registry: Registry
    processes: Processes
    trained: Sequence[str]  # the classes that get thresholds; the others' outputs are to stay as they are
    mixed: Sequence[str]  # those of them that only some of the training sets label

    @classmethod
    def of(cls, network: Network, sources: Sources, processes: Processes) -> "Validator":
        schema, trained = network.schema, trained_classes(network)
        mixed = partly_labelled(sources.train, trained)
        return cls(sources.val, schema, schema.registry, processes, trained, mixed)

    def _spare_unscored(self, model: Model) -> None:
        """A kept model's own classes can cost ten times as much as those that are added."""
        labelled = {category.name for table in self.tables for category in table.categories}
        if labelled.intersection(self.schema.names):
            model.network.answer_only_for({*labelled, *self.trained})

    def run(self, model: Model, stopping: Callable[[], bool]) -> Validation | None:
        """Score a model, and choose its thresholds. None if any process was `stopping` meanwhile."""
        self._spare_unscored(model)
        all_records = []
        for table in self.tables:
            if (records := predict_shared(model, table, self.processes, stopping=stopping)) is None:
                return None
            all_records.append(records)

        def judge() -> tuple[list[Scores], dict[str, float]]:
            pairs = zip(self.tables, all_records, strict=True)
            scores = [score(self.schema, table, records, self.registry) for table, records in pairs]
            chosen = choose_thresholds(self.schema, self.tables, all_records)
            thresholds = {name: chosen[name] for name in self.trained if name in chosen}
            for own, table, records in zip(scores, self.tables, all_records, strict=True):
                for figures in list(own.values())[:1]:
                    figures |= stray_figures(self.mixed, table, records, thresholds)
            return scores, thresholds

        by_table, thresholds = self.processes.from_main(judge)
        scores: Scores = {}
        for number, own in enumerate(by_table, 1):
            scores |= {f"{task} (data {number})" if task in scores else task: own[task] for task in own}
        return Validation(scores, thresholds, by_table[0], all_records[0])

    def estimate_seconds(self, checkpoint: Checkpoint) -> float:
        """What `run` will take, from a few images. A fault in scoring also shows now, not at the end."""
        start = time.monotonic()
        model = Model(checkpoint, self.processes.device, self.processes.dtype)
        self._spare_unscored(model)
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

    def write_report(
        self, path: Path, history: list[dict[str, Any]], validation: Validation, checkpoint: Checkpoint
    ) -> None:
        from obj2seq.viz.report import write_report

        scores, records = validation.first_scores, validation.first_records
        title = path.resolve().parent.name
        read = partial(read_image, pixel_range=checkpoint.resize.pixel_range)
        with REPORT.writing(path) as file:
            write_report(
                file,
                title,
                history,
                scores,
                self.schema,
                self.tables[0],
                records,
                read,
                checkpoint.thresholds,
            )
