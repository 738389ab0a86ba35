from dataclasses import replace

import pytest
import torch

from obj2seq.tasks.spec import TaskSpec

PRESETS = ["nano", "paper-multitask", "paper-r50-refine", "paper-pose-mlp", "detr-r50"]


def losses(network, batch, targets=None, divisors=None):
    return network(replace(batch, targets=targets or batch.targets), divisors)


def without_objects(targets, **flags):
    return replace(targets, objects=targets.objects[:0], image=targets.image[:0], **flags)


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("mixed", [False, True])
def test_every_trainable_parameter_learns(build, batch_for, preset, mixed, device):
    network = build(preset).train().to(device)
    batch = batch_for(network, range(8))
    with torch.autocast(device, torch.bfloat16, mixed):
        loss = losses(network, replace(batch, images=batch.images.map(lambda tensor: tensor.to(device))))
    loss.total.backward()
    idle = [name for name, p in network.named_parameters() if p.requires_grad and p.grad is None]
    assert not idle


@pytest.mark.parametrize("preset", PRESETS)
def test_the_losses_of_two_halves_add_up_to_the_whole(build, batch_for, preset):
    network = build(preset)
    whole = batch_for(network)
    divisors = network.divisors(whole.targets)
    halves = [losses(network, batch_for(network, half), divisors=divisors).terms for half in ([0, 1], [2, 3])]
    for name, value in losses(network, whole).terms.items():
        torch.testing.assert_close(halves[0][name] + halves[1][name], value, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("preset", PRESETS)
def test_a_batch_without_objects_is_background(build, batch_for, preset):
    network = build(preset)
    batch = batch_for(network)
    every = torch.ones_like(batch.targets.present)
    targets = without_objects(batch.targets, present=~every, absent=every, complete=every)
    terms = losses(network, batch, targets).terms
    assert terms[network.scoring.term] > 0
    assert terms["box.l1"] == terms["keypoints.l1"] == 0


@pytest.mark.parametrize("preset", PRESETS)
def test_what_is_unknown_adds_no_loss(build, batch_for, preset):
    network = build(preset)
    batch = batch_for(network)
    none = torch.zeros_like(batch.targets.present)
    targets = without_objects(batch.targets, present=none, absent=none, complete=none)
    assert losses(network, batch, targets).total.abs() < 1e-6


@pytest.mark.parametrize("preset", ["nano", "paper-multitask"])
def test_the_value_of_an_unknown_field_changes_nothing(build, batch_for, preset):
    network = build(preset)
    batch = batch_for(network, range(8))
    objects = batch.targets.objects
    known = objects.known["keypoints"].clone()
    hidden = known.nonzero()[0]
    known[hidden] = False
    unknown = replace(objects, known=objects.known | {"keypoints": known})
    moved = unknown.with_fields({"keypoints": objects.keypoints.index_fill(0, hidden, 7)})
    first, second = (losses(network, batch, replace(batch.targets, objects=o)) for o in (unknown, moved))
    assert first.terms["keypoints.l1"] > 0
    assert torch.equal(first.total, second.total)


def test_a_spec_alone_decides_the_terms_and_their_weights(build, batch_for):
    def terms(**sections):
        sequence = [{"field": "keypoints", "kind": "keypoints"}]
        network = build("nano", [TaskSpec(name="points", sequence=sequence, **sections)])
        return losses(network, batch_for(network, range(8))).terms

    one, three = terms(losses={"keypoints.l1": 1}), terms(losses={"keypoints.l1": 3, "keypoints.oks": 0})
    torch.testing.assert_close(three["keypoints.l1"], 3 * one["keypoints.l1"])
    assert "keypoints.oks" in one and "keypoints.oks" not in three
    assert terms(matching={"keypoints.l1": 1000})["box.giou"] != one["box.giou"]


def test_a_model_of_tags_alone_has_no_decoder(build, batch_for):
    network = build("nano", ["multilabel"])
    batch = batch_for(network)
    assert list(losses(network, batch).terms) == ["indicator"]
    assert [len(objects) for objects in network.predict(batch.images).objects] == [0] * 4


@pytest.mark.parametrize("preset", PRESETS)
def test_broken_weights_give_a_loss_of_nan_not_an_error(build, batch_for, preset):
    network = build(preset)
    with torch.no_grad():
        next(network.parameters()).fill_(torch.nan)
    assert losses(network, batch_for(network)).total.isnan()


@pytest.mark.parametrize("preset", ["paper-multitask", "detr-r50"])
def test_recomputing_the_encoder_changes_no_gradient(build, batch_for, preset):
    gradients = []
    for recompute in (False, True):
        network = build(preset, encoder={"recompute": recompute}, dropout=0.1).train()
        losses(network, batch_for(network)).total.backward()
        gradients.append([parameter.grad for parameter in network.parameters() if parameter.grad is not None])
    torch.testing.assert_close(*gradients)
