"""Holds a kernel against the reference on small inputs, before it is trusted with a model."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import Tensor

from obj2seq.layers.op.arguments import real_type
from obj2seq.layers.op.kernel import Kernel
from obj2seq.layers.op.reference import reference_attention

# The error allowed, as a share of a result's largest number.
_TOLERANCES = {torch.float64: 1e-10, torch.float32: 1e-4, torch.float16: 2e-3, torch.bfloat16: 1e-2}
_SHAPES = [(5, 7), (3, 4), (1, 2)]
_SIDES = [side for shape in _SHAPES for side in shape]
_RESULTS = (
    "output",
    "gradient of value",
    "gradient of reference",
    "gradient of offsets",
    "gradient of logits",
)


def check_kernel(kernel: Kernel, device: torch.device) -> None:
    """Raise RuntimeError if the kernel is wrong in any type, forward or backward."""
    # A new thread is outside the caller's autocast, inference mode and tracing.
    with ThreadPoolExecutor(1) as thread:
        thread.submit(_check_all, kernel, device).result()


def _check_all(kernel: Kernel, device: torch.device) -> None:
    # Between them the two cases reach every CUDA kernel, points and boxes, and both ways to give rows.
    cases = [(32, 4, torch.tensor([1, 0, 1, 1])), (5, 2, None)]
    for (dtype, tolerance), (channels, width, image) in itertools.product(_TOLERANCES.items(), cases):
        grad, *inputs = _make_inputs(dtype, channels, width)
        expected = _by_reference(grad, inputs, image)
        found = _by_kernel(kernel, device, grad, inputs, image)
        for name, ours, exact in zip(_RESULTS, found, expected, strict=True):
            error = ((ours.cpu() - exact).abs().max() / exact.abs().max()).item()
            if not error <= tolerance:  # which NaN fails too
                raise RuntimeError(f"its {name} in {dtype} differs from the reference by {error:.2g}")


def _make_inputs(dtype: torch.dtype, channels: int, reference_width: int) -> list[Tensor]:
    """The output's gradient, the value, ratios, reference, offsets and logits."""
    generator = torch.Generator().manual_seed(0)  # Torch's own generators stay as they are.

    def uniform(low: float, high: float, *shape: int) -> Tensor:
        return torch.empty(shape, dtype=torch.float64).uniform_(low, high, generator=generator)

    batch, rows, queries, heads, levels, points = 2, 4, 5, 2, len(_SHAPES), 3
    tokens = sum(height * width for height, width in _SHAPES)
    value = uniform(-1, 1, batch, tokens, heads, channels).to(dtype)
    return [
        uniform(-1, 1, rows, queries, heads * channels).to(dtype),
        value,
        uniform(0.5, 1, batch, levels, 2).to(real_type(value)),
        uniform(0, 1, rows, queries, reference_width).to(real_type(value)),
        uniform(-3, 3, rows, queries, heads, levels, points, 2).to(dtype),
        uniform(-2, 2, rows, queries, heads, levels * points).to(dtype),
    ]


def _by_reference(grad: Tensor, inputs: list[Tensor], image: Tensor | None) -> list[Tensor]:
    """On the CPU and in float64, so that it shares no fault with the device."""
    value, ratios, reference, offsets, logits = (x.detach().double().requires_grad_() for x in inputs)
    output = reference_attention(value, _SHAPES, ratios, reference, offsets, logits, image)
    gradients = torch.autograd.grad((output * grad).sum(), (value, reference, offsets, logits))
    return [output.detach(), *gradients]


def _by_kernel(
    kernel: Kernel, device: torch.device, grad: Tensor, inputs: list[Tensor], image: Tensor | None
) -> list[Tensor]:
    moved = [None if x is None else x.to(device) for x in (*inputs, image)]
    value, by_head, offsets, logits = kernel.backward(grad.to(device), True, *moved, _SIDES)
    return [kernel.forward(*moved, _SIDES), value, by_head.sum(2), offsets, logits]
