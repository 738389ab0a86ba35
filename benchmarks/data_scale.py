"""How long a data set of COCO's size takes to be ready for training, the first time and the second.

    python benchmarks/data_scale.py [--scale 0.1] [--folder DIR] [--epoch]

The set is generated: 118,000 images and 860,000 objects with polygons, three in ten of them people with
keypoints in a second file. The images are one picture, written as that many files. Each run is a fresh
process, timed from after its imports: reading, checking, choosing splits and resolving the default tasks.
The first run starts with no file in the page cache, which would favour a set small enough to stay there.
"""

import argparse
import io
import json
import multiprocessing
import os
import resource
import subprocess
import sys
import tempfile
import time
from itertools import islice
from pathlib import Path

import msgspec
import numpy as np
from PIL import Image

IMAGES, VAL_IMAGES, OBJECTS = 118_000, 5_000, 860_000
WIDTH, HEIGHT, CLASSES, JOINTS, CORNERS = 640, 480, 80, 17, 24
PEOPLE = 0.3
BLOCK = 10_000
BATCH = 16


def _annotations(first: int, count: int, images: int, random: np.random.Generator) -> list[dict]:
    size = random.uniform(8, 200, (count, 2))
    corner = random.uniform(0, 1, (count, 2)) * ((WIDTH, HEIGHT) - size)
    polygon = corner[:, None] + random.uniform(0, 1, (count, CORNERS, 2)) * size[:, None]
    columns = {
        "id": np.arange(first, first + count) + 1,
        "image_id": random.integers(0, images, count),
        "category_id": np.where(random.random(count) < PEOPLE, 1, random.integers(2, CLASSES + 1, count)),
        "bbox": np.hstack([corner, size]).round(2),
        "area": size.prod(1) / 2,
        "iscrowd": np.zeros(count, int),
        "segmentation": polygon.reshape(count, 1, -1).round(2),
    }
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in rows]


def _with_keypoints(person: dict) -> dict:
    corners = person["segmentation"][0]
    points = [
        number for at in range(JOINTS) for number in (int(corners[2 * at]), int(corners[2 * at + 1]), 2)
    ]
    return person | {"keypoints": points, "num_keypoints": JOINTS}


def _write_split(folder: Path, split: str, images: int, objects: int) -> None:
    picture = io.BytesIO()
    Image.new("RGB", (WIDTH, HEIGHT), "teal").save(picture, "JPEG", optimize=True)
    (folder / split).mkdir(parents=True)
    entries = [
        {"id": id, "file_name": f"{id:012}.jpg", "width": WIDTH, "height": HEIGHT} for id in range(images)
    ]
    for entry in entries:
        (folder / split / entry["file_name"]).write_bytes(picture.getvalue())
    categories = [{"id": id, "name": f"class {id}"} for id in range(1, CLASSES + 1)]
    person = categories[0] | {"keypoints": [f"joint {joint}" for joint in range(JOINTS)]}
    random = np.random.default_rng(images)
    instances, people = [], []
    for first in range(0, objects, BLOCK):
        block = _annotations(first, min(BLOCK, objects - first), images, random)
        instances += [msgspec.Raw(msgspec.json.encode(entry)) for entry in block]
        people += [
            msgspec.Raw(msgspec.json.encode(_with_keypoints(e))) for e in block if e["category_id"] == 1
        ]
    (folder / "annotations").mkdir(exist_ok=True)
    for role, found, named in (("instances", instances, categories), ("person_keypoints", people, [person])):
        content = msgspec.json.encode({"images": entries, "annotations": found, "categories": named})
        (folder / "annotations" / f"{role}_{split}.json").write_bytes(content)


def generate(folder: Path, scale: float) -> None:
    for split, images in (("train2017", IMAGES), ("val2017", VAL_IMAGES)):
        _write_split(folder, split, round(images * scale), round(OBJECTS * images / IMAGES * scale))


def put_out_of_memory(folder: Path) -> None:
    os.sync()
    for parent, _, names in os.walk(folder):
        for name in names:
            with Path(parent, name).open("rb", buffering=0) as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def worker_memory(table, schema) -> list[int]:
    """The MB that a loader's worker holds alone after each tenth of an epoch, with no image kept."""
    import psutil

    from obj2seq.data import samples
    from obj2seq.data.augment import Augment
    from obj2seq.data.loaders import step_batches
    from obj2seq.tasks.resize import Resize

    samples.CACHE_BYTES = 0
    data = samples.TrainingData([table], [1], schema, Resize(size=48), Augment(mosaic=0), seed=0)
    steps, sizes = step_batches(data, BATCH, workers=1), []
    for _ in range(10):
        for _ in islice(steps, max(len(data) // BATCH // 10, 1)):
            pass
        (worker,) = multiprocessing.active_children()
        sizes.append(psutil.Process(worker.pid).memory_full_info().uss >> 20)
    return sizes


def measure(folder: Path, epoch: bool = False) -> dict[str, object]:
    from obj2seq.data.dataset import open_dataset
    from obj2seq.data.label_checks import check_labels
    from obj2seq.data.problems import refuse_fatal
    from obj2seq.data.splits import training_splits
    from obj2seq.tasks.registry import Registry
    from obj2seq.tasks.resolve import resolve

    registry = Registry()
    started, processor, kernel = time.perf_counter(), time.process_time(), os.times().system
    train, val, _ = training_splits(open_dataset(folder, registry))
    opened = time.perf_counter()
    schema = resolve([registry.spec(name) for name in ("detection", "multilabel", "pose")], [train], registry)
    refuse_fatal([*check_labels(train, schema), *check_labels(val, schema)])
    figures = {
        "images": len(train),
        "objects": len(train.category),
        "seconds": round(time.perf_counter() - started, 2),
        "seconds to open": round(opened - started, 2),
        "processor seconds": round(time.process_time() - processor, 2),
        "of those, in the kernel": round(os.times().system - kernel, 2),
        "peak MB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024,
    }
    return figures | ({"worker MB": worker_memory(train, schema)} if epoch else {})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--scale", type=float, default=1.0, help="the size as a multiple of COCO's")
    parser.add_argument(
        "--folder", type=Path, help="where to keep the set, or to find one; by default nowhere"
    )
    parser.add_argument(
        "--epoch", action="store_true", help="also load an epoch, and watch the worker's memory"
    )
    parser.add_argument("--step", choices=["generate", "measure"], help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.step == "generate":
        generate(arguments.folder, arguments.scale)
    elif arguments.step == "measure":
        print(json.dumps(measure(arguments.folder, arguments.epoch)))
    else:
        with tempfile.TemporaryDirectory() as scratch:
            folder = arguments.folder or Path(scratch, "data")
            command = [sys.executable, __file__, f"--scale={arguments.scale}", f"--folder={folder}", "--step"]
            if not folder.exists():
                subprocess.run([*command, "generate"], check=True)
            put_out_of_memory(folder)
            for run in ("first", "second"):
                print(run, end=" ", flush=True)
                step = ["measure", "--epoch"] if arguments.epoch and run == "second" else ["measure"]
                subprocess.run([*command, *step], check=True, env=os.environ | {"OBJ2SEQ_CACHE": scratch})


if __name__ == "__main__":
    main()
