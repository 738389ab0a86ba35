from dataclasses import replace
from unittest import mock

import torch
from torch import nn

from obj2seq.checkpoints import keeping, locate
from obj2seq.engine.processes import Processes
from obj2seq.training.state import training_state
from tests.training.conftest import trainer_of


def test_steps_are_those_of_plain_adamw_with_clipping_and_an_average(
    untrained, scene_batch, registry, device
):
    network, plain = (locate.load(untrained, registry).network for _ in range(2))
    plain.to(device).train()
    roles = plain.parameter_roles()
    inherited = list(roles)[::3]
    settings = {"lr": 2e-3, "weight_decay": 0.5, "clip": 0.3, "backbone_lr_factor": 0.2}
    trainer = trainer_of(network, Processes(device, "fp32"), inherited, inherited_lr_factor=0.5, **settings)
    factors = {"backbone": 0.2, "sampling": 0.1, "normal": 1}
    optimizer = torch.optim.AdamW(
        {
            "params": plain.get_parameter(name),
            "lr": 1e-3 * factors[role.speed] * (0.5 if name in inherited else 1),
            "weight_decay": 0.5 * role.decay,
        }
        for name, role in roles.items()
    )
    batch = scene_batch(plain.schema, [0, 1])
    divisors, average = plain.divisors(batch.targets), {}
    for step in range(3):
        # Adam magnifies rounding where a gradient is near zero, so both get the very same gradient.
        losses = trainer.backward(step, [batch], divisors)
        for name, parameter in trainer.parameters.items():
            plain.get_parameter(name).grad = parameter.grad.clone()
        with mock.patch.object(trainer, "backward", return_value=losses):
            assert trainer.step(step, [batch], divisors, lr_factor=0.5).taken
        nn.utils.clip_grad_norm_(plain.parameters(), 0.3)
        optimizer.step()
        for name in roles:
            weight = plain.get_parameter(name).detach().cpu()
            average[name] = average.get(name, weight).lerp(weight, 9 / (step + 9))
    tolerance = {"rtol": 0, "atol": 1e-6}
    torch.testing.assert_close(dict(network.named_parameters()), dict(plain.named_parameters()), **tolerance)
    averaged = trainer.averaged_network()
    torch.testing.assert_close({name: averaged.get_parameter(name) for name in roles}, average, **tolerance)

    before = {name: tensor.clone() for name, tensor in training_state(trainer).items()}
    spoiled = divisors.with_values(divisors.as_tensor() * torch.nan)
    assert not trainer.step(3, [batch], spoiled, lr_factor=0.5).taken
    torch.testing.assert_close(training_state(trainer), before, rtol=0, atol=0)


def test_a_batch_with_nothing_for_the_trained_field_is_a_step_of_no_gradient(
    tiny_network, schema_of, scene_batch
):
    base = tiny_network("nano", schema_of(["detection"]))
    network = keeping.extend(base, schema_of(["pose"], base))
    batch = scene_batch(network.schema)
    objects = batch.targets.objects
    unknown = objects.known | {"keypoints": torch.zeros(len(objects), dtype=torch.bool)}
    batch = replace(batch, targets=replace(batch.targets, objects=replace(objects, known=unknown)))
    trainer = trainer_of(network, Processes("cpu", "fp32"))
    assert trainer.step(0, [batch], network.divisors(batch.targets), lr_factor=1).taken
    assert not any(parameter.grad.any() for parameter in trainer.parameters.values())
