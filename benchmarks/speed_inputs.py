"""What both sides of a row of speed.py are given."""

import os
import tempfile
from functools import cache
from pathlib import Path

import numpy as np

from obj2seq.data.augment import Augment
from obj2seq.data.dataset import open_dataset
from obj2seq.data.images import read_image
from obj2seq.data.samples import TrainingData
from obj2seq.tasks.objects import Batch, Record
from obj2seq.tasks.registry import Registry
from obj2seq.tasks.resize import Resize
from obj2seq.tasks.resolve import resolve
from obj2seq.tasks.schema import Schema
from obj2seq.tasks.table import Table

# Set by speed.py for the processes that it starts.
DATA_VARIABLE, SCRATCH_VARIABLE = "OBJ2SEQ_BENCHMARK_DATA", "OBJ2SEQ_BENCHMARK_SCRATCH"
Size = tuple[int, int]
"""Width and height."""


def scratch() -> Path:
    return Path(tempfile.mkdtemp(dir=os.environ[SCRATCH_VARIABLE]))


@cache
def table(source: str | None = None) -> Table:
    return open_dataset(source or os.environ[DATA_VARIABLE], Registry()).splits["val"]


def schema(tasks: str, source: str | None = None) -> Schema:
    registry = Registry()
    return resolve([registry.spec(task) for task in tasks.split(",")], [table(source)], registry)


def photos(size: Size, count: int) -> Path:
    """A JPEG file or, if `count` is more than one, a folder of them. Each has the shape of `size`."""
    folder = scratch()
    width = min(size[0], 640)
    for index in range(count):
        image = read_image(table().paths[index]).resize((width, round(width * size[1] / size[0])))
        image.save(folder / f"{index}.jpg", quality=90)
    return folder if count > 1 else folder / "0.jpg"


def samples(tasks: str, size: Size, augment: Augment, source: str | None = None) -> TrainingData:
    resize = Resize(size=min(size), aspect=size[0] / size[1], multiple=32)
    return TrainingData([table(source)], [1], schema(tasks, source), resize, augment, 0)


def batch(tasks: str, size: Size, count: int, source: str | None = None) -> Batch:
    """Images with their own objects, not mosaics."""
    made = samples(tasks, size, Augment(mosaic=0), source).batch(range(count))
    assert made.images.pixels.shape[2:] == size[::-1], made.images.pixels.shape
    return made


def detections(count: int) -> tuple[Table, list[Record]]:
    """The data's images repeated to `count`, with 100 boxes each: 20 near objects, the rest anywhere."""
    repeated, random = table().take(np.arange(count) % len(table())), np.random.default_rng(0)
    records = []
    for image, (width, height) in enumerate(repeated.sizes.tolist()):
        classes = random.integers(len(repeated.categories), size=100)
        boxes = np.sort(random.random((100, 2, 2)) * (width, height), 1).reshape(100, 4)
        if len(repeated.rows(image)):
            rows = random.choice(repeated.rows(image), 20)
            classes[:20] = repeated.category[rows]
            sides = np.tile(repeated.box[rows, 2:] - repeated.box[rows, :2], 2)
            boxes[:20] = repeated.box[rows] + sides * random.normal(0, 0.08, (20, 4))
        objects = [
            {"class": repeated.categories[position].name, "score": score, "box": box}
            for position, score, box in zip(
                classes, np.sort(random.random(100))[::-1].tolist(), boxes.tolist(), strict=True
            )
        ]
        size = {"width": width, "height": height}
        records.append({"image": repeated.paths[image], **size, "labels": {}, "objects": objects})
    return repeated, records


def coco_files(images: Table) -> dict:
    """A table in COCO's format. Ids are positions, from 1."""
    boxes = np.concatenate([images.box[:, :2], images.box[:, 2:] - images.box[:, :2]], 1)
    columns = (images.image_of_object + 1, images.category + 1, boxes, images.area, images.crowd.astype(int))
    keys = ("image_id", "category_id", "bbox", "area", "iscrowd")
    rows = zip(*(column.tolist() for column in columns), strict=True)
    return {
        "info": {},
        "images": [
            {"id": index + 1, "file_name": images.paths[index], "width": width, "height": height}
            for index, (width, height) in enumerate(images.sizes.tolist())
        ],
        "categories": [{"id": index, "name": entry.name} for index, entry in enumerate(images.categories, 1)],
        "annotations": [dict(zip(keys, row, strict=True), id=index) for index, row in enumerate(rows, 1)],
    }
