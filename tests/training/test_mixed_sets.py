"""Data sets that label different classes, in one run."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import obj2seq
from obj2seq.data.unlabelled import SETTLING_STEPS, Unlabelled
from obj2seq.tasks.errors import UserError


@pytest.fixture(scope="module")
def two_sets(squares):
    return [squares(["tube", "dot"]), squares(["cell", "Dot"])]


def samples(runs, data, unlabelled):
    network = obj2seq.create_model("nano", data, settings=runs.settings | {"train.unlabelled": unlabelled})
    return network, obj2seq.create_loader(network, data).dataset


def test_names_are_merged_and_ids_differ(runs, two_sets):
    classes = samples(runs, two_sets, "auto")[0].schema.classes
    assert [(entry.name, entry.id) for entry in classes] == [("tube", 1), ("dot", 2), ("cell", 3)]


@pytest.mark.parametrize(
    ("unlabelled", "absent", "presumed"),
    [
        ("auto", True, True),
        ("absent", True, False),
        ("unknown", False, False),
        ({"Tube": "unknown"}, False, False),
    ],
)
def test_the_user_can_say_what_an_unlabelled_class_is(runs, two_sets, unlabelled, absent, presumed):
    _, data = samples(runs, two_sets, unlabelled)
    assert data.batch(range(8)).targets.presumed is None  # The network is not asked yet.
    first = SETTLING_STEPS * 8
    batch = data.batch(range(first, first + 8))
    lacking = torch.tensor([str(two_sets[1]) in name for name in batch.names])
    targets = batch.targets
    assert lacking.any() and targets.absent[lacking, 0].tolist() == [absent] * int(lacking.sum())
    assert targets.complete[lacking, 0].tolist() == [absent] * int(lacking.sum())
    flags = torch.zeros_like(targets.absent) if targets.presumed is None else targets.presumed
    assert torch.equal(flags[:, 0], lacking & presumed) and not flags[:, 1].any()


@pytest.mark.parametrize(("bias", "like"), [(-3.0, "absent"), (20.0, "unknown")])
def test_a_presumed_absence_counts_unless_the_network_sees_the_class(runs, two_sets, bias, like):
    network, data = samples(runs, two_sets, "auto")
    network.eval().detector.indicator.score.bias.data.fill_(bias)
    batch = data.batch(range(SETTLING_STEPS * 8, SETTLING_STEPS * 8 + 8))
    stated = replace(batch.targets, presumed=None)
    if like == "unknown":
        known = ~batch.targets.presumed
        stated = replace(stated, absent=stated.absent & known, complete=stated.complete & known)
    found, expected = (network(own).terms for own in (batch, replace(batch, targets=stated)))
    for term in ("indicator", "proposals.score"):
        torch.testing.assert_close(found[term], expected[term])


def test_validation_counts_the_classes_that_a_set_lacks(runs, two_sets, tmp_path, capsys):
    network = samples(runs, two_sets, "auto")[0]
    network.detector.indicator.score.bias.data.fill_(20)
    scores = obj2seq.train(two_sets, tmp_path, network, epochs=1)
    said = capsys.readouterr().err
    assert "do not label tube, cell, so" in said and "If they are often there" in said
    assert scores["detection"]["stray_labels"] == scores["detection (data 2)"]["stray_labels"] == 100
    assert scores["detection"]["stray_objects"] == 0


def test_a_large_set_does_not_drown_a_new_class(runs, two_sets):
    network, data = samples(runs, [two_sets[0], f"{two_sets[1]}:30"], "auto")
    for familiar, share in (([], 0.1), (["tube"], 1)):
        unlabelled = Unlabelled.of("auto", data.tables, [1, 30], network.schema.names, familiar, 4)
        known = np.mean([unlabelled.flags(np.zeros(3, bool), sample)[0] for sample in range(500)], 0)
        assert known.tolist() == pytest.approx([share, 0, 1], abs=0.01)


def test_an_unknown_class_in_the_setting_is_named(runs, two_sets):
    with pytest.raises(UserError, match="unlabelled: unknown class 'tub'"):
        samples(runs, two_sets, {"tub": "absent"})
