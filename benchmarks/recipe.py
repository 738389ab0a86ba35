"""What each part of the default recipe is worth: `small` with one change at a time, at equal minutes.

    python benchmarks/recipe.py --data bccd --out runs/recipe [--minutes 2] [--seeds 0 1] [--only NAME ...]

Prints a Markdown table of scores on the validation split. Run it again to continue where it stopped.
"""

import argparse
import json
import re
import statistics
from pathlib import Path

import obj2seq

_DINOV2 = {
    "name": "vit_small_patch14_dinov2.lvd142m",
    "options": {"dynamic_img_size": True, "out_indices": [2, 5, 8, 11]},
}
CHANGES = {
    "The default": {},
    "No attention in the neck": {"model.encoder.layers": 0},
    "A neck of three deformable layers": {"model.encoder": {"kind": "deformable", "layers": 3}},
    "Learned queries, not proposals": {"model.decoder.kind": "points"},
    "One decoder layer": {"model.decoder.layers": 1},
    "Scores trained toward 1, not the IoU": {"model.scoring.quality": False},
    "Zoom 0.5 to 1.5, half the samples mosaics": {"augment.scale": [0.5, 1.5], "augment.mosaic": 0.5},
    "No mosaics": {"augment.mosaic": 0},
    "Size 384": {"input.size": 384, "input.max_size": 512},
    "DINOv2-S, frozen": {"model.backbone": _DINOV2 | {"frozen_stages": 4}},
    "The whole backbone frozen": {"model.backbone.frozen_stages": 5},
    "AdamW at 1e-3, not Muon": {"train.optimiser": "adamw", "train.lr": 1e-3},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", required=True)
    parser.add_argument("--out", required=True, type=Path)
    parser.add_argument("--minutes", type=float, default=2)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--only", nargs="+", choices=CHANGES, default=list(CHANGES), metavar="NAME")
    options = parser.parse_args()

    rows = ["| Change | Steps | Box AP, by seed |", "|---|--:|--:|"]
    for name in options.only:
        steps, scores, settings = [], [], CHANGES[name] | {"train.validation_share": 0}
        for seed in options.seeds:
            run = options.out / re.sub(r"\W+", "-", f"{name} {options.minutes:g} {seed}".lower())
            found = obj2seq.train(options.data, run, minutes=options.minutes, seed=seed, settings=settings)
            steps.append(json.loads((run / "history.jsonl").read_bytes().splitlines()[-1])["step"])
            scores.append(f"{found['detection']['AP']:.1f}")
        rows.append(f"| {name} | {statistics.mean(steps):.0f} | {', '.join(scores)} |")
    print(*rows, sep="\n")


if __name__ == "__main__":
    main()
