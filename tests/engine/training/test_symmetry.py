"""By default, images are mirrored or turned only where that leaves their classes true."""

import json
from random import Random

import pytest
import torch
from PIL import Image, ImageDraw

from obj2seq.checkpoints import locate
from obj2seq.data.augment import Augment
from obj2seq.data.dataset import open_dataset
from obj2seq.data.loader import TrainingData
from obj2seq.engine.recipe import Training
from obj2seq.engine.training import loop, schedule, turns
from obj2seq.engine.training.schedule import Progress, Schedule

SIZE = (96, 64)
# Corners in a unit square.
DIAMOND = [(0.5, 0), (1, 0.5), (0.5, 1), (0, 0.5)]
SQUARE = [(0, 0), (1, 0), (1, 1), (0, 1)]
PEAK = [(0.5, 0), (1, 1), (0, 1)]
VALLEY = [(0.5, 1), (1, 0), (0, 0)]
AUTO = {"augment.turn": "auto"}


def write_shapes(folder, shapes, unlabelled=()):
    """Sixty images with each of the shapes once, in any order."""
    random, images, annotations = Random(0), [], []
    folder.mkdir()
    for number in range(60):
        image = Image.new("RGB", SIZE, (124, 116, 104))
        for column, (name, corners) in enumerate(random.sample(list(shapes.items()), 2)):
            side = random.randint(22, 30)
            x, y = 48 * column + random.randint(4, 14), random.randint(4, 30)
            ImageDraw.Draw(image).polygon([(x + a * side, y + b * side) for a, b in corners], "white")
            if name not in unlabelled:
                annotations.append(
                    {
                        "id": len(annotations) + 1,
                        "image_id": number,
                        "category_id": list(shapes).index(name),
                        "bbox": [x, y, side, side],
                    }
                )
        image.save(folder / f"{number}.png")
        images.append({"id": number, "file_name": f"{number}.png", "width": SIZE[0], "height": SIZE[1]})
    categories = [{"id": at, "name": name} for at, name in enumerate(shapes) if name not in unlabelled]
    content = {"images": images, "annotations": annotations, "categories": categories}
    (folder / "labels.json").write_text(json.dumps(content))
    return folder


def trial_inputs(run, data, registry):
    checkpoint = locate.load(run, registry)
    tables = list(open_dataset(data, registry).splits.values())
    augment = Augment(scale=(0.9, 1.1), colour=0)
    return checkpoint.network.eval(), TrainingData(
        tables, [1], checkpoint.network.schema, checkpoint.resize, augment, 0
    )


@pytest.mark.parametrize(
    ("shapes", "unlabelled", "passes"),
    [
        ({"a": DIAMOND, "b": SQUARE}, [], True),
        ({"a": PEAK, "b": VALLEY}, [], False),
        ({"a": PEAK, "b": VALLEY}, ["b"], False),
    ],
    ids=["no up", "a turn makes one class the other", "a turn makes a class the background"],
)
def test_the_trial_passes_only_where_turns_keep_the_labels(
    runs, registry, tmp_path, shapes, unlabelled, passes
):
    data = write_shapes(tmp_path / "data", shapes, unlabelled)
    scores = runs.train(tmp_path / "run", data=data, epochs=16, tasks="detection")
    assert scores["detection"]["AP50"] > 90  # So a failure is not that of a network that knows nothing.
    network, samples = trial_inputs(tmp_path / "run", data, registry)
    assert turns.turns_keep_labels(network, samples, torch.device("cpu"), torch.float32) is passes


def test_a_network_that_has_not_learned_proves_nothing(runs, registry, tmp_path):
    data = write_shapes(tmp_path / "data", {"a": DIAMOND, "b": SQUARE})
    runs.train(tmp_path / "run", {"train.lr": 1e-9}, data=data, epochs=1, tasks="detection")
    network, samples = trial_inputs(tmp_path / "run", data, registry)
    assert not turns.turns_keep_labels(network, samples, torch.device("cpu"), torch.float32)


@pytest.mark.parametrize(("growth", "passes"), [(1e6, True), (-1, False)])
def test_other_fields_can_fail_the_trial(runs, finished, registry, monkeypatch, device, growth, passes):
    monkeypatch.setattr(turns, "_FOUND", 0)
    monkeypatch.setattr(turns, "_KEPT", 0)
    monkeypatch.setattr(turns, "_ENOUGH_OF_A_CLASS", 2)
    monkeypatch.setattr(turns, "_FEWEST_OF_A_CLASS", 2)
    monkeypatch.setattr(turns, "_LOSS_GROWTH", growth)
    network, samples = trial_inputs(finished, runs.data, registry)
    assert "keypoints" in network.schema.fields
    assert turns.turns_keep_labels(network, samples, torch.device(device), torch.bfloat16) is passes


@pytest.mark.parametrize(
    ("samples", "steps", "due"),
    [(400, 10_000, [400, 800, 1600]), (20, 10_000, [200, 400, 800]), (400, 1000, [400]), (400, 700, [])],
)
def test_trials_come_after_four_epochs_and_in_the_first_half_of_a_run(samples, steps, due):
    plan = Schedule(Training(batch_size=4), samples)
    assert [step for step in range(steps) if plan.trial_is_due(Progress(step, share=step / steps))] == due


@pytest.fixture
def verdict(monkeypatch):
    """Sets what a trial after the first step says, and gives the list of the trials held."""
    monkeypatch.setattr(schedule, "_TRIAL_EPOCHS", 0)
    monkeypatch.setattr(schedule, "_TRIAL_STEPS", 1)

    def give(passes):
        held = []
        monkeypatch.setattr(loop, "turns_keep_labels", lambda *arguments: held.append(arguments) or passes)
        return held

    return give


def test_a_failed_trial_changes_nothing(runs, finished, verdict, tmp_path):
    held = verdict(False)
    runs.train(tmp_path, AUTO)
    assert len(held) == 2 and runs.same(tmp_path, finished)


def test_turns_begin_at_the_same_step_with_workers_and_after_a_resume(runs, finished, verdict, tmp_path):
    held = verdict(True)
    runs.train(tmp_path / "whole", AUTO)
    assert len(held) == 1 and not runs.same(tmp_path / "whole", finished)
    runs.train(tmp_path / "workers", AUTO | {"train.workers": 2})
    assert runs.same(tmp_path / "whole", tmp_path / "workers")
    for step in (1, 3):
        runs.train(runs.stopped(tmp_path / str(step), step, AUTO), AUTO)
        assert runs.same(tmp_path / "whole", tmp_path / str(step))


@pytest.mark.parametrize("changes", [{"augment.turn": False}, {"augment.turn": True}])
def test_a_choice_needs_no_trial(runs, verdict, tmp_path, changes):
    held = verdict(True)
    runs.train(tmp_path, changes)
    assert not held


@pytest.mark.parametrize(
    ("name", "changes", "flips"),
    [
        ("upright and bright", {}, True),
        ("turn_left", {}, False),
        ("RightHand", {}, False),
        ("no left turn", {"augment.style": "paper"}, False),
        ("right whale", {"augment.flip": True}, True),
    ],
)
def test_classes_that_name_a_side_are_not_mirrored(runs, tmp_path, capsys, name, changes, flips):
    data = write_shapes(tmp_path / "data", {name: PEAK, "other": SQUARE})
    runs.stopped(tmp_path / "run", 1, changes, data=data)
    assert runs.recipe(tmp_path / "run")["augment"]["flip"] is flips
    assert ("not mirrored" in capsys.readouterr().err) is not flips
