import pytest
import torch

from obj2seq.core.detections import Search
from obj2seq.core.postprocess import Request

EVERYTHING = 10_000
PRESETS = ["nano", "paper-multitask", "paper-r50-refine", "deformable-detr-r50", "detr-r50"]


def by_class_and_score(objects):
    return objects[objects.classes.argsort(stable=True)]


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("subset", [[0], [5, 2], [0, 1, 3, 6]])
@torch.no_grad()
def test_a_subset_of_prompts_gives_what_all_of_them_give(build, batch_for, preset, subset):
    retention_off = {} if "detr" in preset else {"indicator": {"retain": None, "threshold": 0}}
    network = build(preset, **retention_off)
    images = batch_for(network, range(2)).images
    full = network.predict(images, Request(top=EVERYTHING))
    part = network.predict(images, Request(classes=subset, top=EVERYTHING))

    torch.testing.assert_close(part.labels[:, subset], full.labels[:, subset])
    assert part.labels.isnan().sum() == 2 * (7 - len(subset))
    for some, every in zip(part.objects, full.objects, strict=True):
        some = by_class_and_score(some)
        every = by_class_and_score(every[torch.isin(every.classes, torch.tensor(subset))])
        assert torch.equal(some.classes, every.classes)
        assert preset == "detr-r50" or len(some) == network.architecture.decoder.queries * len(subset)
        torch.testing.assert_close(some.score, every.score)
        for name, values in every.fields.items():
            assert torch.equal(some.known[name], every.known[name])
            torch.testing.assert_close(some.fields[name], values, atol=1e-3, rtol=1e-4)


@torch.no_grad()
def test_retention_keeps_the_most_probable_classes(build, batch_for):
    network = build("paper-r50", indicator={"retain": 3})
    prediction = network.predict(batch_for(network).images, Request(top=EVERYTHING))
    for labels, objects in zip(prediction.labels, prediction.objects, strict=True):
        assert set(objects.classes.tolist()) == set(labels.topk(3).indices.tolist())


@torch.no_grad()
def test_retention_by_threshold_stays_within_its_minimum_and_maximum(build, batch_for):
    network = build("paper-r50")
    images = batch_for(network, [0]).images
    ranked = network.predict(images).labels[0].sort(descending=True).values
    between = float(ranked[3] + ranked[4]) / 2
    for settings, expected in [({}, 4), ({"retain": 2}, 2), ({"retain_at_least": 6}, 6)]:
        network = build("paper-r50", indicator={"threshold": between, **settings})
        assert len(network.predict(images, Request(top=EVERYTHING)).objects[0].classes.unique()) == expected


@torch.no_grad()
def test_a_named_class_is_always_retained(build, batch_for):
    network = build("nano", indicator={"retain": 1, "threshold": 1.0})
    prediction = network.predict(batch_for(network).images, Request(classes=[1, 4, 6]))
    assert all(set(objects.classes.tolist()) == {1, 4, 6} for objects in prediction.objects)


@pytest.mark.parametrize("preset", ["nano", "paper-multitask"])
@torch.no_grad()
def test_a_threshold_only_drops_what_scores_below_it(build, batch_for, preset):
    network = build(preset, indicator={"threshold": 0.0})
    images = batch_for(network, [0]).images
    every = network.predict(images).objects[0]
    kept = network.predict(images, Request(threshold=float(every.score[4:6].mean()))).objects[0]
    torch.testing.assert_close(kept.box, every.box[:5], atol=1e-3, rtol=1e-4)


def test_training_retains_every_class_that_has_objects(build, batch_for):
    network = build("nano", indicator={"train_absent": 0})
    batch = batch_for(network, range(8))
    groups = network.detect(batch.images, Search(batch.targets)).buckets[0].groups
    image, classes = batch.targets.image, batch.targets.objects.classes
    own = groups.of_objects
    assert torch.equal(groups.image[own], image)
    assert torch.equal(groups.classes[own], classes)
