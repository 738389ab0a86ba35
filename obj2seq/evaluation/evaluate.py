"""Scoring a model, or a file of predictions, on a split of a data set."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from obj2seq.checkpoints import locate
from obj2seq.checkpoints.format import Scores
from obj2seq.data.check import check_labels
from obj2seq.data.dataset import open_dataset, refuse_fatal
from obj2seq.data.images import read_image
from obj2seq.data.splits import evaluation_split
from obj2seq.engine.outputs import REPORT, SCORES
from obj2seq.engine.terminal import note, some, tracked
from obj2seq.evaluation import records as files
from obj2seq.inference.model import Model, results_of
from obj2seq.inference.options import Size, split_names
from obj2seq.inference.sources import Picture
from obj2seq.tasks.errors import UserError, unknown
from obj2seq.tasks.metric import Evaluation
from obj2seq.tasks.objects import Record
from obj2seq.tasks.reader import Dataset
from obj2seq.tasks.registry import Registry
from obj2seq.tasks.resolve import labelled_classes, resolve
from obj2seq.tasks.schema import Schema, sequence_of
from obj2seq.tasks.spec import DEFAULT_TASKS, TaskSpec
from obj2seq.tasks.table import Table


def predict_table(
    model: Model, table: Table, images: Sequence[int] | None = None, size: Size = None, progress: bool = False
) -> list[Record]:
    """The records of a table's `images`, by default all, with no threshold.

    Batches depend on the table alone, so a record is the same to the last bit whichever other images are
    asked for. Ask for a contiguous block: an image's neighbours may be computed with it.
    """
    wanted = range(len(table)) if images is None else images
    runner = model.runner(size=size)
    span = runner.span
    spans = sorted({image // span for image in wanted})
    needed = [image for at in spans for image in range(at * span, min((at + 1) * span, len(table)))]
    results = results_of(runner.run(Picture.of_file(table.paths[image]) for image in needed))
    records = [result.record() for result in tracked(results, "Evaluating", len(needed), progress)]
    by_image = dict(zip(needed, records, strict=True))
    return [by_image[image] for image in wanted]


def _has_labels(table: Table) -> bool:
    return len(table.category) > 0 or any(table.tags[image] for image in range(len(table)))


def _scored_classes(spec: TaskSpec, table: Table, registry: Registry) -> list[str]:
    labelled = set(labelled_classes(spec, [table], registry)) if _has_labels(table) else set()
    return [name for name in spec.classes or [] if name in labelled]


def score(schema: Schema, table: Table, records: Sequence[Record], registry: Registry) -> Scores:
    """The figures of every task that the table has labels for. `records` has one for each of its images."""
    scores: Scores = {}
    for spec in schema.tasks:
        classes = _scored_classes(spec, table, registry)
        evaluation = Evaluation(table, records, classes, schema.kinds_of(spec))
        for name in (spec.metrics or []) if classes else []:
            for figure, value in registry.metrics.get(name, spec.origin).score(evaluation).items():
                figures = scores.setdefault(spec.name, {})
                figures[f"{name}.{figure}" if figure in figures else figure] = float(value)
    return scores


def _split(dataset: Dataset, split: str, trained_on: Sequence[str] = ()) -> Table:
    if split == "val" and len(dataset.splits) == 1 and not _has_labels(*dataset.splits.values()):
        (split,) = dataset.splits  # Images for a test server: no training has set any of them aside.
    table, remark = evaluation_split(dataset, split, trained_on)
    if remark:
        note(remark)
    return table


def _only(schema: Schema, tasks: list[str] | None, registry: Registry) -> Schema:
    names = [spec.name for spec in schema.tasks]
    # The spec files that `train` was given stand for their tasks.
    tasks = [registry.spec(t).name if t not in names and Path(t).is_file() else t for t in tasks or []]
    for name in tasks:
        if name not in names:
            raise UserError(f"--tasks: {unknown('task', name, names)}")
    return Schema(schema.classes, [s for s in schema.tasks if s.name in tasks], registry) if tasks else schema


def _compare_classes(predicted: Iterable[str], table: Table, source: str | Path, fate: str) -> None:
    known = dict.fromkeys(predicted)
    used = sorted({position for image in range(len(table)) for position in table.present(image)})
    lacking = [table.categories[at].name for at in used if table.categories[at].name not in known]
    if known and used and not any(category.name in known for category in table.categories):
        raise UserError(
            f"{source}: shares no class with the data, and classes are matched by name. "
            f"It has: {some(known)}. The data has: {some(lacking)}."
        )
    if lacking:
        note(f"{source} lacks {len(lacking):,} of the data's classes, which {fate}: {some(lacking)}.")


def _shared_specs(records: Sequence[Record], table: Table, registry: Registry) -> list[TaskSpec]:
    """The built-in tasks that the data has labels for and the file has predictions of."""
    fields = {key for record in records for entry in record["objects"] for key in entry}
    has_labels = any(record["labels"] for record in records)
    specs = []
    for spec in map(registry.spec, DEFAULT_TASKS):
        needed = {entry.field for entry in sequence_of(spec)}
        # Finding nothing at all is a result of detection too, and scores zero.
        predicted = needed <= (fields or (set() if has_labels else {"box"})) if needed else has_labels
        if predicted and labelled_classes(spec, [table], registry):
            specs.append(spec)
    return specs


@dataclass(frozen=True)
class _Predicted:
    """A split, its predictions, and the tasks to score them on."""

    schema: Schema
    table: Table
    records: list[Record]


def _from_file(
    path: Path, dataset: Dataset, split: str, tasks: list[str] | None, registry: Registry
) -> _Predicted:
    lines = files.read_records(path)
    table = _split(dataset, split)
    records = files.all_paired(files.pair_records(lines, table, path), table, path)
    specs = [registry.spec(name) for name in tasks] if tasks else _shared_specs(records, table, registry)
    schema = resolve(specs, list(dataset.splits.values()), registry)
    refuse_fatal(check_labels(table, schema))
    named = (
        name for record in records for name in [*record["labels"], *(e["class"] for e in record["objects"])]
    )
    _compare_classes(named, table, path, "count as missed")
    lowest = min((entry["score"] for record in records for entry in record["objects"]), default=0)
    if 0.2 <= lowest < 1:
        note(f"{path} has no score under {lowest:.2f}. For a model's full AP, predict with --threshold 0.")
    return _Predicted(schema, table, records)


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
) -> Scores:
    """Score a model, or a .jsonl file of predictions, on every task that the data has labels for.

    Args:
        model: A loaded model, anything that `load` takes, or the output of `predict --json`.
        data: A folder or an annotation file, or "scenes". Classes are matched by name.
        split: Without a validation split, "val" is the block that training set aside.
        tasks: The only tasks to score. For a file of predictions, also files of task specs.
        size: The short side in pixels at which the network sees an image, or "original".
        json: A file for the scores.
        report: An HTML file for per-class tables, curves and the worst images.
        coco_results: A folder for the files that COCO's test server takes. The split may lack labels.
        device, precision, plugins: As for `load`.
        progress: Whether to show a progress bar.

    >>> obj2seq.evaluate("runs/mine", data="my-data")["detection"]["AP"]
    """
    json, report = json and SCORES.check(json), report and REPORT.check(report)
    folder = None if coco_results is None else Path(coco_results).expanduser()
    registry = model.registry if isinstance(model, Model) and model.registry else Registry(plugins)
    names = None if tasks is None else split_names(tasks)
    dataset = open_dataset(data, registry)
    title = f"{'The model' if isinstance(model, Model) else model} on {data}"

    if not isinstance(model, Model) and files.is_predictions(model):
        if size is not None:
            raise UserError(f"--size: {model} holds finished predictions. Give the size to `predict`.")
        path = Path(model).expanduser()
        predicted = _from_file(path, dataset, split, names, registry)
        try:
            scores = score(predicted.schema, predicted.table, predicted.records, registry)
        except (ValueError, TypeError, LookupError, RuntimeError):
            files.check_fields(predicted.records, predicted.schema, path)
            raise
    else:
        source = "The model" if isinstance(model, Model) else model
        if not isinstance(model, Model):
            model = Model(locate.load(model, registry), device, precision, registry)
        schema, table = _only(model.schema, names, registry), _split(dataset, split, model.trained_on)
        _compare_classes(schema.names, table, source, "are not scored")
        refuse_fatal(check_labels(table, schema))
        if folder:
            files.coco_files(schema, folder)
        elif not any(_scored_classes(spec, table, registry) for spec in schema.tasks):
            raise _nothing_to_score(data, split, source)
        predicted = _Predicted(schema, table, predict_table(model, table, None, size, progress))
        scores = score(schema, table, predicted.records, registry)

    if folder:
        files.write_coco_results(predicted.schema, predicted.table, predicted.records, folder)
    elif not scores:
        raise _nothing_to_score(data, split, model)
    if json:
        SCORES.write_json(json, scores)
    if report:
        _write_report(Path(report), title, scores, predicted)
    return scores


def _nothing_to_score(data: str | Path, split: str, source: object) -> UserError:
    return UserError(
        f"{data}: the split '{split}' has no labels for any task of {source}. "
        "Choose another --split or --tasks, or write files for a test server with --coco-results."
    )


def _write_report(path: Path, title: str, scores: Scores, predicted: _Predicted) -> None:
    from obj2seq.viz.report import write_report

    with REPORT.writing(path) as file:
        schema, table, records = predicted.schema, predicted.table, predicted.records
        write_report(file, title, [], scores, schema, table, records, read_image)
