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
from obj2seq.data.augment import Augment
from obj2seq.data.dataset import open_dataset
from obj2seq.data.samples import TrainingData
from obj2seq.engine.processes import Processes
from obj2seq.tasks.resize import Resize
from obj2seq.tasks.table import Column
from obj2seq.training.callbacks import trial as trial_callback
from obj2seq.training.image_choice import choose_images
from obj2seq.training.symmetry import MirrorVerdict, Trial, TrialAborted
from tests.data.painted import painted_table, schema_for

SIZE = (96, 64)
# Corners in a unit square.
DIAMOND = [(0.5, 0), (1, 0.5), (0.5, 1), (0, 0.5)]
SQUARE = [(0, 0), (1, 0), (1, 1), (0, 1)]
PEAK = [(0.5, 0), (1, 1), (0, 1)]
VALLEY = [(0.5, 1), (1, 0), (0, 0)]
LEFT = [(0, 0.5), (1, 0), (1, 1)]
RIGHT = [(1, 0.5), (0, 0), (0, 1)]
AUTO = {"augment.turn": "auto", "augment.flip": True, "tasks": "detection"}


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


def trial(model, *tables, stopping=False):
    return Trial(model, tables, Processes("cpu", "fp32"), lambda: stopping)


def passes(model, *tables):
    return trial(model, *tables).turns_keep_classes()


def test_shapes_without_an_up_or_a_side_pass_the_trial(no_up):
    assert passes(*no_up)
    assert trial(*no_up).mirror_verdict() == MirrorVerdict(["a", "b"], [])


@pytest.mark.parametrize(
    "unlabelled", [[], pytest.param(["b"], marks=pytest.mark.slow)], ids=["another class", "the background"]
)
def test_a_class_that_a_mirror_makes_something_else_is_found_whatever_its_name(learned, unlabelled):
    verdict = trial(*learned({"a": LEFT, "b": RIGHT}, unlabelled)).mirror_verdict()
    assert not verdict.kept and "a" in verdict.spoiled


def test_a_common_class_is_not_mirrored_while_a_rare_one_is_taken_for_it(no_up):
    model, table = no_up
    category = table.category.copy()
    category[:] = 0  # Diamonds only, of which a few have a label that the network does not give them.
    diamonds = table.category == 0
    category[diamonds.nonzero()[0][:6]] = 1
    relabelled = replace(table, category=category, crowd=~diamonds)
    assert trial(model, relabelled).mirror_verdict() == MirrorVerdict([], [])


@pytest.mark.parametrize("unlabelled", [[], ["b"]], ids=["another class", "the background"])
@pytest.mark.slow
def test_the_trial_fails_where_a_turn_makes_a_class_something_else(learned, unlabelled):
    assert not passes(*learned({"a": PEAK, "b": VALLEY}, unlabelled))


def test_a_network_that_has_not_learned_proves_nothing(runs, no_up, tmp_path):
    data = write_shapes(tmp_path / "data", {"a": DIAMOND, "b": SQUARE})
    runs.train(tmp_path / "run", {"train.lr": 1e-9}, data=data, epochs=1, tasks="detection")
    untrained = trial(obj2seq.load(tmp_path / "run"), no_up[1])
    assert not untrained.turns_keep_classes()
    assert untrained.mirror_verdict() == MirrorVerdict([], [])


def test_few_images_prove_nothing(no_up):
    model, table = no_up
    assert not passes(model, table.take(range(11)))
    assert passes(model, table.take(range(11)), table.take(range(11, 40)))


def test_a_class_of_the_model_that_the_data_lacks_is_not_tried(no_up, registry, tmp_path):
    data = write_shapes(tmp_path / "data", {"a": DIAMOND, "b": SQUARE}, unlabelled=["b"])
    assert passes(no_up[0], *open_dataset(data, registry).splits.values())


def test_a_trial_that_cannot_be_held_gives_no_verdict(no_up):
    model, table = no_up
    gone = replace(table, paths=Column.of(["gone.png"] * len(table)))
    for hopeless in (trial(model, table, stopping=True), trial(model, gone)):
        with pytest.raises(TrialAborted):
            hopeless.mirror_verdict()


def test_every_class_gets_its_share_of_a_trial():
    showing = {position: [(0, 100 * position + at) for at in range(100)] for position in range(20)}
    assert Counter(image // 100 for _, image in choose_images(showing)) == dict.fromkeys(range(20), 12)
    rare = [(0, image) for image in range(500, 520)]
    chosen = choose_images({0: [(0, image) for image in range(1000)], 1: rare})
    assert len(chosen) == 48 and set(rare) < set(chosen)


@pytest.mark.parametrize(
    ("epoch", "steps"), [(5, (200, 200)), (75, (300, 300)), (100, (200, 400)), (375, (375, 1500))]
)
def test_mirrors_are_tried_early_and_turns_after_four_epochs(epoch, steps):
    assert trial_callback.trial_steps(epoch) == steps


@pytest.fixture
def verdict(monkeypatch):
    """Sets what trials from the first step on say, and gives the list of the trials held."""
    monkeypatch.setattr(trial_callback, "trial_steps", lambda epoch_steps: (1, 1))

    def give(turns=False, mirrors=()):
        held, verdicts = [], iter(mirrors)
        monkeypatch.setattr(Trial, "turns_keep_classes", lambda trial: held.append("turns") or turns)
        monkeypatch.setattr(Trial, "mirror_verdict", lambda trial: held.append("mirrors") or next(verdicts))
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
    def interrupted(trial):
        os.kill(os.getpid(), signal.SIGTERM)
        raise TrialAborted

    monkeypatch.setattr(Trial, "turns_keep_classes", interrupted)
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
    ("changes", "flip"), [({}, "auto"), ({"augment.style": "paper"}, True), ({"augment.flip": False}, False)]
)
def test_only_a_published_recipe_or_the_user_mirrors_from_the_start(runs, tmp_path, changes, flip):
    runs.stopped(tmp_path, 1, changes)
    assert runs.recipe(tmp_path)["augment"]["flip"] == flip


def test_an_image_is_mirrored_only_once_all_its_classes_have_passed(registry, tmp_path):
    shapes = [["red"], ["red", "blue"], []]
    table = painted_table(tmp_path, [{"objects": [(name, (2, 4, 12, 40)) for name in own]} for own in shapes])
    still = Augment(flip="auto", mosaic=0, scale=(1, 1), translate=0, colour=0)
    data = TrainingData([table], [1], schema_for(registry, [table]), Resize(size=None), still, 0)
    stream = [data.sample(index) for index in range(60)]

    def mirrored():
        changed = (
            now
            for index, was in enumerate(stream)
            if (was.pixels != (now := data.sample(index)).pixels).any()
        )
        return {len(sample.seen.objects) for sample in changed}

    assert all((sample.seen.objects.box[:, 0] == 2).all() for sample in stream)
    data.allow(["red"], turns=False)
    assert mirrored() == {1} and data.awaits_mirrors
    data.allow([category.name for category in table.categories], turns=False)
    assert mirrored() >= {1, 2} and not data.awaits_mirrors


def test_mirrors_begin_after_a_trial_also_in_a_continued_run_and_end_if_a_class_is_spoiled(
    runs, verdict, tmp_path, capsys
):
    data = write_shapes(tmp_path / "data", {"a": DIAMOND, "b": SQUARE})
    options = {"data": data, "epochs": 1, "tasks": "detection"}
    changes, both = {"train.batch_size": 10}, MirrorVerdict(["a", "b"], [])
    runs.train(tmp_path / "never", changes | {"augment.flip": False}, **options)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(trial_callback, "_SAMPLES_PER_TRIED_IMAGE", 0)
        held = verdict(mirrors=[both, both])
        runs.train(tmp_path / "whole", changes, **options)
        assert held == ["mirrors"] and not runs.same(tmp_path / "whole", tmp_path / "never")
        runs.train(runs.stopped(tmp_path / "stopped", 3, changes, **options), changes, **options)
        assert runs.same(tmp_path / "whole", tmp_path / "stopped")
        held = verdict(mirrors=[MirrorVerdict(["a"], ["b"])])
        runs.train(tmp_path / "spoiled", changes, **options)
        assert held == ["mirrors"] and runs.same(tmp_path / "spoiled", tmp_path / "never")
    assert "a mirror changes these classes: b" in capsys.readouterr().err
