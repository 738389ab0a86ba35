"""Count what a training step of three tasks, and predicting a batch of 8, ask of the pretend device.

    python -m tests.pretend_cuda tests.pretend_cuda.measure [--model base] [--json FILE]

Under a launcher it counts the main process's step, with its collectives.
"""

import argparse
import json
import os
import tempfile
from pathlib import Path
from unittest import mock

import torch.distributed as dist
from PIL import Image

import obj2seq
from obj2seq.data.scenes import write_scenes
from obj2seq.training.trainer import Trainer
from tests.pretend_cuda.counts import counting

TASKS = "detection,multilabel,pose"
COUNTED_STEP = 3  # The first makes the optimiser's state, and in the second DDP sorts its buckets.


def count_step(data, out, **options):
    """Run `obj2seq.train`, and give the counts of one step in the middle."""
    steps, take_step = [], Trainer.step

    def counted(*arguments, **keywords):
        with counting() as counts:
            outcome = take_step(*arguments, **keywords)
        steps.append(counts)
        return outcome

    with mock.patch.object(Trainer, "step", counted):
        obj2seq.train(data, out, device="cuda:0", progress=False, **options)
    return steps[COUNTED_STEP - 1]


def count_prediction(model, images, **options):
    """The counts of predicting `images`, which are of one size, for the second time."""
    model.predict(images, **options)
    with counting() as counts:
        model.predict(images, **options)
    return counts


def measure(folder, model, batch, size, precision, changes):
    """`batch` counts the images of each process. The counts hardly depend on it, or on `size`."""
    batch *= int(os.environ.get("WORLD_SIZE", 1))
    data = write_scenes(folder / "scenes", train=batch, val=2, panoptic=0)
    settings = [f"train.batch_size={batch}", f"input.size={size}", "train.workers=0"]
    settings += ["model.prompts=random"]
    settings += ["train.validation_share=0", *changes]
    options = {"model": model, "tasks": TASKS, "epochs": COUNTED_STEP + 1, "precision": precision}
    # Nothing is downloaded. The backbone still counts as pretrained, which decides its optimiser.
    with mock.patch("timm.models._builder.load_pretrained"):
        step = count_step(data, folder / "run", settings=settings, **options)
    if dist.is_initialized():
        return {"step": step} if dist.get_rank() == 0 else {}
    images = [Image.open(next((data / "val").iterdir()))] * 8
    trained = obj2seq.load(folder / "run", "cuda:0", precision)
    return {"step": step, "prediction": count_prediction(trained, images, threshold=0)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="base")
    parser.add_argument("--batch", type=int, default=2, help="images for each process")
    parser.add_argument("--size", type=int, default=64)
    parser.add_argument("--precision", default="bf16")
    parser.add_argument("--set", action="append", default=[], help="a setting, as for `obj2seq train`")
    parser.add_argument("--most", type=int, default=15, help="how many lines to show of each list")
    parser.add_argument("--json", type=Path, help="where to write the totals")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        found = measure(
            Path(folder), options.model, options.batch, options.size, options.precision, options.set
        )
    for name, counts in found.items():
        print(f"== {name}\n{counts.report(options.most)}")
    if options.json and found:
        options.json.write_text(json.dumps({name: counts.totals() for name, counts in found.items()}))


if __name__ == "__main__":
    main()
