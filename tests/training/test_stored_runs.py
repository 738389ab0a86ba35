"""A run that a released version began goes on in this one. The release's own code begins it."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[2]
RELEASES = {1: "1eea981"}  # by format version

BEGIN = """
import json, os, signal, sys
from torch.optim.optimizer import register_optimizer_step_post_hook
import obj2seq

assert obj2seq.__file__.startswith(os.getcwd())
steps = []
register_optimizer_step_post_hook(
    lambda *_: steps.append(None) or (len(steps) == 8 and os.kill(os.getpid(), signal.SIGTERM))
)
data, out, settings = sys.argv[1:]
obj2seq.train(data, out, "nano", epochs=6, settings=json.loads(settings), device="cpu", precision="fp32")
"""


@pytest.mark.parametrize("commit", RELEASES.values(), ids=[f"format {version}" for version in RELEASES])
def test_an_unfinished_run_of_a_release_goes_on(runs, tmp_path, capsys, monkeypatch, commit):
    archive = subprocess.run(
        ["git", "archive", commit, "obj2seq", "task_specs"], cwd=ROOT, capture_output=True
    )
    if archive.returncode:
        pytest.skip(f"this checkout's history lacks {commit}")
    subprocess.run(["tar", "x"], input=archive.stdout, cwd=tmp_path, check=True)
    out, environment = (
        tmp_path / "run",
        os.environ | {"PYTHONPATH": str(tmp_path), "OBJ2SEQ_CACHE": str(tmp_path)},
    )
    command = [sys.executable, "-c", BEGIN, runs.data, out, json.dumps(runs.settings)]
    begun = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert "Stopped and saved at step 8" in begun.stderr, begun.stderr

    # Today's rule may set other images aside than the release's did.
    monkeypatch.setattr("obj2seq.data.splits.choose_held_out", lambda table: np.arange(len(table)) < 2)
    runs.stopped(out, 9, epochs=6)  # Its state is now in today's format, beside the release's `run.json`.
    assert runs.weights(out, "state.safetensors")["step.0"] == 9
    assert "pose" in runs.train(out, epochs=6)
    assert "from step 9" in capsys.readouterr().err
    totals = [sum(line["loss"].values()) for line in runs.history(out) if "loss" in line]
    assert runs.history(out)[-1]["step"] == 15 and totals[-1] < 0.9 * totals[0]
    assert runs.recipe(out)["augment"]["flip"] is True
