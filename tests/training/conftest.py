import json
import os
import signal
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from obj2seq.checkpoints.presets import merge
from obj2seq.data.scenes import write_scenes
from obj2seq.tasks.settings import read_yaml
from obj2seq.training import train
from obj2seq.training.learner import Learner
from obj2seq.training.recipe import nest

TINY = read_yaml(Path(__file__).parents[2] / "benchmarks/tiny.yaml")


class Runs:
    """Tiny runs of five steps, on ten scenes."""

    def __init__(self, data):
        self.data, self.settings = data, TINY

    def train(self, out, changes=None, **options):
        usual = {"data": self.data, "model": "nano", "epochs": 2, "device": "cpu", "precision": "fp32"}
        return train(out=out, settings=merge(TINY, nest(changes or {})), **usual | options)

    @staticmethod
    def weights(out, name="last/model.safetensors"):
        return load_file(out / name)

    def same(self, one, other):
        first, second = self.weights(one), self.weights(other)
        return first.keys() == second.keys() and all(torch.equal(first[name], second[name]) for name in first)

    @staticmethod
    def history(out):
        return [json.loads(line) for line in (out / "history.jsonl").read_text().splitlines()]

    @staticmethod
    def recipe(out):
        return json.loads((out / "run.json").read_text())["plan"]["recipe"]

    @staticmethod
    def files(out):
        return {path: path.read_bytes() for path in out.rglob("[!.]*") if path.is_file()}

    def stopped(self, out, step, changes=None, number=signal.SIGTERM, **options):
        """A run that got a real signal during this step, counted from 1."""
        original = Learner.step

        def signalled(learner, done, *arguments):
            if done + 1 == step:
                os.kill(os.getpid(), number)
            return original(learner, done, *arguments)

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Learner, "step", signalled)
            with pytest.raises(KeyboardInterrupt if number == signal.SIGINT else SystemExit):
                self.train(out, changes, **options)
        return out


@pytest.fixture(scope="session")
def runs(tmp_path_factory):
    return Runs(write_scenes(tmp_path_factory.mktemp("ten_scenes"), train=10, val=3, panoptic=0))


@pytest.fixture(scope="session")
def finished(runs, tmp_path_factory):
    """The folder of an undisturbed run."""
    out = tmp_path_factory.mktemp("finished")
    runs.train(out)
    return out
