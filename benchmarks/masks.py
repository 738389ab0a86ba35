"""The seconds that writing, drawing and scoring masks take in one large image, without a network.

python benchmarks/masks.py [--side 6000] [--objects 100] [--object-side 200]
"""

import argparse
import json
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from PIL import Image

from obj2seq.data.dataset import open_dataset
from obj2seq.plugins.masks import patches
from obj2seq.tasks import Evaluation, Objects
from obj2seq.tasks.registry import Registry
from obj2seq.tasks.resolve import resolve
from obj2seq.viz.draw import draw

TASKS = {"masks": ("mask", "coco_masks"), "panoptic": ("segment", "panoptic_quality")}


def timed(title: str, work: Callable[..., Any], *arguments: Any) -> Any:
    start = time.process_time()
    result = work(*arguments)
    print(f"{title:24} {time.process_time() - start:6.2f} s")
    return result


def discs(field: str, count: int, side: int, object_side: int) -> Objects:
    corners = torch.rand(count, 2, generator=torch.Generator().manual_seed(0)) * (side - object_side)
    box = torch.cat([corners, corners + object_side], 1)
    across = torch.linspace(-1, 1, 32)
    disc = (across[:, None] ** 2 + across**2 < 1).float().flatten()
    fields = {"box": box, field: patches.over_box(box, disc.expand(count, -1))}
    known = {name: torch.ones(count, dtype=torch.bool) for name in fields}
    return Objects(torch.zeros(count, dtype=torch.int64), torch.ones(count), fields, known)


def measure(task: str, image: Image.Image, count: int, object_side: int, folder: Path) -> None:
    (field, metric), registry = TASKS[task], Registry()
    kind_type = registry.kinds.get(field, "")
    kind, objects = kind_type(field, kind_type.Options()), discs(field, count, image.width, object_side)

    def write() -> list[Any]:
        finished = kind.finish(objects, image.size, ["disc"])
        values = finished.fields[field]
        known = finished.known[field].nonzero()[:, 0].tolist()
        return [(objects.box[row].tolist(), kind.write(values[row], "disc", image.size)) for row in known]

    written = timed(f"{task}: write JSON", write)
    record = {"objects": [{"class": "disc", "score": 1.0, "box": box, field: mask} for box, mask in written]}
    timed(f"{task}: draw", draw, image, record, {field: kind})

    annotations = [
        {"image_id": 1, "category_id": 1, "bbox": [*box[:2], object_side, object_side], field: mask}
        for box, mask in written
    ]
    images = [{"id": 1, "file_name": "image.png", "width": image.width, "height": image.height}]
    content = {"images": images, "annotations": annotations, "categories": [{"id": 1, "name": "disc"}]}
    (folder / "labels.json").write_text(json.dumps(content))
    (table,) = open_dataset(folder / "labels.json", registry).splits.values()
    schema = resolve([registry.spec(task)], [table], registry)
    timed(f"{task}: read labels", schema.read, table, 0)
    evaluation = Evaluation(table, [record], ["disc"], schema.kinds_of(schema.tasks[0]))
    timed(f"{task}: score", registry.metrics.get(metric, "").score, evaluation)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=6000)
    parser.add_argument("--objects", type=int, default=100)
    parser.add_argument("--object-side", type=int, default=200)
    options = parser.parse_args()
    image = Image.new("RGB", (options.side, options.side))
    with tempfile.TemporaryDirectory() as folder:
        image.save(Path(folder) / "image.png", compress_level=1)
        for task in TASKS:
            measure(task, image, options.objects, options.object_side, Path(folder))


if __name__ == "__main__":
    main()
