"""The result files that pycocotools and COCO's test server take."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from obj2seq.engine.outputs import COCO_RESULTS
from obj2seq.evaluation.predictions import Predicted
from obj2seq.tasks.results import WritesCocoResults
from obj2seq.tasks.schema import Schema
from obj2seq.tasks.table import Category


def coco_files(schema: Schema, folder: Path) -> dict[str, Path]:
    """The file of each field whose kind has a `coco_result`. A path that is not writable raises."""
    return {
        name: COCO_RESULTS.check(folder / f"{name}_results.json")
        for name, field in schema.fields.items()
        if isinstance(field.kind, WritesCocoResults)
    }


def _results(predicted: Predicted, field: str) -> Iterator[dict[str, Any]]:
    kind = predicted.schema.fields[field].kind
    assert isinstance(kind, WritesCocoResults)
    categories = {category.name: category for category in predicted.table.categories}
    for image, record in enumerate(predicted.records):
        image_id = predicted.table.image_ids[image]
        for entry in record["objects"]:
            category = categories.get(entry["class"])
            if not categories and "class_id" in entry:
                # A list of images without categories leaves only the ids that the model learned.
                category = Category(entry["class"], entry["class_id"])
            if category is not None and entry.get(field) is not None:
                yield {"image_id": image_id, "category_id": category.id} | kind.coco_result(entry, category)


def write_coco_results(predicted: Predicted, folder: Path) -> None:
    """Write each of `coco_files`, with the data's own ids."""
    for field, path in coco_files(predicted.schema, folder).items():
        COCO_RESULTS.write_json(path, list(_results(predicted, field)), indent=None)
