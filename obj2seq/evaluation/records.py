"""Files of predictions: reading ours back, and writing COCO's."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path, PureWindowsPath
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, Field, FiniteFloat
from pydantic_core import from_json

from obj2seq.engine.outputs import COCO_RESULTS
from obj2seq.engine.terminal import some
from obj2seq.tasks.errors import UserError
from obj2seq.tasks.objects import BOX, Record
from obj2seq.tasks.schema import Schema
from obj2seq.tasks.settings import validate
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


def _endings(path: str) -> list[tuple[str, ...]]:
    """A path's last part, its last two, and so on, whichever system wrote it."""
    parts = PureWindowsPath(path).parts
    return [parts[-length:] for length in range(1, len(parts) + 1)]


def pair_records(records: Sequence[Record], table: Table, path: Path) -> list[Record | None]:
    """Each image's record, if it has one. Files may have moved since, so paths are compared from the end."""
    files = [table.paths[image] for image in range(len(table))]
    by_file = {Path(file).resolve(): image for image, file in enumerate(files)}
    by_ending = defaultdict(list)
    for image, file in enumerate(files):
        for ending in _endings(file):
            by_ending[ending].append(image)

    claims: dict[int, list[tuple[float, Record]]] = defaultdict(list)
    for record in records:
        shared = [ending for ending in _endings(record["image"]) if ending in by_ending]
        if (same := by_file.get(Path(record["image"].replace("\0", "")).resolve())) is not None:
            claims[same].append((float("inf"), record))
        elif shared and len(by_ending[shared[-1]]) == 1:
            claims[by_ending[shared[-1]][0]].append((len(shared), record))

    paired: list[Record | None] = [None] * len(table)
    for image, claimed in claims.items():
        closest = max(closeness for closeness, _ in claimed)
        record, *others = (record for closeness, record in claimed if closeness == closest)
        if others:
            raise UserError(f"{path}: {files[image]} has {len(others) + 1} lines. Keep one for each image.")
        width, height = table.sizes[image].tolist()
        if (record["width"] or width, record["height"] or height) != (width, height):
            raise UserError(
                f"{path}: {record['image']} is {record['width']} x {record['height']} here but "
                f"{width} x {height} in the data. Predict on the data's own images."
            )
        paired[image] = record | {"image": files[image], "width": width, "height": height}
    return paired


def all_paired(paired: Sequence[Record | None], table: Table, path: Path) -> list[Record]:
    """A score over some of the images would pass for that of all, so none may be missing."""
    if missing := [table.paths[image] for image, record in enumerate(paired) if record is None]:
        raise UserError(
            f"{path}: has no line for {len(missing):,} of the {len(table):,} images: {some(missing, 3)}. "
            "Predict on all of them, or choose another --split."
        )
    return [record for record in paired if record is not None]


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


def _as_coco(value: Any, key: str) -> Any:
    if key == "bbox":
        x0, y0, x1, y1 = value
        return [round(number, 2) for number in (x0, y0, x1 - x0, y1 - y0)]
    return np.round(value, 2).ravel().tolist() if key == "keypoints" else value


def coco_files(schema: Schema, folder: Path) -> dict[str, tuple[str, Path]]:
    """For each field that COCO's test server scores: COCO's key for it, and its results file."""
    files = {}
    for name, field in schema.fields.items():
        sources = field.kind.sources(name, field.kind.options)
        for key in ["bbox"] if name == BOX else {"keypoints", "segmentation"}.intersection(sources):
            files[name] = key, COCO_RESULTS.check(folder / f"{name}_results.json")
    return files


def write_coco_results(schema: Schema, table: Table, records: Sequence[Record], folder: Path) -> None:
    """A file for each field, with the data's own ids. A box beside keypoints would change their scores."""
    category_ids = {category.name: category.id for category in table.categories}

    def entries(name: str, key: str) -> Iterator[dict[str, Any]]:
        for image, record in enumerate(records):
            for entry in record["objects"]:
                # A list of images without categories leaves only the ids that the model learned.
                category = category_ids.get(entry["class"]) if category_ids else entry.get("class_id")
                if name in entry and category is not None:
                    ids = {"image_id": table.image_ids[image], "category_id": category}
                    yield ids | {key: _as_coco(entry[name], key), "score": round(entry["score"], 5)}

    for name, (key, path) in coco_files(schema, folder).items():
        COCO_RESULTS.write_json(path, list(entries(name, key)), indent=None)
