"""One small data set, and functions that write it in each format."""

import copy
import json
import zlib

import pytest
from PIL import Image

from obj2seq.data.dataset import open_dataset

SIZE = (64, 32)
NAMES = ["cat", "dog"]
# By image: class, x0, y0, x1, y1.
OBJECTS = {
    "a1.jpg": [("cat", 8, 4, 24, 20), ("dog", 32, 8, 64, 32)],
    "a2.jpg": [],
    "a10.jpg": [("dog", 0, 0, 16, 8)],
}


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, dict | list):
        content = json.dumps(content)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def images(folder, names=OBJECTS, size=SIZE):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        # Equal files count as copies of one image, so each gets its own comment or, in a PNG, colour.
        mark = zlib.crc32(str(folder / name).encode()).to_bytes(4)
        colour = tuple(mark[:3]) if name.lower().endswith(".png") else "teal"
        Image.new("RGB", size, colour).save(folder / name, comment=mark.hex())


def coco(objects=OBJECTS, size=SIZE):
    flat = [(at, one) for at, found in enumerate(objects.values(), 1) for one in found]
    return copy.deepcopy(
        {
            "info": {},
            "images": [
                {"id": at, "file_name": name, "width": size[0], "height": size[1]}
                for at, name in enumerate(objects, 1)
            ],
            "annotations": [
                {
                    "id": id,
                    "image_id": at,
                    "category_id": NAMES.index(name) + 1,
                    "bbox": [x0, y0, x1 - x0, y1 - y0],
                    "area": (x1 - x0) * (y1 - y0),
                    "iscrowd": 0,
                    "segmentation": [],
                }
                for id, (at, (name, x0, y0, x1, y1)) in enumerate(flat, 1)
            ],
            "categories": [{"id": id, "name": name} for id, name in enumerate(NAMES, 1)],
        }
    )


def write_coco(folder, objects=OBJECTS, size=SIZE):
    images(folder / "images", objects, size)
    write(folder / "labels.json", coco(objects, size))
    return folder


def xml(name, found, size=SIZE, extra=""):
    boxes = "".join(
        f"<object><name>{label}</name>{extra}<bndbox><xmin>{x0}</xmin><ymin>{y0}</ymin>"
        f"<xmax>{x1}</xmax><ymax>{y1}</ymax></bndbox></object>\n"
        for label, x0, y0, x1, y1 in found
    )
    sides = f"<size><width>{size[0]}</width><height>{size[1]}</height></size>"
    return f"<annotation>\n<filename>{name}</filename>\n{sides}\n{boxes}</annotation>\n"


def write_voc(folder, objects=OBJECTS, size=SIZE):
    images(folder / "JPEGImages", objects, size)
    for name, found in objects.items():
        write(folder / "Annotations" / name.replace(".jpg", ".xml"), xml(name, found, size))
    return folder


def write_yolo(folder, objects=OBJECTS, size=SIZE, split="train"):
    images(folder / split / "images", objects, size)
    width, height = size
    for name, found in objects.items():
        lines = [
            f"{NAMES.index(label)} {(x0 + x1) / 2 / width} {(y0 + y1) / 2 / height} "
            f"{(x1 - x0) / width} {(y1 - y0) / height}\n"
            for label, x0, y0, x1, y1 in found
        ]
        write(folder / split / "labels" / name.replace(".jpg", ".txt"), "".join(lines))
    write(folder / "data.yaml", "train: train/images\nnames: [cat, dog]\n")
    return folder


WRITERS = pytest.mark.parametrize("writer", [write_coco, write_voc, write_yolo])


def listing(table):
    """A table in the form of OBJECTS."""
    return {
        table.paths[image].rpartition("/")[2]: [
            (table.categories[table.category[row]].name, *table.box[row].round(6).tolist())
            for row in table.rows(image)
        ]
        for image in range(len(table))
    }


def clean(path, registry, split="train"):
    """The table of a data set in which nothing is wrong."""
    dataset = open_dataset(path, registry)
    assert dataset.problems == []
    return dataset.splits[split]


def problem(path, registry):
    """The one problem of a data set."""
    (found,) = open_dataset(path, registry).problems
    return found
