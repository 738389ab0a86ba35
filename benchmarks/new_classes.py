"""What a trained model learns of new classes, and what it keeps. docs/fine-tuning.md has the figures.

    python benchmarks/new_classes.py DATA OUT CHECK [--minutes M] [--every N] [--sets NAME ...]

DATA holds the data sets. Finished runs in OUT are not repeated.
"""

import argparse
import json
import time
from pathlib import Path
from typing import Any

import obj2seq

DETR = "facebook/detr-resnet-50"
SUITE = ["bccd", "cards", "pcb", "villages", "digits", "aquarium"]
BOXES = ["detection", "multilabel"]


def train(options: argparse.Namespace, name: str, data: Any, **arguments: Any) -> dict[str, dict[str, float]]:
    """Train by the clock. A low share of CPU time means that other work took some of the minutes."""
    out, wall, cpu = options.out / name, time.perf_counter(), time.process_time()
    scores = obj2seq.train(data, out, minutes=options.minutes, device="cpu", **arguments)
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    steps = json.loads((out / "history.jsonl").read_text().splitlines()[-1])["step"]
    headlines = {task: round(next(iter(figures.values())), 1) for task, figures in scores.items()}
    print(f"{name}: {steps} steps, {wall:.0f} s, {cpu / wall:.0%} CPU, on val {headlines}", flush=True)
    return scores


def _photos(folder: Path, every: int) -> list[Path]:
    return sorted(folder.glob("*.jpg"))[::every]


def _compare(earlier: Any, later: Any, photos: list[Path]) -> None:
    """The greatest change in what is said about the earlier model's classes, and the cost of the others."""
    models = [obj2seq.load(model, "cpu", "fp32") for model in (earlier, later)]
    known, seconds, change = len(models[0].classes), [0.0, 0.0], 0.0
    for model in models:
        model.predict(photos[0])  # The first pass chooses kernels.
    for photo in photos:
        results = []
        for position, model in enumerate(models):
            start = time.process_time()
            results.append(model.predict(photo, threshold=0))
            seconds[position] += time.process_time() - start
        old, new = results[0].objects, results[1].objects[results[1].objects.classes < known]
        assert old.classes.tolist() == new.classes.tolist()
        labels = max(abs(score - results[1].labels[name]) for name, score in results[0].labels.items())
        change = max(change, labels, (old.score - new.score).abs().max(), (old.box - new.box).abs().max())
    cost = seconds[1] / seconds[0] - 1
    print(f"{later}: on {len(photos)} photos, old outputs change by {change:g}; predicting costs {cost:+.0%}")


def keep(options: argparse.Namespace) -> None:
    """DETR learns glue tubes, and then blood cells."""
    tubes, cells, data = options.out / "keep-tubes", options.out / "keep-cells", options.data
    train(options, tubes.name, data / "glue-tubes", model=DETR, keep=True, tasks=BOXES)
    train(options, cells.name, data / "bccd", model=tubes, keep=True)
    print("bccd on test:", obj2seq.evaluate(cells, data / "bccd", "test", progress=False)["detection"]["AP"])
    model, photos = obj2seq.load(cells, "cpu"), _photos(data / "coco-mini/val", options.every)
    results = model.predict(photos, classes=model.classes[len(obj2seq.load(DETR).classes) :])
    print(f"False objects in {len(photos)} images of coco-mini:", sum(len(own.objects) for own in results))


def unchanged(options: argparse.Namespace) -> None:
    """After `keep`: the old outputs, the cost of predicting, and the export."""
    tubes, cells = options.out / "keep-tubes", options.out / "keep-cells"
    photos = _photos(options.data / "coco-mini/val", options.every)
    _compare(DETR, tubes, photos)
    _compare(tubes, cells, photos[::2] + _photos(options.data / "glue-tubes/val", 6))
    print(obj2seq.export(cells, options.out / "keep-cells.onnx"))


def suite(options: argparse.Namespace) -> None:
    """DETR beside `small`, at equal time."""
    for name in options.sets:
        for model in options.models:
            run = f"{Path(model).name}-{name}"
            train(options, run, options.data / name, model=model)
            scores = obj2seq.evaluate(options.out / run, options.data / name, "test", progress=False)
            print(f"{run} on test: {scores['detection']['AP']:.1f}", flush=True)


def _people(options: argparse.Namespace, name: str) -> Path:
    """coco-mini with one class: 100 training images that show people, and every n-th validation image."""
    source, folder = options.data / "coco-mini", options.out / f"data-{name}"
    (folder / "annotations").mkdir(parents=True, exist_ok=True)
    for split in ("train", "val"):
        coco = json.loads((source / f"annotations/instances_{split}.json").read_text())
        people = [entry for entry in coco["annotations"] if entry["category_id"] == 1]
        shown = {entry["image_id"] for entry in people}
        with_people = [image for image in coco["images"] if image["id"] in shown]
        images = with_people[:100] if split == "train" else coco["images"][:: options.every]
        ids = {image["id"] for image in images}
        content = {
            "images": [image | {"file_name": str(source / split / image["file_name"])} for image in images],
            "annotations": [entry for entry in people if entry["image_id"] in ids],
            "categories": [{"id": 1, "name": name}],
        }
        (folder / f"annotations/instances_{split}.json").write_text(json.dumps(content))
    return folder


def people(options: argparse.Namespace) -> None:
    """DETR's `person` under another name."""
    train(options, "people", _people(options, "walker"), model=DETR)
    untrained = obj2seq.evaluate(DETR, _people(options, "person"), progress=False)
    print(f"DETR's own person: {untrained['detection']['AP']:.1f}")


def traffic(options: argparse.Namespace) -> None:
    """Beside the untrained DETR, which is scored only on the classes that it has by name."""
    train(options, "traffic", options.data / "traffic", model=DETR)
    for model in (DETR, options.out / "traffic"):
        scores = obj2seq.evaluate(model, options.data / "traffic", progress=False)
        print(f"{model} on traffic: {scores['detection']['AP']:.1f}")


def mixed(options: argparse.Namespace) -> None:
    """Two sets that have nothing in common."""
    scores = train(options, "mixed", [options.data / "bccd", options.data / "glue-tubes"], tasks=BOXES)
    for task, figures in scores.items():
        if strays := {name: value for name, value in figures.items() if name.startswith("stray")}:
            print(f"{task}, in 100 images: {strays}")


def pose(options: argparse.Namespace) -> None:
    """DETR learns keypoints."""
    train(options, "pose", options.data / "coco-mini", model=DETR, tasks=[*BOXES, "pose"])


CHECKS = {check.__name__: check for check in (keep, unchanged, suite, people, traffic, mixed, pose)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=lambda typed: Path(typed).resolve())
    parser.add_argument("out", type=Path)
    parser.add_argument("check", choices=CHECKS)
    parser.add_argument("--minutes", type=float, default=4.0, help="for each run")
    parser.add_argument("--every", type=int, default=1, help="take every n-th validation image of coco-mini")
    parser.add_argument("--sets", nargs="+", default=SUITE, help="for `suite`")
    parser.add_argument("--models", nargs="+", default=["small", DETR], help="for `suite`")
    options = parser.parse_args()
    CHECKS[options.check](options)


if __name__ == "__main__":
    main()
