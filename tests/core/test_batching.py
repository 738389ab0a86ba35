"""What saves operators on a GPU changes no result. The CPU's autocast stands in for CUDA's."""

import copy

import pytest
import torch
from torch import nn

from obj2seq.layers import batching
from obj2seq.layers.batching import batched_bookkeeping
from obj2seq.layers.blocks import Float32MLP


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.frozen = nn.Conv2d(3, 4, 1).requires_grad_(False)
        self.trunk = nn.Sequential(nn.Conv2d(4, 4, 3), nn.BatchNorm2d(4), nn.Flatten(), nn.Linear(16, 8))
        self.unused, self.exact = nn.Linear(8, 8), Float32MLP(8, 2)

    def forward(self, pixels):
        return self.exact(self.trunk(self.frozen(pixels))).square().sum()


def test_results_and_state_are_those_of_plain_autocast():
    plain, pixels = Model().to(memory_format=torch.channels_last), torch.randn(5, 3, 4, 4)
    batched = copy.deepcopy(plain)
    with torch.autocast("cpu", torch.bfloat16):
        expected = plain(pixels)
        with batched_bookkeeping(batched, "cpu"):
            assert batched.frozen.weight.dtype == batched.unused.weight.dtype == torch.bfloat16
            found = batched(pixels)
    (expected + found).backward()
    assert torch.equal(found, expected) and batched.unused.weight.grad is None
    torch.testing.assert_close(batched.state_dict(), plain.state_dict(), atol=0, rtol=0)
    gradients = [[parameter.grad for parameter in model.parameters()] for model in (batched, plain)]
    torch.testing.assert_close(*gradients, atol=0, rtol=0)


def test_parameters_return_after_an_error():
    model = Model()
    before = list(model.parameters())
    with pytest.raises(RuntimeError), torch.autocast("cpu"), batched_bookkeeping(model, "cpu"):
        model(torch.zeros(1, 9, 4, 4))
    assert all(now is then for now, then in zip(model.parameters(), before, strict=True))


def test_late_layers_get_their_gradients_while_the_backward_pass_goes_on(monkeypatch):
    monkeypatch.setattr(batching, "_CHUNK_ELEMENTS", 20)
    layers, events = nn.Sequential(*(nn.Linear(4, 4) for _ in range(3))), []
    layers[2].weight.register_post_accumulate_grad_hook(lambda _: events.append("last layer's gradient"))
    with torch.autocast("cpu"), batched_bookkeeping(layers, "cpu"):
        first = layers[0](torch.ones(1, 4))
        first.register_hook(lambda _: events.append("first layer's turn"))
        loss = layers[1:](first).sum()
    loss.backward()
    assert events == ["last layer's gradient", "first layer's turn"]


@pytest.mark.parametrize("preset", ["nano", "paper-r50"])
def test_the_modules_of_fixed_shape_compile_whole(build, batch_for, preset):
    network = build(preset, ["detection"]).train()
    batch = batch_for(network, range(2))
    expected = copy.deepcopy(network)(batch).total
    torch.compiler.reset()
    assert len(network.fixed_shape_modules()) == 2
    for module in network.fixed_shape_modules():
        module.compile(backend="eager", fullgraph=True)
    total = network(batch).total
    total.backward()
    torch.testing.assert_close(total, expected)
