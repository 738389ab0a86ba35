import json
import os
import signal
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from obj2seq.checkpoints.presets import merge
from obj2seq.data.scenes import write_scenes
from obj2seq.tasks.yaml_text import read_yaml
from obj2seq.training import Callback, train
from obj2seq.training.recipe import Recipe, Training, nest
from obj2seq.training.setup import Setup, attach
from obj2seq.training.trainer import Trainer

TINY = read_yaml(Path(__file__).parents[2] / "benchmarks/tiny.yaml")


class SignalAfter(Callback):
    def __init__(self, step, number):
        self.step, self.number = step, number

    def after_step(self, run):
        if run.progress.step == self.step:
            os.kill(os.getpid(), self.number)


def trainer_of(network, processes, inherited=(), **settings):
    recipe = Recipe(model=network.architecture, train=Training(**settings))
    return Trainer(attach(network, Setup("nano", recipe, {}, [], list(inherited))), processes, seed=0)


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
        """A run that got a real signal at the end of this step, counted from 1."""
        with pytest.raises(KeyboardInterrupt if number == signal.SIGINT else SystemExit):
            self.train(out, changes, callbacks=[SignalAfter(step, number)], **options)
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
