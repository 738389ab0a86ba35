"""The checks that every metric passes, for its own tests to import. They need no model and no data set.

>>> @pytest.mark.parametrize("check", METRIC_CHECKS)
... def test_metric(check):
...     check(MetricCase(MyMetric(), Case(MyKind, labels=[[1, 2], [3, 4]])))
"""

import math
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real

import numpy as np

from obj2seq.tasks.contract import BOX, SIZE, Case
from obj2seq.tasks.kind import Kind
from obj2seq.tasks.metric import Evaluation, Metric
from obj2seq.tasks.objects import BOX as BOX_FIELD
from obj2seq.tasks.objects import Record
from obj2seq.tasks.registry import Registry
from obj2seq.tasks.table import Category, Column, Table

_CLASS = "thing"


@dataclass(frozen=True)
class MetricCase:
    """A metric, and a few images to score: one for each label of a kind's case, then an empty one."""

    metric: Metric | str
    """The metric, or the name of an installed one."""
    field: Case | None = None
    """The field that it scores. None if it scores boxes or whole images."""

    @cached_property
    def _registry(self) -> Registry:
        return Registry()

    @cached_property
    def kinds(self) -> dict[str, Kind]:
        box = self._registry.kinds.items[BOX_FIELD]
        own = {self.field.field_name: self.field.kind} if self.field else {}
        return {BOX_FIELD: box(BOX_FIELD, box.Options())} | own

    @cached_property
    def table(self) -> Table:
        count = len(self.field.labels) if self.field else 2
        keys = self.field.annotation(None).columns if self.field else {}
        x0, y0, x1, y1 = BOX
        return Table(
            categories=[Category(_CLASS, 1, self.field.category if self.field else {})],
            paths=Column.of(f"{image}.png" for image in range(count + 1)),
            image_ids=Column.of(range(1, count + 2)),
            sizes=np.array([SIZE] * (count + 1), np.int32),
            listed=np.ones(count + 1, bool),
            tags=Column.of([None] * (count + 1)),
            starts=np.array([*range(count + 1), count]),
            category=np.zeros(count, np.int32),
            box=np.array([BOX] * count),
            area=np.full(count, (x1 - x0) * (y1 - y0)),
            crowd=np.zeros(count, bool),
            columns={key: Column.of(self.field.labels) for key in keys if self.field},
        )

    def true_records(self) -> list[Record]:
        """The labels as predictions."""
        records = []
        for image in range(len(self.table)):
            objects = []
            for row in self.table.rows(image):
                entry = {"class": _CLASS, "class_id": 1, "score": 0.9 - row / 100, BOX_FIELD: list(BOX)}
                if case := self.field:
                    entry[case.field_name] = case.kind.write(case.values[row], _CLASS, SIZE)
                objects.append(entry)
            place = {"image": self.table.paths[image], "width": SIZE[0], "height": SIZE[1]}
            records.append(place | {"labels": {_CLASS: 0.9 if objects else 0.1}, "objects": objects})
        return records

    def score(self, records: Sequence[Record], table: Table | None = None) -> dict[str, float]:
        """The metric's figures, which have to be finite numbers with names."""
        metric = self.metric
        if isinstance(metric, str):
            metric = self._registry.metrics.get(metric, "MetricCase")
        figures = metric.score(
            Evaluation(self.table if table is None else table, records, [_CLASS], self.kinds)
        )
        for name, value in figures.items():
            assert isinstance(name, str), "a figure's name is text"
            assert isinstance(value, Real) and math.isfinite(value), f"'{name}' is {value!r}; leave it out"
        return figures


def _headline(figures: dict[str, float]) -> float:
    return next(iter(figures.values()), 0)


def the_truth_scores_100(case: MetricCase) -> None:
    """The first figure is a percentage, and higher is better."""
    headline = _headline(case.score(case.true_records()))
    assert abs(headline - 100) < 0.1, f"the first figure is {headline:g} for the labels themselves"


def wrong_predictions_score_less(case: MetricCase) -> None:
    """Each image gets the next one's predictions, or none at all."""
    records = case.true_records()
    shifted = [
        record | {"labels": other["labels"], "objects": other["objects"]}
        for record, other in zip(records, records[1:] + records[:1], strict=True)
    ]
    assert _headline(case.score(shifted)) < 99, "other images' labels score as well as an image's own"
    nothing: list[Record] = [record | {"labels": {}, "objects": []} for record in records]
    assert _headline(case.score(nothing)) < 99, "finding nothing scores as well as the truth"


def a_field_may_be_missing(case: MetricCase) -> None:
    """A predicted object may lack the field, and so may all the true ones."""
    records = case.true_records()
    case.score(records, replace(case.table, columns={}))
    for entry in (entry for record in records for entry in record["objects"]):
        entry.pop(case.field.field_name if case.field else "", None)
    case.score(records)


def images_without_objects_do_not_score_100(case: MetricCase) -> None:
    """Where there is nothing to find, the figures are undefined."""
    figures = case.score(case.true_records()[-1:], case.table.take([len(case.table) - 1]))
    assert _headline(figures) < 99, "images without objects must not pass for a perfect result"


def other_classes_and_the_order_do_not_matter(case: MetricCase) -> None:
    """A model may know more classes than the task has, and the images may come in any order."""
    records = case.true_records()
    expected = case.score(records)
    backwards = case.score(records[::-1], case.table.take(range(len(records))[::-1]))
    records[-1]["objects"] = [records[0]["objects"][0] | {"class": "other", "class_id": 2, "score": 1.0}]
    records[-1]["labels"]["other"] = 1.0
    for cause, figures in (("the order of the images", backwards), ("another class", case.score(records))):
        is_same = list(figures) == list(expected) and np.allclose([*figures.values()], [*expected.values()])
        assert is_same, f"{cause} changes the figures"


def scoring_changes_nothing(case: MetricCase) -> None:
    """Other metrics and the report get the same records, and the metric is used at every validation."""
    records = case.true_records()
    untouched = deepcopy(records)
    first = case.score(records)
    assert records == untouched, "the metric changes the records"
    case.score([record | {"labels": {}, "objects": []} for record in records])
    assert case.score(records) == first, "the metric keeps something from one call to the next"


METRIC_CHECKS: tuple[Callable[[MetricCase], None], ...] = (
    the_truth_scores_100,
    wrong_predictions_score_less,
    a_field_may_be_missing,
    images_without_objects_do_not_score_100,
    other_classes_and_the_order_do_not_matter,
    scoring_changes_nothing,
)
