"""Data sets with labels taken away or spoiled, for benchmarks/labelling.py. The sources stay as they are."""

import json
import shutil
from pathlib import Path
from random import Random
from typing import Any

Document = dict[str, Any]


def _copy(source: Path, out: Path) -> tuple[Path, Document]:
    shutil.copytree(source, out, copy_function=shutil.copyfile)
    for folder in [out, *filter(Path.is_dir, out.rglob("*"))]:
        folder.chmod(0o755)
    file = next(out.glob("trainval.json"), out / "annotations/instances_train.json")
    return file, json.loads(file.read_text())


def without_polygons(source: Path, out: Path) -> None:
    """A copy in which objects have only boxes."""
    file, document = _copy(source, out)
    for annotation in document["annotations"]:
        del annotation["segmentation"], annotation["area"]
    file.write_text(json.dumps(document))


def with_a_fifth(source: Path, out: Path) -> None:
    """A copy whose training labels name a random fifth of the images. The others stay in the folder."""
    file, document = _copy(source, out)
    document["images"] = Random(0).sample(document["images"], round(len(document["images"]) / 5))
    kept = {image["id"] for image in document["images"]}
    document["annotations"] = [entry for entry in document["annotations"] if entry["image_id"] in kept]
    file.write_text(json.dumps(document))


def _moved(box: list[float], image: Document, random: Random) -> list[float]:
    """Shifted by 20 to 50% of its width and of its height, toward a side that has room if there is one."""
    moved = list(box)
    for axis, limit in enumerate((image["width"], image["height"])):
        start, length = box[axis], box[axis + 2]
        step = random.uniform(0.2, 0.5) * length
        inside = [place for place in (start - step, start + step) if 0 <= place <= limit - length]
        moved[axis] = random.choice(inside or [start + step])
    return moved


def spoiled(source: Path, out: Path, seed: int, split: str = "train") -> list[Document]:
    """A copy with 5% of a split's labels removed, moved or given another class, a third each. Lists them."""
    _copy(source, out)
    file = out / f"annotations/instances_{split}.json"
    document, random = json.loads(file.read_text()), Random(seed)
    images = {image["id"]: image for image in document["images"]}
    classes = sorted({entry["category_id"] for entry in document["annotations"]})
    chosen = random.sample(document["annotations"], round(0.05 * len(document["annotations"])))
    faults = []
    for number, entry in enumerate(chosen):
        fault, image = ("removed", "moved", "renamed")[number % 3], images[entry["image_id"]]
        true_box = entry["bbox"]
        if fault == "removed":
            document["annotations"].remove(entry)
        elif fault == "moved":
            entry["bbox"] = _moved(true_box, image, random)
        else:
            entry["category_id"] = random.choice([id for id in classes if id != entry["category_id"]])
        name = Path(image["file_name"]).name
        faults.append({"fault": fault, "image": name, "true": true_box, "labelled": entry["bbox"]})
    file.write_text(json.dumps(document))
    return faults
