"""The default recipe beside the published one, on the same backbone, starting weights, width and input size.

    python benchmarks/published.py --data DATA --out DIR [--model small] [--epochs 50] [--shares 5 20]

The published recipe trains for its epochs. The default one then gets a fifth of the time that this took, or
each of `--shares`. Both detect and label images. Run it again to continue where it stopped.
"""

import argparse
import json
from pathlib import Path

import torch

import obj2seq
from obj2seq.checkpoints import presets
from obj2seq.data.dataset import open_dataset
from obj2seq.data.splits import training_splits
from obj2seq.tasks.registry import Registry
from obj2seq.tasks.resolve import resolve
from obj2seq.training import defaults
from obj2seq.training.recipe import Recipe

PAPER, TASKS = "paper-r50", "detection,multilabel"


def default_recipe(data: str, model: str) -> Recipe:
    registry = Registry()
    tables = [training_splits(open_dataset(data, registry))[0]]
    statistics = defaults.DataStatistics.of(tables, resolve([registry.spec("detection")], tables, registry))
    return defaults.complete(presets.read(model), statistics, torch.device("cpu"), 1)


def published_settings(ours: Recipe) -> dict:
    """What makes the paper's recipe as large as `ours`. Its layers, queries, losses and optimiser stay."""
    paper, backbone = Recipe.model_validate(presets.read(PAPER)), ours.model.backbone
    scale = ours.input.size / paper.input.size
    settings = {
        f"model.{key}": getattr(ours.model, key) for key in ("width", "heads", "feedforward", "prompts")
    }
    for key in ("sizes", "crop_sizes", "crop"):
        settings[f"augment.{key}"] = [round(side * scale) for side in getattr(paper.augment, key)]
    # A backbone that starts from scratch needs live batch norm and the full rate.
    settings["model.backbone"] = backbone.model_dump() | {"frozen_norm": backbone.pretrained}
    settings["train.backbone_lr_factor"] = paper.train.backbone_lr_factor if backbone.pretrained else 1
    return settings | {"input.size": ours.input.size}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", required=True)
    parser.add_argument("--out", required=True, type=Path)
    parser.add_argument("--model", default="small", help="the preset of the default recipe")
    parser.add_argument("--split", default="val", help="the split that is scored")
    parser.add_argument("--epochs", type=int, default=50, help="of the published recipe")
    parser.add_argument("--shares", nargs="+", type=int, default=[5], help="5 is a fifth of its time")
    options = parser.parse_args()
    rows = ["| Recipe | Steps | Minutes | Box AP | mAP |", "|---|--:|--:|--:|--:|"]

    def run(name: str, model: str, settings: dict) -> float:
        folder, settings = options.out / name, settings | {"train.validation_share": 0}
        obj2seq.train(options.data, folder, model, tasks=TASKS, settings=settings, device="cpu")
        end = json.loads((folder / "history.jsonl").read_bytes().splitlines()[-1])
        scores, minutes = obj2seq.evaluate(folder, options.data, options.split), end["seconds"] / 60
        figures = f"{scores['detection']['AP']:.1f} | {scores['multilabel']['mAP']:.1f}"
        rows.append(f"| {name} | {end['step']:,} | {minutes:.1f} | {figures} |")
        return minutes

    settings = published_settings(default_recipe(options.data, options.model))
    minutes = run("published", PAPER, settings | {"train.epochs": options.epochs})
    for share in options.shares:
        run(f"default-{share}", options.model, {"train.minutes": minutes / share})
    print(f"\n{options.data}, split {options.split}, {torch.get_num_threads()} threads\n", *rows, sep="\n")


if __name__ == "__main__":
    main()
