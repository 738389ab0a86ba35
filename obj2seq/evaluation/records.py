"""Reading a file of predictions, so that it can be scored as a model's would be."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field, FiniteFloat
from pydantic_core import from_json

from obj2seq.data.label_checks import check_labels
from obj2seq.data.problems import refuse_fatal
from obj2seq.engine.terminal import note
from obj2seq.evaluation.pairing import all_paired, pair_records
from obj2seq.evaluation.predictions import Predicted
from obj2seq.evaluation.scores import compare_classes
from obj2seq.tasks.errors import UserError
from obj2seq.tasks.names import describe_matches, respellings
from obj2seq.tasks.objects import BOX, Record
from obj2seq.tasks.reader import Dataset
from obj2seq.tasks.registry import Registry
from obj2seq.tasks.resolve import labelled_classes, resolve
from obj2seq.tasks.schema import Schema, sequence_of
from obj2seq.tasks.settings import validate
from obj2seq.tasks.spec import DEFAULT_TASKS, TaskSpec
from obj2seq.tasks.table import Annotation, Category, Table

_FORMAT = "Each line is one image's JSON, in UTF-8, as `obj2seq predict --json` writes it."


class _Object(BaseModel, coerce_numbers_to_str=True):
    name: Annotated[str, Field(alias="class")]
    score: FiniteFloat
    box: tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat]


class _Line(BaseModel):
    """What every record must have. Its other fields are for their kinds to check."""

    image: str
    width: int | None = None
    height: int | None = None
    labels: dict[str, FiniteFloat] = {}
    objects: list[_Object] = []


def is_predictions(source: str | Path) -> bool:
    path = Path(source).expanduser()
    return path.suffix.lower() == ".jsonl" or (path.suffix.lower() == ".json" and path.name != "config.json")


def read_records(path: Path) -> list[Record]:
    """The records of a file, checked."""
    records = []
    try:
        with path.open(encoding="utf-8-sig") as file:
            for number, text in enumerate(file, 1):
                if text.strip():
                    records.append(_parse(text, f"{path}, line {number}"))
    except (OSError, UnicodeDecodeError) as error:
        raise UserError(f"{path}: cannot be read ({error}). {_FORMAT}") from error
    if not records:
        raise UserError(f"{path}: is empty. {_FORMAT}")
    return records


def _parse(text: str, place: str) -> Record:
    try:
        raw = from_json(text, allow_inf_nan=False)
    except ValueError as error:
        raise UserError(f"{place}: not JSON of finite numbers ({error}). {_FORMAT}") from error
    if not isinstance(raw, dict) or "image" not in raw:
        raise UserError(f"{place}: not a JSON object with an `image`. {_FORMAT}")
    line = validate(_Line, raw, place)
    for entry, checked in zip(raw.get("objects", []), line.objects, strict=True):
        entry |= {"class": checked.name, "score": checked.score, BOX: list(checked.box)}
    objects = sorted(raw.get("objects", []), key=lambda entry: -entry["score"])
    return raw | {"width": line.width, "height": line.height, "labels": line.labels, "objects": objects}


def check_fields(records: Sequence[Record], schema: Schema, path: Path) -> None:
    """Name the first value that its kind cannot read."""
    for record in records:
        for position, entry in enumerate(record["objects"]):
            for name in entry.keys() & schema.fields.keys():
                kind = schema.fields[name].kind
                columns = {key: [entry[name]] for key in kind.sources(name, kind.options)}
                size = record["width"], record["height"]
                try:
                    kind.read(Annotation(Category(entry["class"], 0), size, tuple(entry[BOX]), columns))
                except (ValueError, TypeError, RuntimeError) as error:
                    raise UserError(
                        f"{path}: {record['image']}, object {position + 1}, '{name}': {error}"
                    ) from error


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


def _respell(records: Sequence[Record], table: Table) -> None:
    """Write the classes of the records as the data does."""
    entries = [entry for record in records for entry in record["objects"]]
    names = [*(name for record in records for name in record["labels"]), *(e["class"] for e in entries)]
    changes = respellings(names, (category.name for category in table.categories))
    if not changes:
        return
    note(describe_matches(changes))
    for entry in entries:
        entry["class"] = changes.get(entry["class"], entry["class"])
    for record in records:
        record["labels"] = {changes.get(name, name): score for name, score in record["labels"].items()}


def read_predictions(
    path: Path, table: Table, dataset: Dataset, tasks: list[str] | None, registry: Registry
) -> Predicted:
    """A file's predictions for `table`, a split of `dataset`. Without `tasks`, those that both have."""
    records = all_paired(pair_records(read_records(path), table, path), table, path)
    _respell(records, table)
    specs = [registry.spec(name) for name in tasks] if tasks else _shared_specs(records, table, registry)
    schema = resolve(specs, list(dataset.splits.values()), registry)
    refuse_fatal(check_labels(table, schema))
    entries = [entry for record in records for entry in record["objects"]]
    named = [
        *(name for record in records for name in record["labels"]),
        *(entry["class"] for entry in entries),
    ]
    if remark := compare_classes(named, table, path, "count as missed"):
        note(remark)
    lowest = min((entry["score"] for entry in entries), default=0)
    if 0.2 <= lowest < 1:
        note(f"{path} has no score under {lowest:.2f}. For a model's full AP, predict with --threshold 0.")
    return Predicted(schema, table, records)
