import json
import sys
from types import SimpleNamespace

import pytest

import obj2seq
from obj2seq.evaluation.predictions import predict_shared, predict_table
from obj2seq.inference.runner import Runner
from tests.training.test_processes import launch


@pytest.fixture(scope="module")
def model(untrained):
    return obj2seq.load(untrained, device="cpu")


@pytest.mark.parametrize(("count", "span", "shares"), [(2, 1, [4, 4]), (2, 3, [3, 5]), (3, 5, [0, 5, 3])])
def test_each_image_is_predicted_once_and_as_by_one_process(
    model, scene_table, monkeypatch, count, span, shares
):
    monkeypatch.setattr(Runner, "span", span)
    parts = []

    def gather(part):
        parts.append(part)
        return parts

    for rank in range(count):
        processes = SimpleNamespace(rank=rank, count=count, is_main=rank == 0, gather=gather)
        records = predict_shared(model, scene_table, processes)
    assert list(map(len, parts)) == shares
    assert json.dumps(records) == json.dumps(predict_table(model, scene_table))


def test_stopping_gives_no_records(model, scene_table):
    alone = SimpleNamespace(rank=0, count=1, is_main=True, gather=lambda part: [part])
    assert predict_shared(model, scene_table, alone, stopping=lambda: True) is None


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
def test_two_launched_processes_give_the_scores_of_one_once(untrained, model, few_scenes, tmp_path):
    ended = launch(
        "-m", "obj2seq", "evaluate", untrained, "--data", few_scenes, "--json", tmp_path / "s.json"
    )
    assert ended.stdout.count("detection") == 1, ended.stderr
    alone = obj2seq.evaluate(model, few_scenes)
    shared = json.loads((tmp_path / "s.json").read_text())
    assert shared == {task: pytest.approx(figures) for task, figures in alone.items()}
