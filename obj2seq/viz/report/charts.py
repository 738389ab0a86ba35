"""The geometry of the report's charts. The template turns it into SVG, and escapes every name."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from obj2seq.tasks.curves import RECALLS
from obj2seq.viz.report.analysis import Analysis, Floats, Summary
from obj2seq.viz.style import tint_colour

MOST_CURVES = 8
MOST_CONFUSED = 20
_MOST_POINTS = 200


@dataclass(frozen=True)
class Line:
    name: str
    colour: str
    points: list[tuple[float, float]]  # in percent of the plot, from its top left


@dataclass(frozen=True)
class Chart:
    title: str
    x_label: str
    lines: list[Line]
    x_ticks: list[tuple[float, str]]  # a place in percent, and its label
    y_ticks: list[tuple[float, str]]


def _ticks(low: float, high: float) -> Floats:
    """About five round numbers that span the range."""
    rough = (high - low or abs(high) or 1) / 5
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough * 0.999)
    first = math.floor(low / step)
    return np.arange(first, max(math.ceil(high / step - 1e-6), first + 1) + 1, dtype=np.float64) * step


def _chart(
    title: str, x_label: str, series: Mapping[str, tuple[ArrayLike, ArrayLike]], top: float = 0
) -> Chart:
    """The vertical axis includes zero and `top`."""
    xs, ys = (np.concatenate([np.ravel(pair[axis]) for pair in series.values()]) for axis in (0, 1))
    x_ticks, y_ticks = _ticks(0, xs.max()), _ticks(min(ys.min(), 0), max(ys.max(), top))

    def across(x: ArrayLike) -> list[float]:
        return np.interp(np.ravel(x), x_ticks[[0, -1]], (0, 100)).round(2).tolist()

    def down(y: ArrayLike) -> list[float]:
        return np.interp(np.ravel(y), y_ticks[[0, -1]], (100, 0)).round(2).tolist()

    lines = [
        Line(name, f"rgb{tint_colour(number, 0.8)}", list(zip(across(x), down(y), strict=True)))
        for number, (name, (x, y)) in enumerate(series.items())
    ]
    x_labels, y_labels = ([f"{tick:,g}" for tick in ticks] for ticks in (x_ticks, y_ticks))
    return Chart(
        title,
        x_label,
        lines,
        list(zip(across(x_ticks), x_labels, strict=True)),
        list(zip(down(y_ticks), y_labels, strict=True)),
    )


def _averaged(by_step: Mapping[int, float]) -> tuple[Floats, Floats]:
    points = np.array(sorted(by_step.items()), float)
    x, y = np.array([run.mean(0) for run in np.array_split(points, min(len(points), _MOST_POINTS))]).T
    return x, y


def history_charts(history: Sequence[Mapping[str, Any]]) -> tuple[list[Chart], list[Chart]]:
    """A chart of each task's headline figure, and one of each term of the loss."""
    scores: dict[str, dict[int, float]] = {}
    losses: dict[str, dict[int, float]] = {}
    for line in history:
        tasks = line.get("scores", {}).items()
        headlines = {f"{task} {name}": figures[name] for task, figures in tasks for name in list(figures)[:1]}
        for series, values in ((scores, headlines), (losses, line.get("loss", {}))):
            for name, value in values.items():
                if value is not None and math.isfinite(value):
                    series.setdefault(name, {})[line["step"]] = value
    return (
        [_chart(name, "step", {name: _averaged(values)}, 100) for name, values in scores.items()],
        [_chart(name, "step", {name: _averaged(values)}) for name, values in losses.items()],
    )


def precision_chart(analysis: Analysis) -> Chart | None:
    """Of the most frequent classes."""
    curves = [curve for curve in analysis.classes[:MOST_CURVES] if curve.count]
    series = {curve.name: (100 * RECALLS, 100 * curve.precisions) for curve in curves}
    which = ", commonest classes" if len(analysis.classes) > MOST_CURVES else " against recall"
    return _chart(f"Precision{which}", "recall", series, 100) if series else None


def thumbnail(curve: Summary) -> str:
    """The outline of the area under a curve, in a square of side 100."""
    points = (
        f"{100 * x:.0f},{100 - 100 * y:.0f}" for x, y in zip(RECALLS[::4], curve.precisions[::4], strict=True)
    )
    return f"0,100 {' '.join(points)} 100,100"


@dataclass(frozen=True)
class Matrix:
    """True classes down, predicted across: `names`, then all others if there are any, then the background."""

    names: list[str]
    others: int  # how many classes share a row and a column
    counts: list[list[int]]


def confusion_matrix(analysis: Analysis) -> Matrix:
    """Of the classes that take part in the most errors."""
    errors: Counter[str | None] = Counter()
    for (true, predicted), count in analysis.confusion.items():
        if true != predicted:
            errors.update({true: count, predicted: count})
    every = [curve.name for curve in analysis.classes]
    shown = set(sorted(every, key=lambda name: -errors[name])[:MOST_CONFUSED])
    names = [name for name in every if name in shown]
    others = len(every) - len(names)
    place = {None: -1} | {name: position for position, name in enumerate(names)}
    counts = np.zeros((len(names) + bool(others) + 1,) * 2, int)
    for (true, predicted), count in analysis.confusion.items():
        counts[place.get(true, -2), place.get(predicted, -2)] += count
    return Matrix(names, others, counts.tolist())
