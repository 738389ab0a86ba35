import json
import shutil
import time
from types import SimpleNamespace

import pytest
import torch

import obj2seq
from obj2seq.checkpoints import locate
from obj2seq.tasks.errors import UserError
from obj2seq.training import loop, validation
from obj2seq.training.trainer import Trainer


def edited(runs, folder, edit):
    """A copy of the scenes with `edit(file name, content)` applied to each annotation file."""
    shutil.copytree(runs.data, folder)
    for path in folder.rglob("*.json"):
        content = json.loads(path.read_text())
        edit(path.name, content)
        path.write_text(json.dumps(content))
    return folder


def test_a_run_leaves_its_files_and_none_is_a_pickle(runs, finished):
    checkpoint = {"README.md", "config.json", "model.safetensors"}
    expected = {f"{folder}/{name}" for folder in ("last", "best") for name in checkpoint}
    names = {path.relative_to(finished).as_posix() for path in runs.files(finished)}
    assert names == expected | {"run.json", "history.jsonl", "report.html"}
    *_, losses, scores = runs.history(finished)
    assert (losses["step"], losses["epoch"]) == (5, 2)
    assert losses["loss"]["box.l1"] > 0
    assert list(scores["scores"]) == ["detection", "multilabel", "pose"]


def test_a_finished_run_says_so_and_its_scores_are_the_last_checkpoints(runs, finished, capsys):
    before = runs.files(finished)
    scores = runs.train(finished)
    assert "already finished" in capsys.readouterr().err
    assert runs.files(finished) == before
    assert scores == obj2seq.evaluate(finished, runs.data, device="cpu", precision="fp32")


def test_a_lone_validation_split_that_was_trained_on_is_scored_without_those_images(runs, finished, tmp_path):
    data = shutil.copytree(runs.data / "train", tmp_path / "val")
    shutil.copy(runs.data / "annotations/instances_train.json", data / "labels.json")

    def scored(model):
        obj2seq.evaluate(model, data, coco_results=tmp_path)
        return {entry["image_id"] for entry in json.loads((tmp_path / "box_results.json").read_text())}

    runs.train(tmp_path / "run", data=data)
    runs.train(tmp_path / "further", model=tmp_path / "run")
    moved = shutil.copytree(tmp_path / "run/last", tmp_path / "moved")
    assert [len(scored(model)) for model in (moved, tmp_path / "further", finished)] == [3, 10, 10]


def test_the_loss_falls_in_mixed_precision_and_trackers_see_it(runs, tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    runs.train(tmp_path, {"train.trackers": "tensorboard", "train.workers": 1}, epochs=8, precision="bf16")
    totals = [sum(line["loss"].values()) for line in runs.history(tmp_path) if "loss" in line]
    assert totals[-1] < 0.8 * totals[0]
    logged = events.EventAccumulator(str(tmp_path / "logs" / tmp_path.name)).Reload()
    written = [line["loss"]["box.l1"] for line in runs.history(tmp_path) if "loss" in line]
    assert [event.value for event in logged.Scalars("loss/box.l1")] == pytest.approx(written)
    assert logged.Scalars("scores/pose/AP")[-1].step == 20


@pytest.mark.parametrize("precision", ["bf16", pytest.param("fp16", marks=pytest.mark.gpu)])
def test_a_device_learns_in_mixed_precision_and_predicts_as_the_cpu_does(runs, tmp_path, device, precision):
    if (device, precision) == ("cpu", "fp16"):
        pytest.skip("a CPU does not train in float16")
    runs.train(tmp_path, {"train.optimiser": "muon"}, epochs=12, device=device, precision=precision)
    totals = [sum(line["loss"].values()) for line in runs.history(tmp_path) if "loss" in line]
    assert totals[-1] < 0.8 * totals[0]
    image = next((runs.data / "val").iterdir())
    exact, own, mixed = (
        obj2seq.load(tmp_path, *where).predict(image, threshold=0).labels
        for where in (("cpu", "fp32"), (device, "fp32"), (device, precision))
    )
    assert own == pytest.approx(exact, abs=1e-4) and mixed == pytest.approx(exact, abs=0.05)


def test_minutes_hold_with_validation_counted(runs, tmp_path, monkeypatch):
    """On a clock of our own, a step takes 5 s and an image's prediction 2 s."""
    clock = SimpleNamespace(now=0.0)

    def slowed(function, cost):
        def call(*arguments, **options):
            result = function(*arguments, **options)
            clock.now += cost(result)
            return result

        return call

    for module in (loop, validation):
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: clock.now, sleep=time.sleep))
    monkeypatch.setattr(Trainer, "step", slowed(Trainer.step, lambda outcome: 5))
    for name in ("predict_table", "predict_shared"):
        monkeypatch.setattr(validation, name, slowed(getattr(validation, name), lambda found: 2 * len(found)))
    changes = {"train.validation_share": 0.08, "train.schedule": "cosine", "train.hold": 0}
    runs.train(tmp_path, changes, epochs=None, minutes=2.5)
    assert 135 <= clock.now <= 150
    history = runs.history(tmp_path)
    assert sum("scores" in line for line in history) == 2  # One of 6 s fits into 8%; two do not.
    rates = [line["lr"] for line in history if "lr" in line]
    assert rates[-1] < 0.05 * max(rates)


def test_default_tasks_are_those_with_labels_and_limits_follow_the_data(runs, tmp_path, capsys):
    def crowd_without_keypoints(name, content):
        for entry in content["annotations"]:
            entry.pop("keypoints", None)
        ids = {key: content["annotations"][0][key] for key in ("image_id", "category_id")}
        content["annotations"] += [ids | {"id": 900 + n, "bbox": [n, n, 20, 20]} for n in range(16)]

    data = edited(runs, tmp_path / "data", crowd_without_keypoints)
    for path in data.rglob("person_keypoints*"):
        path.unlink()
    settings = {"model.backbone.options.channels": [16, 16, 24, 32], "input.size": 64, "model.top": 5}
    scores = obj2seq.train(data, tmp_path / "run", "nano", epochs=1, settings=settings, device="cpu")
    assert list(scores) == ["detection", "multilabel"]
    model = runs.recipe(tmp_path / "run")["model"]
    assert model["decoder"]["queries"] >= 17  # The preset has fewer.
    assert model["top"] == 5
    assert "model.top is 5, but an image has" in capsys.readouterr().err


def test_a_task_is_added_to_a_trained_model_whose_weights_stay(runs, tmp_path, registry):
    runs.train(tmp_path / "boxes", tasks="detection", epochs=1)
    obj2seq.train(runs.data, tmp_path / "poses", tmp_path / "boxes", tasks=["pose"], epochs=1, device="cpu")
    before, after = runs.weights(tmp_path / "boxes"), runs.weights(tmp_path / "poses")
    assert all(torch.equal(tensor, after[name]) for name, tensor in before.items())
    assert len(after) > len(before)
    checkpoint = locate.load(tmp_path / "poses", registry)
    assert [task.name for task in checkpoint.network.schema.tasks] == ["detection", "pose"]
    assert checkpoint.resize.size == 64


def test_a_lone_new_field_is_learned_from_the_images_that_have_it(runs, tmp_path, capsys):
    def keep_one_pose(name, content):
        if name == "person_keypoints_train.json":
            del content["annotations"][1:]

    data = edited(runs, tmp_path / "data", keep_one_pose)
    runs.train(tmp_path / "boxes", tasks=["detection"])
    for out, settings, count in (("some", {}, 1), ("all", {"augment.at_least": {}}, 10)):
        capsys.readouterr()
        obj2seq.train(data, tmp_path / out, tmp_path / "boxes", tasks=["pose"], epochs=1, settings=settings)
        assert f"on {count} images" in capsys.readouterr().err


def test_several_data_sets_are_each_scored(runs, few_scenes, tmp_path):
    scores = runs.train(tmp_path, data=[runs.data, f"{few_scenes}:0.5"], epochs=1, tasks="detection")
    assert list(scores) == ["detection", "detection (data 2)"]
    assert json.loads((tmp_path / "run.json").read_text())["command"]["weights of the data"] == [1, 0.5]


def test_validation_images_are_never_trained_on(runs, tmp_path):
    file = next(runs.data.rglob("instances_train*.json"))
    with pytest.raises(UserError, match="also validation images"):
        runs.train(tmp_path, val=file)


def test_a_missing_image_is_named_before_the_first_step(runs, tmp_path):
    data = edited(runs, tmp_path / "data", lambda name, content: None)
    image = next(path for path in data.rglob("*") if path.suffix in (".png", ".jpg"))
    image.unlink()
    with pytest.raises(UserError, match=image.name):
        runs.train(tmp_path / "run", data=data)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({}, {"model": "nanno"}, "Did you mean 'nano'"),
        ({}, {"data": None}, "--data: name"),
        ({}, {"epochs": 0}, "train.epochs: Input should be greater than 0"),
        ({}, {"minutes": 1}, "either epochs or minutes"),
        ({}, {"precision": "fp16"}, "fp16 needs a GPU"),
        ({"train.trackers": "tensorbord"}, {}, "Did you mean 'tensorboard'"),
        ({"train.freeze": "backbone"}, {}, "applies to a trained model"),
    ],
)
def test_mistakes_are_named(runs, tmp_path, changes, options, message):
    with pytest.raises(UserError, match=message):
        runs.train(tmp_path, changes, **options)
