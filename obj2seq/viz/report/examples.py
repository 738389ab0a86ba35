"""The report's pictures: truth beside prediction, for the images with the most errors."""

import base64
import io
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from PIL import Image

from obj2seq.tasks import Table
from obj2seq.tasks.objects import Record
from obj2seq.tasks.schema import Schema
from obj2seq.viz.draw import Flag, draw, true_record
from obj2seq.viz.report.analysis import Analysis, Errors

WORST_IMAGES = 12
_PICTURE_SIDE = 560


@dataclass(frozen=True)
class Example:
    path: Path
    errors: Errors
    truth: str  # a JPEG in base 64
    prediction: str


def _encoded(image: Image.Image) -> str:
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=82, subsampling=0)
    return base64.b64encode(buffer.getvalue()).decode()


def _counted(record: Record, analysis: Analysis, of_objects: bool) -> Record:
    """Only what the errors are counted from. Truth has no scores, and passes any threshold."""

    def passes(name: str, score: float | None) -> bool:
        return name in analysis.thresholds and (score is None or score >= analysis.thresholds[name])

    if of_objects:
        objects = [entry for entry in record["objects"] if passes(entry["class"], entry.get("score"))]
        return record | {"objects": objects, "labels": {}}
    labels = {name: score for name, score in record.get("labels", {}).items() if passes(name, score)}
    return record | {"objects": [], "labels": labels}


def worst_examples(
    analysis: Analysis,
    of_objects: bool,
    schema: Schema,
    table: Table,
    records: Sequence[Record],
    open_image: Callable[[str], Image.Image],
) -> list[Example]:
    """Missed boxes are flagged in the truth, and false ones in the prediction."""
    kinds = {name: field.kind for name, field in schema.fields.items()}

    def picture(image: Image.Image, record: Record, flags: list[Flag]) -> str:
        shown = _counted(record, analysis, of_objects)
        return _encoded(draw(image, shown, kinds, -math.inf, -math.inf, _PICTURE_SIDE, flags))

    faulty = [number for number, errors in analysis.errors.items() if errors]
    faulty.sort(key=lambda number: -len(analysis.errors[number]))
    examples = []
    for number in faulty[:WORST_IMAGES]:
        image, errors = open_image(table.paths[number]), analysis.errors[number]
        true = true_record(schema, table, number)
        # The image may have been read at a reduced size, and a record need not give the real one.
        predicted = {"width": true["width"], "height": true["height"]} | records[number]
        truth = picture(image, true, [Flag(box, "missed") for box in errors.missed_boxes])
        prediction = picture(image, predicted, [Flag(box, "false") for box in errors.false_boxes])
        examples.append(Example(Path(table.paths[number]), errors, truth, prediction))
    return examples
