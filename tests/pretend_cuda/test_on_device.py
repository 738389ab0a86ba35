import json
import os
from pathlib import Path

import pytest
import torch

import obj2seq
from tests.pretend_cuda.launch import ROOT, run_module, run_on_pretend_device


def test_the_checks_pass_on_the_pretend_device():
    checks = Path(__file__).with_name("checks.py")
    summary = run_on_pretend_device("pytest", checks, "-q", "-p", "no:cacheprovider").splitlines()[-1]
    assert "passed" in summary and "skipped" not in summary


@pytest.mark.parametrize(
    ("model", "images"),
    [
        pytest.param("nano", 8, id="own norms"),
        pytest.param("nano", 2, id="joint norms", marks=pytest.mark.slow),
        pytest.param("base", 8, id="base", marks=pytest.mark.slow),
    ],
)
def test_a_second_process_adds_no_wait_and_from_eight_images_no_collective(tmp_path, model, images):
    options = ["--model", model, "--batch", images, "--json", tmp_path / "counts.json"]
    run_on_pretend_device("tests.pretend_cuda.measure", *options, processes=2)
    step = json.loads((tmp_path / "counts.json").read_text())["step"]
    assert step["waits"] == 1 and step["buckets"] >= 1
    # The loop adds one between the hosts for each step, and one whenever it reads the losses.
    assert (step["collectives"] == 0) is (images == 8)


@pytest.mark.parametrize("gpu", ["pretend", pytest.param("real", marks=pytest.mark.gpu)])
@pytest.mark.slow
def test_two_processes_on_one_gpu_have_the_losses_of_one_on_the_cpu(gpu, eight_scenes, tmp_path):
    if gpu == "real" and not torch.cuda.is_available():
        pytest.skip("no GPU")
    settings = ["model.dropout=0", "train.batch_size=4", "train.lr=0.001"]
    options = {"run_file": ROOT / "benchmarks/tiny.yaml", "settings": settings, "precision": "fp32"}
    obj2seq.train(eight_scenes, tmp_path / "one", "nano", epochs=1, device="cpu", **options)

    command = ["obj2seq", "train", options["run_file"], "--data", eight_scenes, "--out", tmp_path / "two"]
    command += ["--model", "nano", "--epochs", 1, "--device", "cuda", "--precision", "fp32"]
    command += [f"--set={setting}" for setting in settings]
    if gpu == "real":
        first_gpu = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
        # By default cuDNN would round float32 to ten bits.
        run_module(*command, processes=2, CUDA_VISIBLE_DEVICES=first_gpu, NVIDIA_TF32_OVERRIDE="0")
    else:
        run_on_pretend_device(*command, processes=2)

    def first_losses(name):
        lines = map(json.loads, (tmp_path / name / "history.jsonl").read_text().splitlines())
        return next(line["loss"] for line in lines if "loss" in line)

    assert first_losses("two") == pytest.approx(first_losses("one"), rel=1e-2)
