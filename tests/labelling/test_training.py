"""What training and scoring make of a model's labels."""

import json
from dataclasses import replace

import pytest
import torch

import obj2seq
from obj2seq.data.augment import Augment
from obj2seq.data.dataset import open_dataset
from obj2seq.data.provenance import model_labelled
from obj2seq.data.samples import TrainingData
from obj2seq.data.true_labels import true_labels
from obj2seq.tasks.resize import Resize
from obj2seq.tasks.resolve import resolve
from obj2seq.training.sources import open_sources
from tests.data.written import clean, coco, listing, write

STILL = Augment(mosaic=0, flip=False, scale=(1, 1))


def targets_of(table, registry, tasks=("detection",), **options):
    schema = resolve([registry.spec(task) for task in tasks], [table], registry)
    return TrainingData([table], [1], schema, Resize(size=None), STILL, 0, **options).batch([0]).targets


def test_a_doubt_is_neither_present_nor_absent(photos, finder, tmp_path, registry):
    obj2seq.label(photos, finder(), tmp_path / "out")
    targets = targets_of(clean(tmp_path / "out", registry), registry)
    assert targets.objects.classes.tolist() == [2, 1, 0]
    assert targets.objects.weights["box"].tolist() == [1, 1, 0]
    assert targets.present.tolist() == [[False, True, True]]
    assert not targets.absent.any()
    assert targets.complete.all()


def test_a_class_that_nobody_looked_for_is_unknown(pets, photos, finder, tmp_path, registry):
    obj2seq.label([pets, photos], finder(), tmp_path / "out", classes="dog")
    targets = targets_of(clean(tmp_path / "out", registry).take([3]), registry)
    assert (targets.present.tolist(), targets.complete.tolist()) == ([[False, True]],) * 2
    assert not targets.absent.any()


@pytest.mark.parametrize(
    ("weight", "box", "mask"), [(0.5, [1, 1, 0.5], [0.5] * 3), ("score", [1, 1, 0.9], [0.75] * 3)]
)
def test_only_a_models_labels_are_weighed(pets, finder, outliner, tmp_path, registry, weight, box, mask):
    obj2seq.label(pets, [finder(), outliner], tmp_path / "out")
    table = clean(tmp_path / "out", registry).take([0])
    weights = targets_of(table, registry, ["masks"], teacher_weight=weight).objects.weights
    assert (weights["box"].tolist(), weights["mask"].tolist()) == (pytest.approx(box), mask)


@pytest.mark.parametrize("scoring", ["objectness", "softmax"])
def test_weights_scale_losses_and_a_doubt_only_takes_loss_away(tiny_network, schema_of, scene_batch, scoring):
    schema = schema_of(["detection", "masks"])
    changes = {"scoring": {"kind": "softmax"}, "decoder": {"kind": "points"}} if scoring == "softmax" else {}
    network, batch = tiny_network("nano", schema, **changes), scene_batch(schema)
    objects = batch.targets.objects
    divisors = network.divisors(batch.targets)

    def terms(objects, image=batch.targets.image):
        with torch.no_grad():
            targets = replace(batch.targets, objects=objects, image=image)
            return {
                name: float(value)
                for name, value in network(replace(batch, targets=targets), divisors).terms.items()
            }

    def weighed(weight):
        return terms(
            replace(objects, weights=dict.fromkeys(objects.fields, torch.full([len(objects)], weight)))
        )

    plain, half, doubted = terms(objects), weighed(0.5), weighed(0.0)
    background = terms(objects[:0], batch.targets.image[:0])
    assert weighed(1.0) == pytest.approx(plain, rel=1e-4)
    for name in plain:
        assert half[name] == pytest.approx((plain[name] + doubted[name]) / 2, rel=1e-4)
        if name.startswith(("box", "mask", "proposals.box")):
            assert doubted[name] == 0 < plain[name]
    name = "proposals.score" if scoring == "objectness" else "objectness.cross_entropy"
    assert 0 < doubted[name] < background[name]


def test_validation_takes_only_peoples_images(pets, photos, finder, tmp_path, registry):
    obj2seq.label([pets, photos], finder(), tmp_path / "both", classes="cat,dog")
    obj2seq.label(photos, finder(), tmp_path / "theirs", classes="cat,dog")
    for data in ([tmp_path / "both"], [pets, tmp_path / "theirs"]):
        sources = open_sources(data, None, registry, print)
        assert [model_labelled(table).tolist() for table in sources.val] == [[False]]
        assert sum(model_labelled(table).sum() for table in sources.train) == 3
    for data, val in ([tmp_path / "theirs"], None), ([pets], tmp_path / "theirs"):
        assert "agreement with that model" in " ".join(open_sources(data, val, registry, print).notes)


def test_a_models_fields_are_left_out_or_named(pets, outliner, tmp_path, registry):
    obj2seq.label(pets, outliner, tmp_path / "all")
    table, note = true_labels(clean(tmp_path / "all", registry))
    assert table.columns["segmentation"].filled.all()
    assert "Every `segmentation` to score came from a model (outliner)" in note

    document = coco()
    document["annotations"][0]["segmentation"] = [[8, 4, 24, 4, 24, 20]]
    write(pets / "labels.json", document)
    obj2seq.label(pets, outliner, tmp_path / "some")
    table, note = true_labels(clean(tmp_path / "some", registry))
    assert table.columns["segmentation"].filled.tolist() == [True, False, False]
    assert "not scored" in note
    assert true_labels(clean(pets, registry))[1] is None


@pytest.mark.parametrize("format", ["coco", "yolo"])
def test_evaluate_scores_only_peoples_images(pets, photos, finder, tmp_path, registry, capsys, format):
    obj2seq.label([pets, photos], finder(), tmp_path / "out", format, classes="cat,dog")
    table = open_dataset(tmp_path / "out", registry).splits["train"]
    lines = []
    for image, (name, objects) in enumerate(listing(table).items()):
        found = [{"class": own[0], "score": 1, "box": own[1:]} for own in objects if name.startswith("a")]
        lines.append({"image": table.paths[image], "width": 64, "height": 32, "labels": {}, "objects": found})
    predictions = write(tmp_path / "found.jsonl", "\n".join(map(json.dumps, lines)))
    scores = obj2seq.evaluate(predictions, tmp_path / "out", "train", tasks="detection")
    assert scores["detection"]["AP"] == pytest.approx(100)
    assert "A model labelled 3 of the 6 images" in capsys.readouterr().err
