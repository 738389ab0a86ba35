"""The peers of finetune.py. Each trains for a run's minutes, and returns how to predict a file's objects."""

import itertools
import json
import math
import os
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import peers
import torch

from obj2seq.data.dataset import open_dataset
from obj2seq.data.images import read_image
from obj2seq.data.splits import evaluation_split, training_splits
from obj2seq.engine.allocator import keep_freed_memory
from obj2seq.engine.device import choose_precision
from obj2seq.tasks import geometry
from obj2seq.tasks.registry import Registry
from obj2seq.tasks.table import Table

Predict = Callable[[str], list[dict[str, Any]]]


@dataclass(frozen=True)
class Run:
    data: str
    folder: Path
    minutes: float
    threads: int
    seed: int = 0
    size: int | None = None
    batch_size: int | None = None
    lr: float | None = None

    def table(self, split: str) -> Table:
        dataset = open_dataset(self.data, Registry())
        return training_splits(dataset)[0] if split == "train" else evaluation_split(dataset, split)[0]


def _names(table: Table) -> list[str]:
    return [category.name for category in table.categories]


def _labels(table: Table, image: int) -> tuple[torch.Tensor, torch.Tensor]:
    """An image's classes, and its boxes as corners in pixels."""
    rows = [row for row in table.rows(image) if not table.crowd[row]]
    return torch.from_numpy(table.category[rows]).long(), torch.from_numpy(table.box[rows]).float()


def _objects(names: list[str], *columns: torch.Tensor) -> list[dict[str, Any]]:
    rows = zip(*(column.tolist() for column in columns), strict=True)
    return [{"class": names[int(label)], "score": score, "box": box} for label, score, box in rows]


def _yolo_folder(run: Run) -> Path:
    root = run.folder / "run" / "data"
    for split in ("train", "val"):
        table = run.table(split)
        for kind in ("images", "labels"):
            (root / kind / split).mkdir(parents=True)
        for image in range(len(table)):
            file = Path(table.paths[image])
            (root / "images" / split / f"{image}{file.suffix}").write_bytes(file.read_bytes())
            classes, boxes = _labels(table, image)
            unit = geometry.to_unit(boxes, torch.tensor(table.sizes[image]).float())
            np.savetxt(root / "labels" / split / f"{image}.txt", torch.cat([classes[:, None], unit], 1), "%g")
    content = {"path": str(root), "train": "images/train", "val": "images/val", "names": _names(table)}
    (root / "data.yaml").write_text(json.dumps(content))
    return root / "data.yaml"


def yolo(run: Run) -> Predict:
    """Ultralytics' defaults at 320 pixels, with images cached and no validation until the end."""
    os.environ |= {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", "YOLO_CONFIG_DIR": str(run.folder)}
    from ultralytics import YOLO

    keep_freed_memory()
    model, size = YOLO("yolo11n.yaml"), run.size or 320
    # Left alone, it keeps a core idle.
    model.add_callback("on_train_start", lambda _: torch.set_num_threads(run.threads))
    model.train(
        data=str(_yolo_folder(run)),
        project=str(run.folder / "run"),
        time=run.minutes / 60,
        imgsz=size,
        batch=run.batch_size or 16,
        seed=run.seed,
        device="cpu",
        pretrained=False,
        cache="ram",
        val=False,
        plots=False,
        **({"optimizer": "AdamW", "lr0": run.lr} if run.lr else {}),
    )

    def predict(file: str) -> list[dict[str, Any]]:
        boxes = model.predict(file, imgsz=size, conf=0.001, device="cpu", verbose=False)[0].boxes
        return _objects(list(model.names.values()), boxes.cls, boxes.conf, boxes.xyxy)

    return predict


def _samples(table: Table, size: tuple[int, int], strong: Callable[[], bool]) -> Iterator[tuple[Any, dict]]:
    """Endless pixels and labels: flipped, and while `strong` with the rest of RT-DETR's augmentation."""
    from torchvision import tv_tensors
    from torchvision.transforms import v2

    crop = v2.RandomApply([v2.RandomIoUCrop()], 0.8)
    distort = v2.Compose([v2.RandomPhotometricDistort(), v2.RandomZoomOut(), crop])
    finish = v2.Compose([v2.RandomHorizontalFlip(), v2.Resize(size[::-1]), v2.SanitizeBoundingBoxes()])
    while True:
        for index in torch.randperm(len(table)).tolist():
            image, (classes, boxes) = read_image(table.paths[index]), _labels(table, index)
            boxes = tv_tensors.BoundingBoxes(boxes, format="XYXY", canvas_size=image.size[::-1])
            sample = (image, {"boxes": boxes, "labels": classes})
            image, target = finish(*(distort(*sample) if strong() and len(classes) else sample))
            unit = geometry.to_unit(target["boxes"].as_subclass(torch.Tensor), torch.tensor(size).float())
            yield image, {"class_labels": target["labels"], "boxes": unit}


def _fit(
    run: Run, model: Any, processor: Any, size: tuple[int, int], backbone_factor: float, strong: bool
) -> Predict:
    """AdamW under a warm-up and a cosine that follow the clock, in the precision that ours uses."""
    keep_freed_memory()
    table, lr, start = run.table("train"), run.lr or 1e-4, time.perf_counter()
    trained = [(name, parameter) for name, parameter in model.named_parameters() if parameter.requires_grad]
    groups = [
        {"params": [p for name, p in trained if ("backbone" in name) == inside], "factor": factor}
        for inside, factor in ((True, backbone_factor), (False, 1))
    ]
    bfloat16 = choose_precision("auto", torch.device("cpu")) == torch.bfloat16
    step, optimiser = peers.trainer(model, groups, lr, bfloat16)
    steps, progress = 0, 0.0
    samples = _samples(table, size, lambda: strong and progress < 0.9)
    while (progress := (time.perf_counter() - start) / (60 * run.minutes)) < 1:
        for group in optimiser.param_groups:
            group["lr"] = lr * group["factor"] * min(progress / 0.03, (1 + math.cos(math.pi * progress)) / 2)
        images, labels = zip(*itertools.islice(samples, run.batch_size or 4), strict=True)
        step(
            processor(images=list(images), do_resize=False, return_tensors="pt")["pixel_values"], list(labels)
        )
        steps += 1
    print(f"{steps} steps at {size[0]} x {size[1]}")
    model.eval()

    def predict(file: str) -> list[dict[str, Any]]:
        found = peers.detect(model, processor, file)
        return _objects(_names(table), found["labels"], found["scores"], found["boxes"])

    return predict


def rt_detr(run: Run) -> Predict:
    """Its published R18 recipe: a rate of 1e-4 throughout, live batch norm, crops that stop near the end."""
    import timm
    from transformers import TimmBackboneConfig

    torch.manual_seed(run.seed)
    weights, size = "resnet18.tv_in1k", (run.size or 320,) * 2
    model, processor = peers.build(
        "rt-detr",
        size,
        backbone_config=TimmBackboneConfig(backbone=weights, out_indices=[2, 3, 4]),
        freeze_backbone_batch_norms=False,
        num_labels=len(run.table("train").categories),
    )
    pretrained = timm.create_model(weights, pretrained=True, features_only=True)
    body = next(module for module in model.modules() if type(module) is type(pretrained))
    body.load_state_dict(pretrained.state_dict())
    processor.do_normalize = True  # These weights expect it.
    return _fit(run, model, processor, size, backbone_factor=1, strong=True)


def detr(run: Run) -> Predict:
    """Its published recipe: a rate of 1e-4, a tenth of it for the backbone, and a loss on every layer."""
    torch.manual_seed(run.seed)
    table = run.table("train")
    typical = np.median(table.sizes, 0)
    width, height = (round(side * (run.size or 320) / typical.min()) for side in typical)
    model, processor = peers.build(
        "detr", (width, height), num_labels=len(table.categories), auxiliary_loss=True
    )
    return _fit(run, model, processor, (width, height), backbone_factor=0.1, strong=False)
