"""The meta device stands in for a GPU: it has no values, so whatever would read one raises."""

from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from obj2seq.core.matcher import assignment
from obj2seq.layers.op import attention

SPECS = Path(__file__).parents[2] / "examples" / "specs"


class Strict(TorchDispatchMode):
    """Refuses operators that mix the host's tensors with the device's, and copies that block."""

    def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
        keywords = keywords or {}
        tensors = [leaf for leaf in tree_leaves((arguments, keywords)) if torch.is_tensor(leaf)]
        devices = {tensor.device.type for tensor in tensors if tensor.ndim or tensor.is_meta}
        assert len(devices) < 2, f"{operator} mixes devices"
        result = operator(*arguments, **keywords)
        if operator is torch.ops.aten._to_copy.default and arguments[0].is_cpu and result.is_meta:
            assert keywords.get("non_blocking"), "a copy to the device blocks"
        return result


@pytest.mark.parametrize(
    ("preset", "tasks"),
    [
        *(
            (preset, ["detection", "multilabel", "pose"])
            for preset in ("nano", "paper-multitask", "detr-r50")
        ),
        ("nano", ["masks"]),
        ("nano", ["oriented"]),
        ("nano", [str(SPECS / "fill.yaml"), str(SPECS / "shade.yaml")]),
    ],
)
def test_a_step_reads_from_the_device_only_to_match(build, batch_for, monkeypatch, preset, tasks):
    network, waits = build(preset, tasks).to("meta").train(), []

    def to_host(costs):
        waits.append(costs)
        return [torch.rand(own.shape) for own in costs]

    batch = batch_for(network, range(8))
    images = replace(batch.images.map(lambda tensor: tensor.to("meta")), padded=True)
    divisors = network.divisors(batch.targets)
    monkeypatch.setattr(assignment, "to_host", to_host)
    monkeypatch.setattr(attention, "_has_kernel", lambda device: True)
    monkeypatch.setattr(torch, "autocast", lambda *arguments, **keywords: nullcontext())
    with Strict():
        network(replace(batch, images=images), divisors).total.backward()
    assert len(waits) == 1
    assert all(parameter.grad is not None for parameter in network.parameters() if parameter.requires_grad)
