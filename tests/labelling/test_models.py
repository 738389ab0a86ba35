"""Our own models and SAM 2 as teachers."""

import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

import obj2seq
from obj2seq.data.dataset import open_dataset
from obj2seq.data.label_checks import check_labels
from obj2seq.data.provenance import credits_of
from obj2seq.labelling.given_boxes import describe_boxes
from obj2seq.labelling.multiscale import fuse
from obj2seq.plugins.masks import decode, run_lengths
from obj2seq.plugins.teachers import Sam2
from obj2seq.tasks import Annotation, Category, Objects
from obj2seq.tasks.errors import UserError

TASKS = ("detection", "pose", "masks", "oriented")


@pytest.fixture(scope="module")
def model(random_checkpoint):
    return obj2seq.load(random_checkpoint(tasks=TASKS), precision="fp32")


def test_a_models_objects_and_fields_can_be_trained_on(model, few_scenes, tmp_path, registry, monkeypatch):
    shutil.copytree(next(few_scenes.glob("val*")), tmp_path / "photos")
    monkeypatch.setattr("obj2seq.labelling.multiscale.FAINTEST", 0)
    obj2seq.label(tmp_path / "photos", model, tmp_path / "out", threshold=0)
    dataset = open_dataset(tmp_path / "out", registry)
    table = dataset.splits["train"]
    assert dataset.problems == check_labels(table, model.schema) == []
    assert [category.name for category in table.categories] == model.classes
    assert all("box" in credits_of(table, row) for row in range(len(table.crowd)))
    assert model.schema.read(table, 0).known["oriented_box"].any()
    assert [len(own.extra["keypoints"]) for own in table.categories if "keypoints" in own.extra] == [17]


def test_a_model_fills_its_fields_for_peoples_boxes(model, few_scenes, tmp_path, registry):
    shutil.copytree(few_scenes, tmp_path / "boxes")
    for file in (tmp_path / "boxes").rglob("*.json"):
        document = json.loads(file.read_text())
        keys = ("id", "image_id", "category_id", "bbox")
        document["annotations"] = [{key: own[key] for key in keys} for own in document["annotations"]]
        file.write_text(json.dumps(document))
    before = open_dataset(tmp_path / "boxes", registry).splits["train"]
    summary = obj2seq.label(tmp_path / "boxes", model, tmp_path / "out")
    table = open_dataset(tmp_path / "out", registry).splits["train"]
    assert (summary.objects, check_labels(table, model.schema)) == ({}, [])
    assert table.box == pytest.approx(before.box)
    credited = [credits_of(table, row) for row in range(len(table.crowd))]
    assert {key for credits in credited for key in credits} >= {"keypoints", "oriented_box"}
    assert not any("box" in credits for credits in credited)


@pytest.mark.parametrize("preset", ["nano", "paper-r50"])
def test_its_own_boxes_get_the_fields_that_it_predicts(random_checkpoint, few_scenes, preset):
    model = obj2seq.load(random_checkpoint(preset, ("pose",)), precision="fp32")
    image = Image.open(min(few_scenes.rglob("*.jpg"))).convert("RGB").resize((150, 110))
    found = model.predict(image, threshold=0).objects
    inside = (found.box[:, :2] > 0).all(1) & (found.box[:, 2:] < torch.tensor(image.size)).all(1)
    found = found[inside]
    described = describe_boxes(model, image, found.classes, found.box)
    assert len(found) > 1
    torch.testing.assert_close(described.keypoints, found.keypoints, atol=0.02, rtol=0)
    torch.testing.assert_close(described.score, found.score, atol=1e-4, rtol=0)


def test_looks_that_agree_keep_their_score():
    def look(*rows):
        values = torch.tensor(rows)
        return Objects(values[:, 0].long(), values[:, 1], {"box": values[:, 2:]}, {"box": values[:, 1] > 0})

    fused = fuse([look([0, 0.6, 0, 0, 10, 10], [1, 0.8, 0, 0, 10, 10]), look([0, 0.6, 0, 0, 12, 10])])
    assert fused.classes.tolist() == [0, 1]
    assert fused.score.tolist() == pytest.approx([0.6, 0.4])
    assert fused.box[0].tolist() == pytest.approx([0, 0, 11, 10])


def test_sam_is_told_from_other_models(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "sam2_video"}')
    assert all(map(Sam2.recognises, ["sam2", "facebook/sam2.1-hiera-large", str(tmp_path)]))
    with pytest.raises(UserError, match=r"could not be loaded|needs transformers"):
        Sam2(str(tmp_path), torch.device("cpu"), torch.float32)
    (tmp_path / "config.json").write_text('{"model_type": "detr"}')
    assert not any(map(Sam2.recognises, ["facebook/detr-resnet-50", str(tmp_path), str(tmp_path / "sam2")]))


def test_sam_outlines_a_disc(hub_file, device):
    pytest.importorskip("transformers")
    hub_file("facebook/sam2.1-hiera-tiny", "model.safetensors")
    image, box = Image.new("RGB", (300, 160), "white"), (180, 40, 270, 120)
    ImageDraw.Draw(image).ellipse(box, "darkred")
    teacher = Sam2("sam2", torch.device(device), torch.float32)
    (answer,) = teacher.fill(image, [Annotation(Category("disc", 1), image.size, box, {})])
    mask, disc = decode(run_lengths(answer.fields["segmentation"], image.size)), np.array(image)[..., 1] == 0
    assert (mask & disc).sum() / (mask | disc).sum() > 0.95
    assert answer.score > 0.8
