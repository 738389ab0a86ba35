from dataclasses import replace
from unittest import mock

import pytest
import torch
from rich.console import Console
from torch import nn

from obj2seq.checkpoints import locate, transfer
from obj2seq.data.dataset import open_dataset
from obj2seq.data.loader import TrainingData
from obj2seq.engine.processes import Processes
from obj2seq.tasks.errors import UserError
from obj2seq.training.block import Block
from obj2seq.training.display import Display
from obj2seq.training.learner import Learner
from obj2seq.training.recipe import Recipe, Training
from obj2seq.training.schedule import Progress, Schedule, learning_rate
from obj2seq.training.sources import split_weight


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("data", ("data", 1)),
        ("data:0.5", ("data", 0.5)),
        ("scenes:2", ("scenes", 2)),
        (r"C:\data", (r"C:\data", 1)),
        (r"C:\data:3", (r"C:\data", 3)),
        ("D:2017", ("D:2017", 1)),
        ("a:b/c", ("a:b/c", 1)),
    ],
)
def test_weights_of_data(typed, expected):
    assert split_weight(typed) == expected


def test_a_folder_with_a_colon_has_no_weight_and_a_bad_weight_is_named(tmp_path):
    (folder := tmp_path / "10:30").mkdir()
    assert split_weight(str(folder)) == (str(folder), 1)
    for typed in ("data:0", "data:-1", "data:0,5"):
        with pytest.raises(UserError, match="a number above 0"):
            split_weight(typed)


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        ("cosine", [0.5, 1, 0.8536, 0.5, 0]),
        ("linear", [0.5, 1, 0.75, 0.5, 0]),
        ("step", [0.5, 1, 1, 0.1, 0.1]),
        ("constant", [0.5, 1, 1, 1, 1]),
    ],
)
def test_learning_rates(schedule, expected):
    settings = Training(lr=1, warmup=0.2, schedule=schedule, final_lr_factor=0, drop_at=0.5)
    rates = [learning_rate(settings, share) for share in (0.1, 0.2, 0.4, 0.6, 1)]
    assert rates == pytest.approx(expected, abs=1e-4)


def test_saves_come_by_epoch_and_by_time_but_not_after_every_tiny_epoch():
    schedule = Schedule(Training(epochs=9, batch_size=4), samples=8, saving_cost=1)
    assert not schedule.save_is_due(Progress(step=2, seconds=3))
    assert schedule.save_is_due(Progress(step=2, seconds=60))
    assert not schedule.save_is_due(Progress(step=3, seconds=60))
    assert schedule.save_is_due(Progress(step=3, seconds=300))


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_is_a_bar_on_a_terminal_and_a_few_plain_lines_elsewhere(monkeypatch, capsys, terminal):
    monkeypatch.setattr(Console, "is_terminal", terminal)
    monkeypatch.setenv("TERM", "xterm")
    display = Display(is_main=True, progress=True)
    for second in range(30):
        display.advance(second / 100, second, 100 - second, "loss 1")
    display.note("[bold]cat[/bold]")
    display.close()
    shown = capsys.readouterr().err
    assert "[bold]cat[/bold]" in shown
    if terminal:
        assert "━" in shown and "0:01:11 left" in shown
    else:
        assert shown.splitlines()[:-1] == ["  0% loss 1, 0:01:40 left", " 20% loss 1, 0:01:20 left"]


def test_a_block_keeps_values_and_memory_format():
    layer = nn.Conv2d(3, 5, 3).to(memory_format=torch.channels_last)
    before = layer.weight.detach().clone()
    block = Block(dict(layer.named_parameters()), torch.float32, torch.device("cpu"))
    block.values.mul_(2)
    assert torch.equal(layer.weight, 2 * before)
    assert layer.weight.is_contiguous(memory_format=torch.channels_last)


def test_steps_are_those_of_plain_adamw_with_clipping_and_an_average(untrained, few_scenes, registry, device):
    checkpoint, plain = locate.load(untrained, registry), locate.load(untrained, registry).network
    plain.to(device).train()
    settings = Training(weight_decay=0.5, clip=0.3, backbone_lr_factor=0.2, inherited_lr_factor=0.5)
    roles = plain.parameter_roles()
    inherited = list(roles)[::3]
    learner = Learner(checkpoint.network, settings, Processes(device, "fp32"), 0, inherited)
    factors = {"backbone": 0.2, "sampling": 0.1, "normal": 1}
    optimiser = torch.optim.AdamW(
        {
            "params": plain.get_parameter(name),
            "lr": 1e-3 * factors[role.speed] * (0.5 if name in inherited else 1),
            "weight_decay": 0.5 * role.decay,
        }
        for name, role in roles.items()
    )
    table = open_dataset(few_scenes, registry).splits["train"]
    augment = Recipe(model=plain.architecture).augment
    batch = TrainingData([table], [1], plain.schema, checkpoint.resize, augment, 0).batch([0, 1])
    divisors, average = plain.divisors(batch.targets), {}
    for step in range(3):
        # Adam magnifies rounding where a gradient is near zero, so both get the very same gradient.
        outcome = learner.backward(step, [batch], divisors)
        for name, gradient in learner.gradients.items():
            plain.get_parameter(name).grad = gradient.clone()
        with mock.patch.object(learner, "backward", return_value=outcome):
            assert learner.step(step, [batch], divisors, 1e-3).taken
        nn.utils.clip_grad_norm_(plain.parameters(), 0.3)
        optimiser.step()
        for name in roles:
            weight = plain.get_parameter(name).detach().cpu()
            average[name] = average.get(name, weight).lerp(weight, 9 / (step + 9))
    tolerance = {"rtol": 0, "atol": 1e-6}
    torch.testing.assert_close(
        dict(learner.network.named_parameters()), dict(plain.named_parameters()), **tolerance
    )
    averaged = learner.averaged()
    torch.testing.assert_close({name: averaged.get_parameter(name) for name in roles}, average, **tolerance)

    before = {name: tensor.clone() for name, tensor in learner.state().items()}
    assert not learner.step(3, [batch], divisors * torch.nan, 1e-3).taken
    torch.testing.assert_close(learner.state(), before, rtol=0, atol=0)


def test_a_batch_with_nothing_for_the_trained_field_is_a_step_of_no_gradient(
    tiny_network, schema_of, scene_batch
):
    base = tiny_network("nano", schema_of(["detection"]))
    network = transfer.extend(base, schema_of(["pose"], base))
    batch = scene_batch(network.schema)
    objects = batch.targets.objects
    unknown = replace(
        objects, known=objects.known | {"keypoints": torch.zeros(len(objects), dtype=torch.bool)}
    )
    batch = replace(batch, targets=replace(batch.targets, objects=unknown))
    learner = Learner(network, Training(), Processes("cpu", "fp32"), 0)
    assert learner.step(0, [batch], network.divisors(batch.targets), 1e-3).taken
    assert not any(gradient.any() for gradient in learner.gradients.values())


def test_the_loss_scale_falls_when_only_a_matrix_of_muons_overflows(tiny_network, schema_of, scene_batch):
    network = tiny_network("nano", schema_of(["detection"]))
    batch = scene_batch(network.schema)
    divisors = network.divisors(batch.targets)
    learner = Learner(network, Training(optimiser="muon"), Processes("cpu", "fp32"), 0)
    learner.backward(0, [batch], divisors)
    unscaled = {name: gradient.clone() for name, gradient in learner.gradients.items()}

    learner.scaler = torch.amp.GradScaler("cpu", init_scale=1024)
    learner.backward(0, [batch], divisors)
    learner.scaler.update()
    torch.testing.assert_close(learner.gradients, unscaled)
    network.detector.decoder.layers[0].feedforward.expand.weight.register_hook(lambda g: g + torch.inf)
    assert not learner.step(0, [batch], divisors, 1e-3).taken
    assert learner.scaler.get_scale() == 512
