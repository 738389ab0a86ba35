"""Training reaches real accuracy, and the loop that the docs show reaches the same."""

import re
from pathlib import Path

import pytest

import obj2seq

PAGE = Path(__file__).parents[2] / "docs/library.md"
HEADLINES = {"detection": "AP", "multilabel": "mAP", "pose": "AP"}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    out = tmp_path_factory.mktemp("one_epoch")
    return out, obj2seq.train("scenes", out, "nano", epochs=1, settings={"train.validation_share": 0})


@pytest.mark.parametrize(("task", "least"), [("detection", 55), ("multilabel", 88), ("pose", 75)])
def test_one_epoch_of_the_scenes_is_learned(trained, task, least):
    assert trained[1][task][HEADLINES[task]] >= least


def test_predict_uses_thresholds_that_the_run_chose(trained):
    model = obj2seq.load(trained[0])
    assert set(model.thresholds) == set(model.classes)
    assert len(set(model.thresholds.values())) > 1


def test_the_loop_in_the_docs_learns_as_train_does(trained, tmp_path, monkeypatch):
    code = re.search(r"```python\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL)[1]
    assert set(re.findall(r"obj2seq\.(\w+)", code)) <= set(obj2seq.__all__)
    monkeypatch.chdir(tmp_path)
    variables = {}
    exec(code, variables)
    assert variables["steps"] == 375
    for task, figure in HEADLINES.items():
        assert variables["scores"][task][figure] >= trained[1][task][figure] - 2, task
