"""Checking a data set as training would."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from obj2seq.cli.label_drawings import draw_labels
from obj2seq.cli.suspects import draw_suspects
from obj2seq.data.check import describe
from obj2seq.data.dataset import open_dataset
from obj2seq.data.image_checks import check_images
from obj2seq.data.label_checks import check_labels, open_problems
from obj2seq.data.range_search import find_range
from obj2seq.engine.outputs import DATA_SUMMARY
from obj2seq.engine.terminal import note, tracked
from obj2seq.inference.model import load
from obj2seq.labelling.suspects import Suspect, rank_suspects
from obj2seq.tasks.errors import UserError
from obj2seq.tasks.names import split_names
from obj2seq.tasks.reader import Problem
from obj2seq.tasks.registry import Registry
from obj2seq.tasks.resize import PixelRange
from obj2seq.tasks.resolve import labelled_classes, resolve
from obj2seq.tasks.schema import Schema
from obj2seq.tasks.spec import DEFAULT_TASKS
from obj2seq.tasks.table import Table


@dataclass(frozen=True)
class Findings:
    """What `check` found."""

    splits: dict[str, dict[str, Any]]  # as in its JSON
    tasks: list[str]
    problems: list[Problem]
    suspects: list[Suspect]


def _pixel_range(train: Table) -> PixelRange:
    """The range by which training would scale images of more than 8 bits, which the user is told."""
    found = find_range([train.paths[image] for image in range(len(train))])
    if isinstance(found, tuple):
        note(f"The images have more than 8 bits: {found[0]:g} is read as black, and {found[1]:g} as white.")
    elif found:
        note("The images have more than 8 bits, and no one range suits them all: each is scaled by its own.")
    return found


def check(
    data: str | Path,
    tasks: str | Iterable[str] | None = None,
    json: Path | None = None,
    draw: Path | None = None,
    limit: int = 50,
    plugins: Iterable[str | Path | object] = (),
    model: str | Path | None = None,
    device: str | None = None,
) -> Findings:
    """Count what is in a data set and list its problems, those with the labels of `tasks` too.

    With a `model`, also rank the labels that it contradicts, and draw those in place of a sample.

    >>> check("my-data", draw=Path("labels")).problems
    """
    json = json and DATA_SUMMARY.check(json)
    registry = Registry(plugins)
    named = [registry.spec(name) for name in split_names(tasks or [])]
    loaded = None if model is None else load(model, device, plugins=plugins)
    dataset = open_dataset(data, registry)
    tables = list(dataset.splits.values())
    problems = [problem for problem in dataset.problems if problem.fatal]
    usual = (spec for spec in map(registry.spec, DEFAULT_TASKS) if labelled_classes(spec, tables, registry))
    try:
        schema = resolve(named or list(usual), tables, registry)
    except UserError as error:
        problems.append(Problem(str(data), "", str(error), fatal=True, kind="tasks"))
        schema = Schema([], [], registry)
    for split, table in dataset.splits.items():
        paths = tracked((table.paths[image] for image in range(len(table))), "Reading images", len(table))
        problems += [
            replace(found, split=split) for found in check_labels(table, schema) + check_images(paths)
        ]
    problems += open_problems(dataset, schema)
    summary = describe(replace(dataset, problems=problems))
    suspects = []
    if loaded:
        suspects = rank_suspects(loaded, dataset.splits)
        summary["suspects"] = list(map(asdict, suspects))
    if json:
        DATA_SUMMARY.write_json(json, summary)
    pixel_range = _pixel_range(tables[0]) if tables else None
    if draw and loaded:
        draw_suspects(suspects, loaded, dataset.splits, draw, limit)
    elif draw:
        draw_labels(dataset.splits, schema, draw, limit, pixel_range)
    return Findings(summary["splits"], [spec.name for spec in schema.tasks], problems, suspects)
