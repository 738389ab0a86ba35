"""By default, images are mirrored or turned only where that leaves their classes true."""

import json
import os
import signal
from collections import Counter
from dataclasses import replace
from random import Random

import pytest
from PIL import Image, ImageDraw

import obj2seq
from obj2seq.data.dataset import open_dataset
from obj2seq.tasks.table import Column
from obj2seq.training import loop, schedule, turns
from obj2seq.training.recipe import Training
from obj2seq.training.schedule import Progress, Schedule

SIZE = (96, 64)
# Corners in a unit square.
DIAMOND = [(0.5, 0), (1, 0.5), (0.5, 1), (0, 0.5)]
SQUARE = [(0, 0), (1, 0), (1, 1), (0, 1)]
PEAK = [(0.5, 0), (1, 1), (0, 1)]
VALLEY = [(0.5, 1), (1, 0), (0, 0)]
AUTO = {"augment.turn": "auto", "tasks": "detection"}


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


@pytest.fixture(scope="module")
def learned(runs, registry, tmp_path_factory):
    """A model that finds the shapes, and their table."""

    def learn(shapes, unlabelled=()):
        folder = tmp_path_factory.mktemp("shapes")
        data = write_shapes(folder / "data", shapes, unlabelled)
        scores = runs.train(folder / "run", data=data, epochs=16, tasks="detection")
        assert scores["detection"]["AP50"] > 90  # So no trial fails for a network that knows nothing.
        (table,) = open_dataset(data, registry).splits.values()
        return obj2seq.load(folder / "run", "cpu", "fp32"), table

    return learn


@pytest.fixture(scope="module")
def no_up(learned):
    return learned({"a": DIAMOND, "b": SQUARE})


def passes(model, *tables, stopping=False):
    return turns.turns_keep_classes(model, tables, lambda: stopping)


def test_shapes_without_an_up_pass_the_trial(no_up):
    assert passes(*no_up)


@pytest.mark.parametrize("unlabelled", [[], ["b"]], ids=["another class", "the background"])
def test_the_trial_fails_where_a_turn_makes_a_class_something_else(learned, unlabelled):
    assert not passes(*learned({"a": PEAK, "b": VALLEY}, unlabelled))


def test_a_network_that_has_not_learned_proves_nothing(runs, no_up, tmp_path):
    data = write_shapes(tmp_path / "data", {"a": DIAMOND, "b": SQUARE})
    runs.train(tmp_path / "run", {"train.lr": 1e-9}, data=data, epochs=1, tasks="detection")
    assert not passes(obj2seq.load(tmp_path / "run"), no_up[1])


def test_few_images_prove_nothing(no_up):
    model, table = no_up
    assert not passes(model, table.take(range(11)))
    assert passes(model, table.take(range(11)), table.take(range(11, 40)))


def test_a_class_of_the_model_that_the_data_lacks_is_not_tried(no_up, registry, tmp_path):
    data = write_shapes(tmp_path / "data", {"a": DIAMOND, "b": SQUARE}, unlabelled=["b"])
    assert passes(no_up[0], *open_dataset(data, registry).splits.values())


def test_a_trial_that_cannot_be_held_fails(no_up):
    model, table = no_up
    assert not passes(model, table, stopping=True)
    assert not passes(model, replace(table, paths=Column.of(["gone.png"] * len(table))))


def test_every_class_gets_its_share_of_a_trial():
    showing = {position: [(0, 100 * position + at) for at in range(100)] for position in range(20)}
    assert Counter(image // 100 for _, image in turns._choose(showing)) == dict.fromkeys(range(20), 12)
    rare = [(0, image) for image in range(500, 520)]
    chosen = turns._choose({0: [(0, image) for image in range(1000)], 1: rare})
    assert len(chosen) == 48 and set(rare) < set(chosen)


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
        monkeypatch.setattr(loop, "turns_keep_classes", lambda *arguments: held.append(arguments) or passes)
        return held

    return give


@pytest.fixture(scope="module")
def upright(runs, tmp_path_factory):
    out = tmp_path_factory.mktemp("upright")
    runs.train(out, AUTO | {"augment.turn": False})
    return out


def test_a_failed_trial_changes_nothing(runs, upright, verdict, tmp_path):
    held = verdict(False)
    runs.train(tmp_path, AUTO)
    assert len(held) == 2 and runs.same(tmp_path, upright)


def test_turns_begin_at_the_same_step_with_workers_and_after_a_resume(runs, upright, verdict, tmp_path):
    held = verdict(True)
    runs.train(tmp_path / "whole", AUTO)
    assert len(held) == 1 and not runs.same(tmp_path / "whole", upright)
    runs.train(tmp_path / "workers", AUTO | {"train.workers": 2})
    assert runs.same(tmp_path / "whole", tmp_path / "workers")
    for step in (1, 3):
        runs.train(runs.stopped(tmp_path / str(step), step, AUTO), AUTO)
        assert runs.same(tmp_path / "whole", tmp_path / str(step))


def test_a_trial_that_is_interrupted_is_held_again(runs, verdict, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "turns_keep_classes", lambda *_: os.kill(os.getpid(), signal.SIGTERM) or True)
    with pytest.raises(SystemExit):
        runs.train(tmp_path, AUTO)
    held = verdict(False)
    runs.train(tmp_path, AUTO)
    assert len(held) == 2


@pytest.mark.parametrize(
    "changes",
    [
        {"augment.turn": False},
        {"augment.turn": True},
        {"augment.style": "paper"},
        {"tasks": "detection,pose"},
    ],
)
def test_no_trial_is_held_after_a_choice_or_for_keypoints(runs, verdict, tmp_path, changes):
    held = verdict(True)
    runs.stopped(tmp_path, 2, AUTO | changes)
    assert not held


@pytest.mark.parametrize(
    ("name", "other", "changes", "flips"),
    [
        ("upright and bright", "other", {}, True),
        ("turn_left", "other", {}, False),
        ("ArrowUpRight", "other", {}, False),
        ("no left turn", "other", {"augment.style": "paper"}, False),
        ("right whale", "other", {"augment.flip": True}, True),
        ("Counterclockwise", "other", {}, False),
        ("b", "d", {}, False),
        ("2", "5", {}, False),
        ("b", "5", {}, True),
    ],
)
def test_classes_that_a_mirror_spoils_are_not_mirrored(runs, tmp_path, capsys, name, other, changes, flips):
    data = write_shapes(tmp_path / "data", {name: PEAK, other: SQUARE})
    runs.stopped(tmp_path / "run", 1, changes, data=data)
    assert runs.recipe(tmp_path / "run")["augment"]["flip"] is flips
    assert ("not mirrored" in capsys.readouterr().err) is not flips
