"""Choosing a head, and paying less for what is frozen."""

import math
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

import obj2seq
from obj2seq.checkpoints import locate
from obj2seq.checkpoints.format import save
from obj2seq.tasks.objects import Objects
from obj2seq.tasks.resize import Resize
from obj2seq.tasks.resolve import resolve
from obj2seq.training import frozen, head_comparison
from obj2seq.training.sources import open_sources


@pytest.fixture(scope="module")
def detr(random_checkpoint, registry, tmp_path_factory):
    checkpoint = locate.load(random_checkpoint("detr-r50", ["detection", "multilabel"]), registry)
    folder = tmp_path_factory.mktemp("detr")
    save(replace(checkpoint, resize=Resize(size=64), preset="fine-tune"), folder)
    return folder


@pytest.mark.parametrize(("finders", "head"), [([], "new"), (["star"], "own"), (["star", "kite"], "new")])
def test_the_head_that_finds_the_objects_goes_on(detr, squares, monkeypatch, capsys, finders, head):
    look = head_comparison.HeadComparison._look

    def pretend(self, model, images):
        """The classes in `finders` find every object."""
        own = [model.schema.index[name] for name in finders if name in model.schema.index]
        for sighting in look(self, model, images):
            truth = sighting.truth
            found = (
                Objects(truth.classes + own[0], truth.score, truth.fields, truth.known) if own else truth[:0]
            )
            yield replace(sighting, found=found)

    monkeypatch.setattr(head_comparison.HeadComparison, "_look", pretend)
    monkeypatch.setattr(head_comparison, "_STEPS", 1)
    monkeypatch.setattr("obj2seq.training.library.choose_device", lambda: torch.device("cpu"))
    network = obj2seq.create_model(detr, squares(["kite"], images=16))
    assert network.schema.names == ["kite"]
    assert network.architecture.decoder.kind == {"own": "slots", "new": "proposals"}[head]
    if head == "own":
        base, scores = obj2seq.create_model(detr), network.detector.decoder.scores[0]
        star = base.detector.decoder.scores[0].classes.weight[base.schema.index["star"]]
        assert torch.equal(scores.classes.weight[0], star)
        assert {p for p in network.detector.parameters() if p.requires_grad} == set(
            scores.classes.parameters()
        )
        assert "'kite' starts as its 'star'" in capsys.readouterr().err


def test_a_new_class_that_the_look_misses_counts_against_the_own_head(squares, registry):
    sources = open_sources([squares(["kite", "star", "dot", "tube"])], None, registry, print)
    schema = resolve([registry.spec("detection")], sources.train, registry)
    job = SimpleNamespace(sources=sources, device=torch.device("cpu"))
    seen = SimpleNamespace(truth=schema.read(sources.train[0], 0)[:1])
    assert head_comparison.HeadComparison(schema, job, None)._judged_share([seen], {"star": "star"}) == 0.5


def test_a_fused_backbone_gives_the_same_losses(detr, squares):
    network = obj2seq.create_model(detr, squares(["kite"]), settings={"train.head": "new"})
    batch = next(iter(obj2seq.create_loader(network, squares(["kite"]), workers=0)))
    expected = network(batch).total
    frozen.fuse_frozen_backbone(network, torch.float32)
    found = network(batch).total
    found.backward()
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=0)


def test_kept_answers_change_no_weight_and_stay_within_their_room(detr, runs, tmp_path, monkeypatch):
    monkeypatch.setattr("obj2seq.data.samples._ROUND_SAMPLES", 8)
    settings = {"train.repeats": 2, "train.validation_share": 0, "train.workers": 0}
    usual = {"epochs": 2, "settings": settings, "device": "cpu", "progress": False}
    kept = {}

    class Count(obj2seq.Callback):
        def after_step(self, run):
            kept[run.folder.name] = len(run.network.detector.forward._answers)
            kept["images"] = len(run.data)

    obj2seq.train(runs.data, tmp_path / "roomy", detr, callbacks=Count(), **usual)
    monkeypatch.setattr(frozen, "CACHE_BYTES", 1000)
    obj2seq.train(runs.data, tmp_path / "none", detr, callbacks=Count(), **usual)
    assert runs.same(tmp_path / "roomy", tmp_path / "none")
    steps = runs.history(tmp_path / "roomy")[-1]["step"]
    assert steps == math.ceil(2 * 2 * kept["images"] / 4)  # Each epoch has every image twice.
    assert kept["none"] == 0 < kept["roomy"] < steps
