"""The parts of a loop of one's own."""

import pickle
import signal

import pytest
import torch
from torch import nn
from torch.optim.swa_utils import AveragedModel

import obj2seq
from obj2seq.checkpoints import locate
from obj2seq.checkpoints.format import read_config
from obj2seq.training.trainer import seed_torch
from tests.training.conftest import SignalAfter


@pytest.fixture
def network(runs):
    torch.manual_seed(0)
    return obj2seq.create_model("nano", runs.data, settings=runs.settings)


def same(first, second):
    return first.keys() == second.keys() and all(torch.equal(first[name], second[name]) for name in first)


def test_the_parts_are_torchs_own_and_what_they_learn_is_saved(network, runs, registry, tmp_path):
    loader, optimizer = obj2seq.create_loader(network, runs.data), obj2seq.create_optimizer(network)
    assert isinstance(loader, torch.utils.data.DataLoader) and isinstance(optimizer, torch.optim.Optimizer)
    assert [len(batch.names) for batch in loader] == [4, 4, 2]
    batch, totals = next(iter(loader)), []
    for _ in range(6):
        losses = network(batch)
        assert sum(losses.terms.values()).item() == pytest.approx(losses.total.item())
        losses.total.backward()
        optimizer.step()
        optimizer.zero_grad()
        totals.append(losses.total.item())
    assert totals[-1] < 0.9 * totals[0]
    obj2seq.save(AveragedModel(network), tmp_path)
    saved = locate.load(tmp_path, registry)
    assert same(saved.network.state_dict(), network.state_dict())
    assert saved.resize.size == 64 and saved.trained_on and saved.held_out


def test_a_trained_model_needs_no_data_and_can_be_trained(finished, runs):
    network = obj2seq.create_model(finished)
    assert same(network.state_dict(), runs.weights(finished))
    as_new = obj2seq.create_model("nano", runs.data, settings=runs.settings)
    assert network.training and network.parameter_roles() == as_new.parameter_roles()
    groups = obj2seq.create_optimizer(network, lr=1.0).param_groups
    assert {(group["lr"], group["muon"]) for group in groups} == {(0.2, False)}


def test_a_network_can_be_pickled(network, runs):
    batch = next(iter(obj2seq.create_loader(network.eval(), runs.data)))
    copied = pickle.loads(pickle.dumps(network))
    assert copied(batch).total == network(batch).total
    assert copied.setup.recipe == network.setup.recipe


def test_train_takes_a_network_and_leaves_its_frozen_parts(network, runs, tmp_path):
    network.detector.encoder.backbone.requires_grad_(False)
    before = {name: tensor.clone() for name, tensor in network.state_dict().items()}
    calls = []
    network.detector.register_forward_hook(lambda *_: calls.append(None))
    options = {"model": network, "epochs": 2, "precision": "fp32", "settings": {"input.size": 32}}
    with pytest.raises(SystemExit):
        obj2seq.train(runs.data, tmp_path, callbacks=SignalAfter(2, signal.SIGTERM), **options)
    assert same(network.state_dict(), before)
    obj2seq.train(runs.data, tmp_path, **options)
    assert len(calls) == 5
    after = network.state_dict()
    assert same(after, runs.weights(tmp_path))
    changed = {name for name in before if not torch.equal(before[name], after[name])}
    assert changed and not any(".backbone." in name for name in changed)
    obj2seq.save(network, tmp_path / "saved")
    saved, last = (read_config(tmp_path / name)[0] for name in ("saved", "last"))
    assert saved.preprocessing.size == 32 and saved.thresholds == last.thresholds


def test_train_on_a_new_network_is_train_on_its_preset(finished, runs, tmp_path):
    seed_torch(torch.device("cpu"), 0)
    network = obj2seq.create_model("nano", runs.data, settings=runs.settings)
    obj2seq.train(runs.data, tmp_path, network, epochs=2, device="cpu", precision="fp32")
    assert runs.same(tmp_path, finished)


def test_a_module_that_was_exchanged_by_hand_is_refused_before_anything_is_written(network, runs, tmp_path):
    network.detector.encoder.neck = nn.Identity()
    with pytest.raises(obj2seq.UserError, match=r"detector\.encoder\.neck.*plugin"):
        obj2seq.save(network, tmp_path / "saved")
    with pytest.raises(obj2seq.UserError, match=r"detector\.encoder\.neck"):
        obj2seq.train(runs.data, tmp_path / "run", network)
    assert not list(tmp_path.rglob("*.json"))


@pytest.mark.parametrize("name", ["README.md", "config.json", "run.json"])
def test_save_replaces_nothing_but_a_checkpoint(network, tmp_path, name):
    (tmp_path / name).write_text("{}")
    with pytest.raises(obj2seq.UserError, match="no checkpoint of ours"):
        obj2seq.save(network, tmp_path)
    assert (tmp_path / name).read_text() == "{}"
    for _ in range(2):
        obj2seq.save(network, tmp_path / "own")


def test_mistakes_are_named(network, finished, runs, tmp_path):
    with pytest.raises(obj2seq.UserError, match="Give `data`"):
        obj2seq.create_model("nano")
    with pytest.raises(obj2seq.UserError, match="create_model, not this Model"):
        obj2seq.create_optimizer(obj2seq.load(finished))
    with pytest.raises(obj2seq.UserError, match=r"model\.width: the network is built already"):
        obj2seq.train(runs.data, tmp_path, network, settings={"model.width": 64})
    with pytest.raises(obj2seq.UserError, match="unknown key"):
        obj2seq.create_model("nano", runs.data, settings={"model.imported.norm_between": True})
