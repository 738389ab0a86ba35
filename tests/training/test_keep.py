"""A checkpoint's classes and fields are kept exactly, trained and scored, or dropped."""

import json
import shutil
import signal
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

import obj2seq
from obj2seq.checkpoints import locate
from obj2seq.checkpoints.format import save
from obj2seq.cli.info import card
from obj2seq.core.postprocess import Request
from obj2seq.inference.batches import as_images
from obj2seq.inference.explain import explain
from obj2seq.tasks.errors import UserError
from obj2seq.tasks.objects import Objects
from obj2seq.tasks.resize import Resize
from obj2seq.training.examples import choose_examples

FORMAT_1 = Path(__file__).parents[1] / "checkpoints/format1"
PHOTO = Image.fromarray(np.random.default_rng(0).integers(0, 256, (70, 90, 3), np.uint8))
BRIEFLY = {"train.batch_size": 2, "train.validation_share": 0, "train.workers": 0}


def train(data, out, model, settings=None, **options):
    usual = {"epochs": 1, "device": "cpu", "precision": "fp32", "progress": False}
    return obj2seq.train(data, out, model, settings=BRIEFLY | (settings or {}), **usual | options)


def outputs(model, names=None, threshold=0):
    """All that a model says about `names`, by default its own classes."""
    loaded = obj2seq.load(model, "cpu", "fp32")
    record, names = loaded.predict(PHOTO, threshold=threshold).record(), names or loaded.classes
    objects = [entry for entry in record["objects"] if entry["class"] in names]
    return {name: record["labels"][name] for name in names}, objects


def assert_kept(base, run):
    labels, objects = outputs(base)
    assert objects and outputs(run, list(labels)) == (labels, objects)


@pytest.fixture(scope="module")
def detr(random_checkpoint, registry, tmp_path_factory):
    """As an imported one: large enough for a branch to see a smaller input."""
    checkpoint = locate.load(random_checkpoint("detr-r50", ["detection"]), registry)
    folder = tmp_path_factory.mktemp("detr")
    save(replace(checkpoint, resize=Resize(size=160), preset="fine-tune"), folder)
    return folder


@pytest.fixture(scope="module")
def twice_added(detr, squares, tmp_path_factory):
    first, second = tmp_path_factory.mktemp("first"), tmp_path_factory.mktemp("second")
    train(squares(["tube"], points=2), first, detr, keep=True)
    train(squares(["cell", "dot"]), second, first, keep=True)
    return first, second


def test_keep_can_be_repeated_and_changes_no_output(detr, twice_added):
    first, second = twice_added
    assert_kept(detr, first)
    assert_kept(first, second)
    model = obj2seq.load(second, "cpu")
    assert model.classes[-3:] == ["tube", "cell", "dot"]
    assert [branch.scale for branch in model.network.architecture.branches] == [0.4, 0.4]
    assert len({entry.id for entry in model.schema.classes}) == len(model.classes)
    with_points = {entry["class"] for entry in outputs(second)[1] if "keypoints" in entry}
    assert with_points == {"tube"}


def test_evaluate_and_info_take_a_model_with_branches(twice_added, squares, capsys):
    assert "detection" in obj2seq.evaluate(twice_added[1], squares(["CELL"]), progress=False)
    assert "'CELL' is 'cell'" in capsys.readouterr().err
    assert card(str(twice_added[1]), size=64)["Branches"] == "tube; cell, dot"
    model = obj2seq.load(twice_added[1], "cpu")
    result = model.predict(PHOTO, classes=["tube"], threshold=0)
    assert len(list(explain(model.runner(), result))) == 1


def test_a_model_with_branches_takes_classes_and_top(twice_added):
    model = obj2seq.load(twice_added[1], "cpu", "fp32")
    everything = model.predict(PHOTO, threshold=0).record()["objects"]
    assert model.predict(PHOTO, threshold=0, top=5).record()["objects"] == everything[:5]
    result = model.predict(PHOTO, classes=["Tube"], threshold=0)
    assert list(result.labels) == ["tube"]
    assert result.record()["objects"] == [entry for entry in everything if entry["class"] == "tube"]


def test_the_graph_for_export_has_the_best_objects_of_all_members(twice_added):
    network = obj2seq.load(twice_added[1], "cpu", "fp32").network
    images = as_images(
        [torch.from_numpy(np.array(PHOTO)), torch.from_numpy(255 - np.array(PHOTO))], network.device
    )
    with torch.no_grad():
        expected = network.predict(images, Request(top=40))
        labels, objects = network.predict_dense(images, 40)
    joined = Objects.join(expected.objects)
    torch.testing.assert_close((labels, objects.score), (expected.labels, joined.score))
    torch.testing.assert_close(objects.box.sort(0).values, joined.box.sort(0).values)


def test_what_looks_like_no_example_scores_less(detr, squares, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("obj2seq.training.examples._WIDE_RADIUS", 0.01)
    data = squares(["kite"], images=12)
    scores = {}
    for likeness in (True, False):
        torch.manual_seed(0)
        network = obj2seq.create_model(detr, data, settings={"train.likeness": likeness}, keep=True)
        if likeness:
            check = network.likeness_of(0)
            assert check.strictness.item() > 0 and check.examples[0, :12].norm(dim=1).min() > 0.99
            assert "The examples of kite differ widely" in capsys.readouterr().err
            check.examples.neg_()  # Now nothing looks like them.
        obj2seq.save(network, tmp_path)
        labels, objects = outputs(tmp_path, ["kite"])
        scores[likeness] = torch.tensor([labels["kite"], *(entry["score"] for entry in objects)])
    torch.testing.assert_close(
        scores[True], scores[False] * torch.tensor(-3.0).sigmoid(), rtol=1e-3, atol=1e-5
    )


def test_frames_of_one_video_do_not_make_a_class_look_narrow():
    clips = torch.eye(5)
    _, radius = choose_examples([clip[None] for clip in clips for _ in range(4)], 64)
    assert radius == 1


@pytest.mark.parametrize("preset", ["format 1", "paper-r50"])
def test_a_clashing_field_gets_another_name(preset, random_checkpoint, squares, tmp_path, capsys):
    base = FORMAT_1 if preset == "format 1" else random_checkpoint(preset)
    scores = train(squares(["tube"], points=2), tmp_path, base, keep=True, tasks="detection,pose")
    assert_kept(base, tmp_path)
    assert "pose_2" in scores and "pose" not in scores
    assert all(len(entry["keypoints_2"]) == 2 for entry in outputs(tmp_path, ["tube"])[1])
    assert "the data's is called 'keypoints_2'" in capsys.readouterr().err


def test_kept_classes_keep_thresholds_and_range_and_match_loosely(
    untrained, registry, squares, tmp_path, capsys
):
    checkpoint = locate.load(untrained, registry)
    resize = checkpoint.resize.model_copy(update={"pixel_range": (0, 1023)})
    save(replace(checkpoint, thresholds={"star": 0.71}, resize=resize), tmp_path / "base")
    train(squares(["STAR", "kite"]), tmp_path / "run", tmp_path / "base", keep=True)
    model = obj2seq.load(tmp_path / "run", "cpu")
    assert model.classes == [*checkpoint.network.schema.names, "kite"] and model.resize == resize
    assert {name: value for name, value in model.thresholds.items() if name != "kite"} == {"star": 0.71}
    assert "'STAR' is 'star'" in capsys.readouterr().err


def write_tags(tmp_path, names):
    for name, number in ((name, number) for name in names for number in range(4)):
        (tmp_path / "tags" / name).mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (40, 40), (len(name) * 40, number, 0)).save(
            tmp_path / "tags" / name / f"{number}.png"
        )
    return tmp_path / "tags"


def test_a_tag_keeps_its_label_when_it_gains_objects(detr, squares, tmp_path):
    tags = obj2seq.create_model(detr, write_tags(tmp_path, ["star", "bar"]))
    assert tags.schema.names == ["bar", "star"] and not tags.schema.fields
    obj2seq.save(tags, tmp_path / "base")
    train(squares(["star"]), tmp_path / "run", tmp_path / "base", keep=True)
    labels, objects = outputs(tmp_path / "run")
    assert labels == outputs(tmp_path / "base")[0] and {entry["class"] for entry in objects} == {"star"}


def test_a_field_of_kept_classes_and_a_new_class_are_added_at_once(twice_added, squares, tmp_path):
    train(squares(["cell", "star", "kite"], points=3), tmp_path, twice_added[1], keep=True)
    labels, objects = outputs(twice_added[1])
    new_labels, new_objects = outputs(tmp_path, list(labels))
    assert {entry["class"] for entry in new_objects if entry.pop("keypoints_2", None)} <= {"cell", "star"}
    assert (new_labels, new_objects) == (labels, objects)
    assert all("keypoints_2" in entry for entry in outputs(tmp_path, ["cell", "kite"])[1])


def test_tags_alone_keep_everything(untrained, tmp_path):
    train(write_tags(tmp_path, ["day", "night"]), tmp_path / "run", untrained)
    assert_kept(untrained, tmp_path / "run")
    assert obj2seq.load(tmp_path / "run").classes[-2:] == ["day", "night"]


def test_by_default_only_the_datas_classes_and_fields_are_left(untrained, squares, tmp_path, capsys):
    train(squares(["kite", "Star"]), tmp_path, untrained)
    model, said = obj2seq.load(tmp_path, "cpu"), capsys.readouterr().err
    assert [(entry.name, entry.id) for entry in model.schema.classes] == [("kite", 1), ("Star", 2)]
    assert list(model.schema.fields) == ["box"]
    assert "'Star' is 'star'" in said and "Dropped" in said and "the field keypoints" in said


@pytest.fixture(scope="module")
def with_fill(random_checkpoint, tmp_path_factory):
    """A model with masks, and a field that survives no change of an image."""
    spec = tmp_path_factory.mktemp("spec") / "fill.yaml"
    spec.write_text("name: fill\nsequence: [{field: fill, kind: category}]")
    return random_checkpoint(tasks=("detection", "masks", str(spec)))


def test_a_model_goes_on_with_its_other_tasks(with_fill, few_scenes, squares):
    network = obj2seq.create_model(with_fill, few_scenes, settings={"train.freeze": "nothing"})
    assert set(network.schema.fields) == {"box", "keypoints", "mask", "fill"}
    assert list(obj2seq.create_model(with_fill, squares(["kite"])).schema.fields) == ["box"]


def test_a_branch_is_augmented_for_its_own_fields_and_sees_what_prediction_does(
    with_fill, squares, tmp_path, capsys
):
    data, settings = squares(["kite"]), {"input.size": 192, "augment.mosaic": 1}
    network = obj2seq.create_model(with_fill, data, settings=settings, keep=True)
    batch = next(iter(obj2seq.create_loader(network, data, batch_size=1, workers=0)))
    assert " + " in batch.names[0] and "Fewer than 10 images show kite" in capsys.readouterr().err
    assert network.training_scale == 2 and batch.images.pixels.shape[2:] == (96, 96)
    assert network(batch).total.isfinite()
    with pytest.raises(UserError, match="kept classes"):
        train(data, tmp_path, network, {"input.size": 64})


def test_another_input_is_not_called_exact(with_fill, squares, capsys):
    for size in (96, 64):
        obj2seq.create_model(with_fill, squares(["star"], points=2), settings={"input.size": size})
        assert ("Kept exactly" in capsys.readouterr().err) == (size == 96)


def test_a_class_that_is_named_but_never_shown_is_dropped(untrained, squares, tmp_path):
    data = shutil.copytree(squares(["kite"]), tmp_path / "data")
    for file in data.rglob("*.json"):
        content = json.loads(file.read_text())
        content["categories"].append({"id": 5, "name": "star"})
        file.write_text(json.dumps(content))
    assert obj2seq.create_model(untrained, data).schema.names == ["kite"]


def test_a_branch_is_trained_further_as_a_model_of_its_own(twice_added, squares):
    network = obj2seq.create_model(twice_added[1], squares(["cell", "dot"]))
    stored = load_file(twice_added[1] / "last/model.safetensors")
    assert network.schema.names == ["cell", "dot"] and network.setup.recipe.input.size == 64
    for name, tensor in network.state_dict().items():
        assert torch.equal(tensor, stored[("stem." if ".backbone." in name else "branches.1.") + name])


def test_a_large_model_gets_a_light_head_for_new_classes(detr, squares):
    network = obj2seq.create_model(detr, squares(["kite"]), settings={"train.head": "new"})
    stored = load_file(detr / "model.safetensors")
    backbone = {name: own for name, own in network.named_parameters() if ".backbone." in name}
    assert all(torch.equal(own, stored[name]) and not own.requires_grad for name, own in backbone.items())
    assert network.architecture.decoder.kind == "proposals" and network.setup.recipe.input.size == 64


def test_a_run_with_keep_continues_bit_for_bit(detr, twice_added, squares, runs, tmp_path):
    class Stop(obj2seq.Callback):
        def after_step(self, run):
            signal.raise_signal(signal.SIGTERM)

    data = squares(["tube"], points=2)
    with pytest.raises(SystemExit):
        train(data, tmp_path, detr, keep=True, callbacks=[Stop()])
    with pytest.raises(UserError, match="keep: True there"):
        train(data, tmp_path, detr)
    train(data, tmp_path, detr, keep=True)
    assert runs.same(tmp_path, twice_added[0])


@pytest.mark.parametrize(
    ("names", "settings", "message"),
    [
        (["star"], {}, "leaves nothing to train"),
        (["kite"], {"train.freeze": "nothing"}, "with --keep"),
        (["kite"], {"input.pixel_range": [0, 9]}, "would change what the model has"),
        (["kite"], {"model.backbone.name": "resnet18"}, "own backbone"),
    ],
)
def test_what_keep_cannot_do_is_refused(untrained, squares, names, settings, message):
    with pytest.raises(UserError, match=message):
        obj2seq.create_model(untrained, squares(names), settings=settings, keep=True)
    with pytest.raises(UserError, match="is a preset"):
        obj2seq.create_model("nano", squares(names), keep=True)
