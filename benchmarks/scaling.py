"""Train with one process and with several, each with its derived settings, and compare speed and scores.

    python benchmarks/scaling.py --data DATA --out DIR [--processes 2] [--minutes 3] [--share 0.65]

Each process has one thread. The speed is that of the steps after the first tenth.
One process trains for `--minutes`, and the several for `--share` of that.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

import torch


def train(options: argparse.Namespace, processes: int, minutes: float) -> Path:
    out = options.out / f"{processes}-processes-{minutes:g}-minutes"
    command = [sys.executable, "-m", "accelerate.commands.launch", "--num_processes", processes]
    command += ["--multi_gpu"] * (processes > 1)
    command += ["-m", "obj2seq", "train", "--data", options.data, "--model", options.model, "--out", out]
    command += ["--minutes", minutes, "--set", "train.validation_share=0"]
    command += [f"--set={setting}" for setting in options.set]
    environment = {"OMP_NUM_THREADS": "1", "ACCELERATE_USE_CPU": str(not torch.cuda.is_available())}
    subprocess.run(list(map(str, command)), env=os.environ | environment, check=True)
    return out


def row(out: Path, processes: int) -> str:
    history = [json.loads(line) for line in (out / "history.jsonl").read_bytes().splitlines()]
    settings = json.loads((out / "run.json").read_bytes())["plan"]["recipe"]["train"]
    steps = [entry for entry in history if "loss" in entry]
    first, last = steps[len(steps) // 10], steps[-1]
    speed = settings["batch_size"] * (last["step"] - first["step"]) / (last["seconds"] - first["seconds"])
    scores = ", ".join(
        f"{task} {next(iter(own.values())):.1f}" for task, own in history[-1]["scores"].items()
    )
    recipe = f"{settings['batch_size']} | {settings['lr']:.2g} | {last['step']:,}"
    return f"| {processes} | {recipe} | {speed:.1f} | {history[-1]['seconds'] / 60:.2f} | {scores} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", required=True)
    parser.add_argument("--out", required=True, type=Path)
    parser.add_argument("--model", default="small")
    parser.add_argument("--processes", type=int, default=2)
    parser.add_argument("--minutes", type=float, default=3)
    parser.add_argument("--share", type=float, default=0.65)
    parser.add_argument("--set", action="append", default=[], help="a setting for both runs")
    options = parser.parse_args()
    runs = [(1, options.minutes), (options.processes, options.share * options.minutes)]
    rows = [row(train(options, processes, minutes), processes) for processes, minutes in runs]
    header = "| Processes | Batch | Rate | Steps | Images a second | Minutes | Scores |"
    print(header, "|--:" * 6 + "|---|", *rows, sep="\n")


if __name__ == "__main__":
    main()
