"""`obj2seq.evaluate`: scoring a model, or a file of predictions, on a split of a data set."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from obj2seq.checkpoints import locate
from obj2seq.checkpoints.format import Scores
from obj2seq.data.dataset import open_dataset
from obj2seq.data.images import read_image
from obj2seq.data.label_checks import check_labels
from obj2seq.data.problems import refuse_fatal
from obj2seq.data.split_checks import occurring_classes
from obj2seq.data.splits import evaluation_split
from obj2seq.data.true_labels import true_labels
from obj2seq.engine.outputs import REPORT, SCORES
from obj2seq.engine.processes import Processes
from obj2seq.engine.terminal import note
from obj2seq.evaluation.coco_results import coco_files, write_coco_results
from obj2seq.evaluation.predictions import Predicted, predict_shared, predict_table
from obj2seq.evaluation.records import check_fields, is_predictions, read_predictions
from obj2seq.evaluation.scores import compare_classes, score, scored_classes
from obj2seq.inference.model import Model
from obj2seq.inference.options import Size
from obj2seq.tasks.errors import UserError, unknown
from obj2seq.tasks.names import describe_matches, respelled, split_names
from obj2seq.tasks.reader import Dataset
from obj2seq.tasks.registry import Registry
from obj2seq.tasks.schema import Schema
from obj2seq.tasks.table import Table


@dataclass(frozen=True)
class _Command:
    """What to score on, and where to write."""

    source: str | Path  # the model or the file of predictions, for messages
    data: str | Path
    split: str
    tasks: list[str] | None
    registry: Registry
    json: Path | None
    report: Path | None
    coco_results: Path | None

    def check_outputs(self) -> None:
        for output, path in ((SCORES, self.json), (REPORT, self.report)):
            if path:
                output.check(path)

    def nothing_to_score(self) -> UserError:
        return UserError(
            f"{self.data}: the split '{self.split}' has no labels for any task of {self.source}. "
            "Choose another --split or --tasks, or write files for a test server with --coco-results."
        )


def evaluate(
    model: str | Path | Model,
    data: str | Path,
    split: str = "val",
    tasks: str | Iterable[str] | None = None,
    size: Size = None,
    json: str | Path | None = None,
    report: str | Path | None = None,
    coco_results: str | Path | None = None,
    device: str | None = None,
    precision: str = "auto",
    plugins: Iterable[str | Path | object] = (),
    progress: bool = True,
    processes: Processes | None = None,
) -> Scores:
    """Score a model, or a .jsonl file of predictions, on every task that the data has labels for.

    Args:
        model: A loaded model, anything that `load` takes, or the output of `predict --json`.
        data: A folder or an annotation file, or "scenes". Classes are matched by name.
        split: Without a validation split, "val" is the images that training set aside.
        tasks: The only tasks to score. For a file of predictions, also files of task specs.
        size: The short side in pixels at which the network sees an image, or "original".
        json: A file for the scores.
        report: An HTML file for per-class tables, curves and the worst images.
        coco_results: A folder for the files that COCO's test server takes. The split may lack labels.
        device, precision, plugins: As for `load`.
        progress: Whether to show a progress bar.
        processes: The processes of a launcher, as the command line joins them. They share the images, all
            get the scores, and the first writes the files. By default this process works alone.

    >>> obj2seq.evaluate("runs/mine", data="my-data")["detection"]["AP"]
    """
    in_main = processes.from_main if processes else _call
    registry = model.registry if isinstance(model, Model) and model.registry else Registry(plugins)
    command = _Command(
        source="The model" if isinstance(model, Model) else model,
        data=data,
        split=split,
        tasks=None if tasks is None else split_names(tasks),
        registry=registry,
        json=Path(json) if json else None,
        report=Path(report) if report else None,
        coco_results=None if coco_results is None else Path(coco_results).expanduser(),
    )
    in_main(command.check_outputs)
    if not isinstance(model, Model) and is_predictions(model):
        if size is not None:
            raise UserError(f"--size: {model} holds finished predictions. Give the size to `predict`.")
        return in_main(partial(_evaluate_file, Path(model).expanduser(), command))

    def prepare(tell: Callable[[str], None]) -> tuple[Model, Schema, Table]:
        dataset = open_dataset(data, registry)
        if isinstance(model, Model):
            ready = model
        elif processes:
            ready = Model(locate.load(model, registry), processes.device, processes.dtype, registry)
        else:
            ready = Model(locate.load(model, registry), device, precision, registry)
        return ready, *_what_to_score(ready, dataset, command, tell)

    if processes:
        loaded, schema, table = processes.main_first(partial(prepare, processes.note))
        records = predict_shared(loaded, table, processes, size, progress)
    else:
        loaded, schema, table = prepare(note)
        records = predict_table(loaded, table, None, size, progress)
    assert records is not None
    return in_main(partial(_finish, Predicted(schema, table, records), command, loaded))


def _call[Value](work: Callable[[], Value]) -> Value:
    return work()


def _table(dataset: Dataset, split: str, model: Model | None, tell: Callable[[str], None]) -> Table:
    name = next(iter(dataset.splits)) if split == "val" and len(dataset.splits) == 1 else split
    if name in dataset.splits and not occurring_classes([dataset.splits[name]]):
        split, model = name, None  # Images for a test server, which wants results for every one.
    history = (model.trained_on, model.held_out) if model else ((), ())
    table, remark = evaluation_split(dataset, split, *history)
    table, on_teachers = true_labels(table)
    for own in filter(None, (remark, on_teachers)):
        tell(own)
    return table


def _only(schema: Schema, tasks: list[str] | None, registry: Registry) -> Schema:
    names = [spec.name for spec in schema.tasks]
    # The spec files that `train` was given stand for their tasks.
    tasks = [registry.spec(t).name if t not in names and Path(t).is_file() else t for t in tasks or []]
    for name in tasks:
        if name not in names:
            raise UserError(f"--tasks: {unknown('task', name, names)}")
    return Schema(schema.classes, [s for s in schema.tasks if s.name in tasks], registry) if tasks else schema


def _what_to_score(
    model: Model, dataset: Dataset, command: _Command, tell: Callable[[str], None]
) -> tuple[Schema, Table]:
    """The tasks and the images. Whatever would fail after the slow pass over the images fails here."""
    schema = _only(model.schema, command.tasks, command.registry)
    table, matched = respelled(_table(dataset, command.split, model, tell), schema.names)
    if matched:
        tell(describe_matches(matched))
    if remark := compare_classes(schema.names, table, command.source, "are not scored"):
        tell(remark)
    refuse_fatal(check_labels(table, schema))
    if command.coco_results:
        coco_files(schema, command.coco_results)
    elif not any(scored_classes(spec, table, command.registry) for spec in schema.tasks):
        raise command.nothing_to_score()
    return schema, table


def _evaluate_file(path: Path, command: _Command) -> Scores:
    dataset = open_dataset(command.data, command.registry)
    table = _table(dataset, command.split, None, note)
    predicted = read_predictions(path, table, dataset, command.tasks, command.registry)
    try:
        return _finish(predicted, command, None)
    except (ValueError, TypeError, LookupError, RuntimeError):
        # A malformed field is the likeliest cause. Looking for one is too slow to do first.
        check_fields(predicted.records, predicted.schema, path)
        raise


def _finish(predicted: Predicted, command: _Command, model: Model | None) -> Scores:
    """Score the predictions, and write the files."""
    schema, table, records = predicted.schema, predicted.table, predicted.records
    scores = score(schema, table, records, command.registry)
    if command.coco_results:
        write_coco_results(predicted, command.coco_results)
    elif not scores:
        raise command.nothing_to_score()
    if command.json:
        SCORES.write_json(command.json, scores)
    if command.report:
        from obj2seq.viz.report import write_report

        title = f"{command.source} on {command.data}"
        open_image = partial(read_image, pixel_range=model.resize.pixel_range if model else None)
        with REPORT.writing(command.report) as file:
            thresholds = model.thresholds if model else None
            write_report(file, title, [], scores, schema, table, records, open_image, thresholds)
    return scores
