"""Tests that need the pretend device. test_on_device.py runs them all in one process, as does

python -m tests.pretend_cuda pytest tests/pretend_cuda/checks.py
"""

import json
import os
import signal
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from torch.optim.optimizer import register_optimizer_step_post_hook

import obj2seq
from obj2seq.data.scenes import write_scenes
from obj2seq.engine.processes import Processes
from tests.pretend_cuda.counts import counting
from tests.pretend_cuda.measure import measure

ROOT = Path(__file__).parents[2]
ATTRIBUTES = [str(ROOT / "examples/specs" / name) for name in ("fill.yaml", "shade.yaml")]
# Each run's tasks, its precision, and the device's compute capability.
RUNS = [
    (["detection", "multilabel", "pose"], "bf16", (9, 0)),
    (["masks", "oriented", "paper-pose", *ATTRIBUTES], "fp16", (7, 5)),
    (["panoptic"], "bf16", (9, 0)),
]


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    return write_scenes(tmp_path_factory.mktemp("scenes"), train=4, val=2, panoptic=4)


def test_the_runs_cover_every_built_in_task():
    built_in = {path.stem for path in (ROOT / "task_specs").glob("*.yaml")}
    assert built_in <= {task for tasks, _, _ in RUNS for task in tasks}


@pytest.mark.parametrize(("tasks", "precision", "capability"), RUNS)
def test_trains_resumes_and_predicts(scenes, tmp_path, monkeypatch, tasks, precision, capability):
    properties = torch.cuda.get_device_properties()
    monkeypatch.setattr(properties, "major", capability[0])
    monkeypatch.setattr(properties, "minor", capability[1])
    # A loss scale that is already low, so that so short a run takes steps in float16.
    start_scaler = torch.amp.GradScaler.__init__
    monkeypatch.setattr(
        torch.amp.GradScaler,
        "__init__",
        lambda *arguments, **options: start_scaler(*arguments, **options | {"init_scale": 4.0}),
    )

    data = scenes / "annotations/panoptic_train.json" if tasks == ["panoptic"] else scenes

    def train(out):
        options = {"run_file": ROOT / "benchmarks/tiny.yaml", "settings": {"train.batch_size": 2}}
        options |= {"device": "cuda:0", "precision": precision, "progress": False}
        return obj2seq.train(data, out, "nano", tasks=tasks, epochs=2, **options)

    whole, resumed = tmp_path / "whole", tmp_path / "resumed"
    with counting() as counts:
        assert len(train(whole)) == len(tasks)
    assert any(name == "deformable_attention_backward" for _, name in counts.operators)
    history = map(json.loads, (whole / "history.jsonl").read_text().splitlines())
    assert any("loss" in line for line in history), "every step was skipped"

    stop_after_a_step = register_optimizer_step_post_hook(lambda *_: os.kill(os.getpid(), signal.SIGTERM))
    with stop_after_a_step, pytest.raises(SystemExit):
        train(resumed)
    train(resumed)
    expected, found = (load_file(out / "last/model.safetensors") for out in (whole, resumed))
    torch.testing.assert_close(found, expected, rtol=0, atol=0)

    image = next((scenes / "val").iterdir())
    on_host, on_device, mixed = (
        obj2seq.load(whole, *where).predict(image, threshold=0)
        for where in (("cpu", "fp32"), ("cuda:0", "fp32"), ("cuda:0", precision))
    )
    assert len(on_device.objects) == len(on_host.objects) > 0
    assert on_device.labels == pytest.approx(on_host.labels, abs=1e-4)
    assert mixed.labels == pytest.approx(on_host.labels, abs=0.05)
    assert all(field.is_cpu for field in mixed.objects.fields.values())


def test_a_step_of_base_and_a_prediction_ask_little_of_the_host(tmp_path):
    counts = measure(tmp_path, "base", batch=2, size=64, precision="bf16", changes=[])
    step, prediction = counts["step"].totals(), counts["prediction"].totals()
    assert step["operators"] <= 2400, counts["step"].report()
    assert step["waits"] == 1, counts["step"].report()  # Reading the losses adds at most one more.
    assert prediction["waits"] <= 4, counts["prediction"].report()


@pytest.mark.parametrize(
    ("capability", "dtype"), [(6, torch.float32), (7, torch.float16), (8, torch.bfloat16)]
)
def test_training_takes_the_precision_that_the_gpu_is_fast_in(monkeypatch, capability, dtype):
    monkeypatch.setattr(torch.cuda.get_device_properties(), "major", capability)
    assert Processes("cuda:0", training=True).dtype == dtype


def test_the_device_follows_cudas_rules():
    ones = torch.ones(2, 2, device="cuda")
    assert ones.device == torch.device("cuda:0")
    with torch.autocast("cuda", torch.float16):
        assert ((ones @ ones).dtype, (ones @ ones).sum().dtype) == (torch.float16, torch.float32)
    assert (ones * torch.tensor(3)).sum() == 12
    with pytest.raises(RuntimeError, match="mixes host and device"):
        ones + torch.ones(2)
    with pytest.raises(RuntimeError, match="indexed by a device tensor"):
        torch.ones(2)[ones.long()]


def test_a_download_arrives_with_the_next_wait():
    copy = torch.ones(2, device="cuda").to("cpu", non_blocking=True)
    assert copy.isnan().all()
    torch.cuda.synchronize()
    assert copy.tolist() == [1, 1]


@pytest.mark.parametrize(
    ("work", "operators", "waits"),
    [
        (lambda x: x.view(2, 2).t()[0], 0, 0),
        (lambda x: (x + 1).half(), 2, 0),
        (lambda x: torch._foreach_add_([x, x], 1), 1, 0),
        (lambda x: x[0].item(), 0, 1),
        (lambda x: x.tolist(), 0, 1),
        (lambda x: x.cpu(), 1, 1),
        (lambda x: x[x > 0], 2, 1),
        (lambda x: x[[0, 1]], 2, 1),
        (lambda x: x.nonzero(), 1, 1),
        (lambda x: torch.tensor([1.0], device=x.device), 1, 1),
        (lambda x: torch.tensor([1.0], pin_memory=True).to(x.device, non_blocking=True), 1, 0),
        (lambda x: torch.ones(1).to(x.device, non_blocking=True), 1, 0),
    ],
)
def test_what_counts(work, operators, waits):
    ones = torch.ones(4, device="cuda")
    with counting() as counts:
        work(ones)
    assert (counts.operators.total(), counts.waits.total()) == (operators, waits)
