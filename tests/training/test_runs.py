"""No run is lost."""

import errno
import os
import shutil
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from filelock import FileLock

from obj2seq.core.network import Network
from obj2seq.tasks import hookimpl
from obj2seq.tasks.errors import UserError
from obj2seq.training import defaults
from obj2seq.training.monitor import MAX_STREAK


@pytest.fixture(scope="module")
def stopped_once(runs, tmp_path_factory):
    return runs.stopped(tmp_path_factory.mktemp("stopped"), step=2)


@pytest.fixture
def stopped(stopped_once, tmp_path):
    """A run that was stopped in the middle of its first epoch."""
    return shutil.copytree(stopped_once, tmp_path / "run")


def spoil(monkeypatch, fault, when):
    """Apply `fault` to the forward passes whose number, from 1, satisfies `when`."""
    original, calls = Network.forward, []

    def forward(network, *arguments):
        calls.append(None)
        losses = original(network, *arguments)
        return replace(losses, total=fault(losses.total)) if when(len(calls)) else losses

    monkeypatch.setattr(Network, "forward", forward)


def test_resuming_gives_the_same_weights_bit_for_bit(runs, finished, stopped, tmp_path, capsys):
    runs.stopped(stopped, step=4, number=signal.SIGINT)
    assert "Continuing the run" in capsys.readouterr().err
    moved = shutil.copytree(runs.data, tmp_path / "moved")
    runs.train(stopped, {"train.workers": 1, "train.save_minutes": 0}, data=moved)
    assert runs.same(stopped, finished)
    steps = [line["step"] for line in runs.history(stopped) if "loss" in line]
    assert steps == sorted(set(steps))


def test_validating_and_the_callers_random_numbers_change_nothing(runs, finished, tmp_path):
    torch.manual_seed(123)
    runs.train(tmp_path, {"train.validation_share": 0.999})
    assert runs.same(tmp_path, finished)


def test_a_resume_keeps_what_was_derived(runs, finished, stopped, monkeypatch):
    monkeypatch.delattr(defaults, "complete")
    runs.train(stopped)
    assert runs.recipe(stopped)["model"] == runs.recipe(finished)["model"]


@pytest.mark.parametrize(
    ("changes", "options", "difference"),
    [
        ({}, {"seed": 1}, "seed: 0 there, 1 here"),
        ({}, {"epochs": 3}, "train.epochs: 2 there, 3 here"),
        ({}, {"model": "small"}, "model: nano there, small here"),
        ({}, {"tasks": "detection"}, "tasks: not given there"),
        ({"train.lr": 0.1}, {}, "train.lr: not given there, 0.1 here"),
    ],
)
def test_another_command_never_overwrites_a_run(runs, finished, stopped, changes, options, difference):
    for out in (stopped, finished):
        before = runs.files(out)
        with pytest.raises(UserError, match=difference):
            runs.train(out, changes, **options)
        assert runs.files(out) == before


def test_other_data_is_another_command(runs, stopped, few_scenes):
    with pytest.raises(UserError, match=r"data: .*10 images.* there, .*4 images"):
        runs.train(stopped, data=few_scenes)


@pytest.mark.parametrize("named_by", ["tasks", "specs", "plugin"])
def test_a_changed_spec_is_another_command(runs, tmp_path, named_by):
    class Plugin:
        @hookimpl
        def obj2seq_specs(self):
            return [spec]

    (spec := tmp_path / "mine.yaml").write_text("name: mine\nsequence: [{field: box, kind: box}]\n")
    changes = {"tasks": str(spec) if named_by == "tasks" else "mine"}
    changes |= {"specs.mine": str(spec)} if named_by == "specs" else {}
    plugins = [Plugin()] if named_by == "plugin" else []
    runs.stopped(tmp_path / "run", 1, changes, plugins=plugins)
    spec.write_text(spec.read_text() + "losses: {box.l1: 1}\n")
    with pytest.raises(UserError, match="another command"):
        runs.train(tmp_path / "run", changes, plugins=plugins)


def test_a_run_goes_on_after_its_first_model_is_deleted(runs, finished, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(finished / "last", "runs/base")
    runs.stopped(Path("runs/tuned"), 1, model="runs/base")
    shutil.rmtree("runs/base")
    runs.stopped(Path("runs/tuned"), 2, model="runs/base")
    assert "Continuing the run" in capsys.readouterr().err


def test_a_run_with_a_presets_name_is_that_run_except_for_its_own_command(
    runs, finished, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(finished, "nano")
    runs.train(Path("nano"))
    assert "already finished" in capsys.readouterr().err
    runs.stopped(Path("tuned"), 1)
    assert "7 were known" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["notes.txt", "run.json", "last/model.safetensors"])
def test_a_foreign_folder_is_left_alone(runs, tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text('{"mine": 1}')
    with pytest.raises(UserError, match="--out"):
        runs.train(tmp_path)
    assert runs.files(tmp_path) == {tmp_path / name: b'{"mine": 1}'}


def test_a_run_in_progress_is_left_alone(runs, stopped):
    with FileLock(stopped / ".lock"), pytest.raises(UserError, match="in progress"):
        runs.train(stopped)


@pytest.mark.parametrize(
    "damage", [lambda whole: whole[:-9], lambda whole: whole[:-9] + b"\xff" * 9, lambda whole: b""]
)
def test_a_damaged_state_gives_a_clear_error(runs, stopped, damage):
    state = stopped / "state.safetensors"
    state.write_bytes(damage(state.read_bytes()))
    with pytest.raises(UserError, match=r"state.safetensors: .*damaged.*--model"):
        runs.train(stopped)


def test_a_full_disk_leaves_the_previous_save_whole(runs, finished, stopped, monkeypatch):
    def full(descriptor):
        if os.fstat(descriptor).st_size > 100_000:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    before = {path: content for path, content in runs.files(stopped).items() if path.suffix != ".jsonl"}
    with monkeypatch.context() as patch, pytest.raises(UserError, match="No space left"):
        patch.setattr(os, "fsync", full)
        runs.train(stopped)
    assert {
        path: content for path, content in runs.files(stopped).items() if path.suffix != ".jsonl"
    } == before
    runs.train(stopped)
    assert runs.same(stopped, finished)


@pytest.mark.parametrize(
    ("what", "fault"),
    [("loss", lambda total: total + torch.inf), ("gradient", lambda total: (total - total.detach()).sqrt())],
)
def test_a_step_that_is_not_finite_changes_nothing(runs, stopped, monkeypatch, capsys, what, fault):
    before = {name: tensor.clone() for name, tensor in runs.weights(stopped, "state.safetensors").items()}
    spoil(monkeypatch, fault, lambda call: True)
    runs.stopped(stopped, step=3)
    after = runs.weights(stopped, "state.safetensors")
    assert any("running_mean" in name for name in before)
    assert [name for name in before if not torch.equal(before[name], after[name])] == []
    (line, *_) = [line for line in capsys.readouterr().err.splitlines() if "is skipped" in line]
    assert f"its {what} is not finite" in line
    assert line.count(str(runs.data)) == 4


def test_a_streak_stops_the_run_with_the_last_good_weights(runs, tmp_path, monkeypatch):
    runs.stopped(tmp_path / "good", step=2, epochs=20)
    spoil(monkeypatch, lambda total: total * torch.nan, lambda call: call > 2)
    with pytest.raises(UserError, match=r"steps in a row were not finite.*last good weights are kept"):
        runs.train(tmp_path / "bad", epochs=20)
    assert runs.same(tmp_path / "bad", tmp_path / "good")


def test_a_short_run_that_learns_nothing_does_not_finish(runs, tmp_path, monkeypatch):
    assert MAX_STREAK > 5
    spoil(monkeypatch, lambda total: total * torch.nan, lambda call: True)
    with pytest.raises(UserError, match="5 steps in a row"):
        runs.train(tmp_path)


def test_out_of_memory_gives_advice_that_can_be_followed(runs, stopped, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(UserError, match=r"--set train.accumulation=2"):
        spoil(patch, lambda total: torch.empty(2**60, dtype=torch.uint8), lambda call: True)
        runs.train(stopped)
    assert "detection" in runs.train(stopped, {"train.accumulation": 2})


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork and signals")
@pytest.mark.slow
def test_a_few_kills():
    script = Path(__file__).parents[2] / "benchmarks/kills.py"
    command = [sys.executable, script, "--kills", "5", "--per-run", "3"]
    finished = subprocess.run(command, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    assert "2 processes" in finished.stdout
    assert "bit for bit" in finished.stdout
