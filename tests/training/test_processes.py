"""Two processes under a real `accelerate launch`."""

import json
import os
import runpy
import shutil
import socket
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from torch.nn import functional

from obj2seq.engine.processes import Processes

SCRIPT = Path(__file__).with_name("launched.py")

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs signals")


def launch(*arguments):
    """`arguments` are further options of the launcher, and then the command."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "accelerate.commands.launch", "--multi_gpu", "--num_processes", "2"]
    command += ["--main_process_ip", "127.0.0.1", "--main_process_port", port, *arguments]
    environment = os.environ | {
        "PYTHONPATH": str(Path(__file__).parents[2]),
        "ACCELERATE_USE_CPU": "true",
        "OMP_NUM_THREADS": "1",
    }
    return subprocess.run(
        list(map(str, command)), env=environment, capture_output=True, text=True, timeout=900
    )


@pytest.fixture(scope="module")
def two(runs, untrained, tmp_path_factory):
    out = tmp_path_factory.mktemp("launched")
    job = {"model": str(untrained), "data": str(runs.data), "out": str(out), "settings": runs.settings}
    ended = launch(SCRIPT, json.dumps(job))
    assert (out / "1.pt").exists(), ended.stderr
    results = [torch.load(out / f"{rank}.pt") for rank in range(2)]
    assert [result["world size"] for result in results] == [2, 2]
    return SimpleNamespace(out=out, ended=ended, results=results)


def exact_batch_norm(features, mean, variance, weight, bias, training, momentum, eps):
    """Torch's own, in float64. In float32 it moves gradients by 0.6% here, which would hide our faults."""
    if not training:
        return torch.batch_norm(features, weight, bias, mean, variance, False, momentum, eps, False)
    statistics = mean.double(), variance.double()
    arguments = (weight.double(), bias.double(), *statistics, training, momentum, eps, False)
    normalised = torch.batch_norm(features.double(), *arguments)
    mean.copy_(statistics[0])
    variance.copy_(statistics[1])
    return normalised.float()


@pytest.fixture(scope="module")
def alone(runs, untrained):
    measure, threads = runpy.run_path(SCRIPT)["measure"], torch.get_num_threads()
    torch.set_num_threads(1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(functional, "batch_norm", exact_batch_norm)
        joined, accumulated = (
            measure(untrained, runs.data, Processes("cpu", "fp32"), parts) for parts in (1, 2)
        )
    torch.set_num_threads(threads)
    return SimpleNamespace(joined=joined, accumulated=accumulated)


def assert_same(actual, expected):
    assert actual.keys() == expected.keys()
    for name, tensor in expected.items():
        tolerance = 1e-5 + 2e-4 * float(tensor.abs().max())
        assert float((actual[name] - tensor).abs().max()) <= tolerance, name


@pytest.mark.parametrize("case", ["as they come", "no people", "no objects", "learning norms"])
def test_gradients_are_those_of_one_process_on_the_joined_batch(two, alone, case):
    for result in two.results:
        assert_same(result[case], alone.joined[case])
    if case != "as they come":
        with pytest.raises(AssertionError):
            assert_same(alone.joined[case], alone.joined["as they come"])


@pytest.mark.parametrize("case", ["as they come", "no people", "no objects"])
def test_accumulation_gives_the_same_gradients(alone, case):
    assert_same(alone.accumulated[case], alone.joined[case])


def test_predictions_and_scores_are_exactly_those_of_one_process(two, alone):
    assert len(alone.joined["records"]) == 10
    for result in two.results:
        assert result["records"] == alone.joined["records"]
        assert result["scores"] == alone.joined["scores"]


def test_one_process_loss_that_is_not_finite_skips_the_step_on_both(two, runs):
    (line,) = [line for line in two.ended.stderr.splitlines() if "is skipped" in line]
    assert "Step 2 is skipped: its loss" in line
    assert line.count(str(runs.data)) == 2  # Only the second process's images.
    assert all(tensor.isfinite().all() for tensor in runs.weights(two.out / "not finite").values())
    assert two.results[0]["not finite"] == two.results[1]["not finite"]


def test_a_signal_to_one_process_stops_both_and_one_process_continues(two, runs, tmp_path, capsys):
    assert [result["signalled"] for result in two.results] == [143, 143]
    runs.train(shutil.copytree(two.out / "signalled", tmp_path / "run"))
    assert "from step 2" in capsys.readouterr().err
    assert runs.history(tmp_path / "run")[-1]["step"] == 5


def test_one_failing_process_ends_the_other(two):
    assert two.ended.returncode != 0
    assert "ZeroDivisionError" in two.ended.stderr


def test_the_command_line_continues_one_process_run_in_two(runs, tmp_path, monkeypatch):
    monkeypatch.setattr(functional, "batch_norm", exact_batch_norm)
    changes = {"model.dropout": 0}
    runs.train(tmp_path / "whole", changes)
    runs.stopped(tmp_path / "run", 2, changes)
    halfway = {name: tensor.clone() for name, tensor in runs.weights(tmp_path / "run").items()}
    (tmp_path / "run.yaml").write_text(json.dumps(runs.settings))
    options = ["--model", "nano", "--epochs", 2, "--set", "model.dropout=0"]
    ended = launch(
        *("--mixed_precision", "no", "--gradient_accumulation_steps", 1),
        "-m",
        "obj2seq",
        "train",
        tmp_path / "run.yaml",
        "--data",
        runs.data,
        "--out",
        tmp_path / "run",
        *options,
    )
    assert ended.returncode == 0, ended.stderr
    assert "from step 2" in ended.stderr
    assert "float32 on cpu, 2 processes" in ended.stderr
    assert ended.stdout.count("multilabel") == 1
    whole = runs.weights(tmp_path / "whole")

    def distance(weights):
        return sum(float((weights[name] - whole[name]).abs().sum()) for name in whole)

    # Not zero: sums are rounded in another order, and the optimiser magnifies that.
    assert distance(runs.weights(tmp_path / "run")) < 0.05 * distance(halfway)
