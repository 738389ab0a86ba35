"""What labels from a model are worth, and how well `check --model` finds wrong ones.

python benchmarks/labelling.py masks --data DATA/nuts --out DIR --epochs 50
python benchmarks/labelling.py fifth --data DATA/cards --out DIR --epochs 10
python benchmarks/labelling.py suspects --data DATA/aquarium --out DIR --epochs 10
python benchmarks/labelling.py formats --data DATA/nuts --out DIR

Run it with OMP_NUM_THREADS=1. A repeated command continues, and does not train what is finished.
"""

import argparse
import json
import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from labelling_data import Document, spoiled, with_a_fifth, without_polygons

import obj2seq
from obj2seq.data.dataset import open_dataset
from obj2seq.data.writers.dataset import WRITERS, write_dataset
from obj2seq.data.writers.labelled import LabelledData, image_at
from obj2seq.labelling.suspects import Suspect, find_suspects
from obj2seq.plugins.masks import run_lengths
from obj2seq.tasks import Annotation
from obj2seq.tasks.matching import LEAST_OVERLAP, box_overlaps
from obj2seq.tasks.registry import Registry


def trained(data: Path, run: Path, epochs: int, **options: Any) -> Path:
    """Without validation on the way, a busy machine changes nothing."""
    obj2seq.train(data=data, out=run, epochs=epochs, settings={"train.validation_share": 0}, **options)
    return run


def masks(data: Path, out: Path, epochs: int) -> None:
    """Both models are scored against the true polygons of the images that neither was trained on."""
    boxes, labelled = out / f"{data.name}-boxes", out / f"{data.name}-sam"
    if not boxes.exists():
        without_polygons(data, boxes)
    obj2seq.label(boxes, "facebook/sam2.1-hiera-tiny", labelled)
    for name, source in (("true", data), ("sam", labelled)):
        run = trained(source, out / f"runs/{data.name}-{name}", epochs, tasks=["masks"])
        print(f"{name}: mask AP {obj2seq.evaluate(run, data)['masks']['AP']:.1f}")


def fifth(data: Path, out: Path, epochs: int) -> None:
    """The teacher and its student each get half of the steps that the other two runs get."""
    few, labelled, runs = out / f"{data.name}-fifth", out / f"{data.name}-labelled", out / "runs"
    if not few.exists():
        with_a_fifth(data, few)
    full = trained(data, runs / f"{data.name}-full", epochs)
    alone = trained(few, runs / f"{data.name}-fifth", 5 * epochs)
    teacher = trained(few, runs / f"{data.name}-teacher", 5 * epochs // 2)
    obj2seq.label(few, teacher, labelled)
    student = trained(labelled, runs / f"{data.name}-student", epochs // 2, model=teacher)
    for split in ("val", "test"):
        ap = {
            run: obj2seq.evaluate(run, data, split)["detection"]["AP"]
            for run in (full, alone, teacher, student)
        }
        won_back = (ap[student] - ap[alone]) / (ap[full] - ap[alone])
        print(split, *(f"{run.name} {value:.1f}," for run, value in ap.items()), f"won back {won_back:.0%}")


def _is_about(suspect: Suspect, fault: Document) -> bool:
    """It names the spoiled label or, as a missing object, the place where the true label was."""
    if Path(suspect.image).name != fault["image"]:
        return False
    x, y, width, height = fault["true" if suspect.labelled_box is None else "labelled"]
    overlap = box_overlaps([suspect.labelled_box or suspect.predicted_box], [x, y, x + width, y + height])[
        0, 0
    ]
    return bool(overlap >= LEAST_OVERLAP if suspect.labelled_box is None else overlap > 0.7)


def found_faults(suspects: Sequence[Suspect], faults: Sequence[Document]) -> Counter[str]:
    """The faults that the first suspects name, as many as there are faults. Each counts once."""
    left, found = list(faults), Counter[str]()
    for suspect in suspects[: len(faults)]:
        if fault := next((fault for fault in left if _is_about(suspect, fault)), None):
            left.remove(fault)
            found[fault["fault"]] += 1
    return found


def suspects(data: Path, out: Path, epochs: int) -> None:
    """One model is trained on the spoiled training labels. It judges those, and spoiled `val` and `test`."""
    for split in ("train", "val", "test"):
        name = f"{data.name}-spoiled" + ("" if split == "train" else f"-{split}")
        copy, listing = out / name, out / f"{name}.json"
        if not listing.exists():
            listing.write_text(json.dumps(spoiled(data, copy, 0, split)))
        if split == "train":
            model = obj2seq.load(trained(copy, out / f"runs/{data.name}", epochs))
        faults, table = json.loads(listing.read_text()), open_dataset(copy, Registry()).splits[split]
        found = found_faults(find_suspects(model, {split: table}), faults)
        print(f"{split}: {found.total()} of {len(faults)}, {found.total() / len(faults):.0%}: {dict(found)}")


def _difference(before: Annotation, after: Annotation) -> tuple[float, bool]:
    """The farthest that a number has moved, in pixels, and whether the masks have the same pixels."""
    pairs = [(before.box, after.box), (before.get("keypoints") or [], after.get("keypoints") or [])]
    outlines = [own.get("segmentation") or [] for own in (before, after)]
    is_one_polygon = isinstance(outlines[0], list) and len(outlines[0]) == 1
    if is_one_polygon:
        pairs.append((outlines[0], outlines[1]))
    moved = max(np.abs(np.subtract(ours, theirs)).max() for ours, theirs in pairs if ours)
    return moved, is_one_polygon or run_lengths(outlines[0], before.size) == run_lengths(
        outlines[1], after.size
    )


def formats(data: Path, out: Path, epochs: int) -> None:
    """Write the training labels in each format, and read them again."""
    table = open_dataset(data, Registry()).splits["train"]
    images = [image_at(table, image, "train") for image in range(len(table))]
    for format in WRITERS:
        with tempfile.TemporaryDirectory(dir=out) as folder:
            remarks = write_dataset(LabelledData(table.categories, images), Path(folder), format, {}).remarks
            again = open_dataset(folder, Registry()).splits["train"]
        rows = zip(np.flatnonzero(~table.crowd), np.flatnonzero(~again.crowd), strict=True)
        pairs = [(table.annotation(row), again.annotation(other)) for row, other in rows]
        moved, same = zip(*(_difference(*pair) for pair in pairs), strict=True)
        renamed = sum(before.category.name != after.category.name for before, after in pairs)
        print(
            f"{format}: {len(pairs):,} objects, {renamed} of another class, "
            f"{same.count(False)} with other pixels, moved by at most {max(moved):.1e} pixels.",
            *remarks,
        )


def main() -> None:
    measures = {measure.__name__: measure for measure in (masks, fifth, suspects, formats)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--epochs", type=int, default=10)
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    measures[options.measure](options.data, options.out, options.epochs)


if __name__ == "__main__":
    main()
