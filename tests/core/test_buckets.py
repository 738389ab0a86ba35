"""Classes with different numbers of queries."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from obj2seq.checkpoints import presets
from obj2seq.core import tensors
from obj2seq.core.detections import Search
from obj2seq.core.postprocess import Request
from obj2seq.tasks.registry import Registry
from obj2seq.training.capacity import with_raised_limits
from obj2seq.training.recipe import nest

CROWDED = {"class_queries": {"person": 17, "star": 11}}
EVERY_CLASS = {"retain": None, "threshold": 0, "train_retain": 7}


def of_class(objects, position):
    return objects[objects.classes == position]


@torch.no_grad()
def test_a_class_gets_what_it_would_if_all_had_its_number_of_queries(build, batch_for):
    network = build("nano", decoder=CROWDED, indicator=EVERY_CLASS)
    images = batch_for(network, range(2)).images
    found = network.predict(images, Request(top=1000)).objects
    for queries, name in [(17, "person"), (11, "star"), (6, "bar")]:
        uniform = build("nano", decoder={"queries": queries}, indicator=EVERY_CLASS)
        position = network.schema.index[name]
        for own, expected in zip(found, uniform.predict(images, Request(top=1000)).objects, strict=True):
            own, expected = of_class(own, position), of_class(expected, position)
            assert len(own) == queries
            torch.testing.assert_close(
                (own.score, own.fields), (expected.score, expected.fields), atol=1e-3, rtol=1e-4
            )


@pytest.mark.parametrize("preset", ["nano", "paper-multitask", "paper-r50-refine"])
def test_buckets_and_chunks_change_no_loss(build, batch_for, preset, monkeypatch):
    """A class that has more queries than it uses is in a bucket of its own, and all else is the same."""
    network = build(preset, indicator=EVERY_CLASS)
    batch = batch_for(network, range(8))
    expected = network(batch).terms

    def with_six_queries(features, groups, *arguments):
        return decode(features, replace(groups, queries=6), *arguments)

    decode = network.detector._decode
    monkeypatch.setattr(network.detector, "queries", [6, 7, 8, 6, 7, 6, 6])
    monkeypatch.setattr(network.detector, "_decode", with_six_queries)
    monkeypatch.setattr(tensors, "_CHUNK_ELEMENTS", 200)
    assert len(network.detect(batch.images, Search(batch.targets)).buckets) == 3
    torch.testing.assert_close(network(batch).terms, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("preset", ["nano", "paper-r50"])
def test_only_the_crowded_class_pays_for_its_queries(build, batch_for, preset):
    network = build(preset, decoder={"class_queries": {"person": 40}})
    batch = batch_for(network, range(8))
    detections = network.detect(batch.images, Search(batch.targets))
    person = network.schema.index["person"]
    for bucket in detections.buckets:
        assert ((bucket.groups.classes == person) == (bucket.shape[1] == 40)).all()
    assert {bucket.shape[1] for bucket in detections.buckets} == {6, 40}
    assert network(batch).total.isfinite()


@pytest.mark.parametrize("retain", [3, None])
@torch.no_grad()
def test_the_exported_form_needs_no_token_for_each_query(build, batch_for, monkeypatch, retain):
    network = build("nano", decoder={"class_queries": {"person": 300}}, indicator={"retain": retain})
    images = batch_for(network, range(2)).images  # 189 tokens
    expected = network.predict(images, Request(top=1000)).objects
    monkeypatch.setattr(torch.compiler, "is_exporting", lambda: True)
    found = network.predict_dense(images, 1000)[1].map(lambda tensor: tensor.unflatten(0, (2, -1)))
    for image, objects in enumerate(expected):
        assert (found.score[image] >= 0).sum() == len(objects)
        torch.testing.assert_close(found.score[image, : len(objects)], objects.score)


def room_for(counts, preset="nano", typed=None, side=1024):
    """The settings for one image with `counts` objects of each class."""
    names = [f"c{position}" for position in range(len(counts))]
    category = np.repeat(np.arange(len(counts)), counts)
    table = SimpleNamespace(
        categories=[SimpleNamespace(name=name) for name in names],
        category=category,
        crowd=np.zeros(len(category), bool),
        image_of_object=np.zeros_like(category),
        sizes=np.array([[side, side]]),
    )
    schema = SimpleNamespace(
        names=names, index={name: at for at, name in enumerate(names)}, registry=Registry()
    )
    notes, typed = [], typed or {}
    settings = with_raised_limits(
        presets.merge(presets.read(preset), nest(typed)), [table], schema, typed, False, notes.append
    )
    return settings, " ".join(notes)


def test_queries_follow_each_class_in_few_sizes():
    settings, notes = room_for([2000, 1500, 200, 20, *[1] * 20])
    decoder = settings["model"]["decoder"]
    assert (decoder["queries"], decoder["class_queries"]) == (25, {"c0": 2500, "c1": 2500, "c2": 250})
    assert settings["model"]["top"] >= 3740 and "'c0' gets 2500 queries" in notes


def test_the_input_grows_until_every_object_has_tokens():
    assert room_for([2000])[0]["input"]["size"] == 736
    assert room_for([2000], side=256)[0]["input"]["size"] == 416
    assert room_for([20])[0]["input"]["size"] == 128


def test_what_the_user_set_stays_with_a_note():
    settings, notes = room_for([2000], typed={"model.decoder.queries": 50, "input.size": 128})
    assert (settings["model"]["decoder"], settings["input"]["size"]) == ({"queries": 50}, 128)
    assert "cannot be found" in notes and "It takes 736" in notes


def test_more_objects_than_the_limit_are_named():
    settings, notes = room_for([12_000])
    assert settings["model"]["decoder"]["class_queries"] == {"c0": 10_000} and "That is the limit" in notes
