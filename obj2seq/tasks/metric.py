"""What a metric is given, and what it provides."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from obj2seq.tasks.kind import Kind
from obj2seq.tasks.objects import Record
from obj2seq.tasks.table import Table


@dataclass(frozen=True)
class Evaluation:
    """One task's truth and predictions. Classes are matched by name."""

    truth: Table
    """The images that are scored, and their labels."""
    records: Sequence[Record]
    """The predictions for each image of `truth`, in its order, as `predict --json` writes them."""
    classes: list[str]
    """The task's classes that `truth` labels. Predictions of other classes are to be ignored."""
    kinds: dict[str, Kind]
    """The kind of each of the task's fields, by the field's name. The box comes first."""


class Metric(Protocol):
    """Scores a task."""

    name: str
    """What a spec's `metrics`, or a kind's `metric`, calls it."""

    def score(self, evaluation: Evaluation) -> dict[str, float]:
        """Figures by name, without those that are undefined on this data. It must not change `evaluation`.

        The first is the headline, by which the best checkpoint is chosen: a percentage, 100 for the truth.
        """
