"""The kernels as torch operators, with their shape functions and their gradient."""

import warnings
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from obj2seq.layers.op.kernel import Kernel, empty_gradients, empty_output
from obj2seq.layers.op.library import choose_kernel

# `sides` holds each level's height and width in turn.
_INPUTS = (
    "Tensor value, Tensor ratios, Tensor reference, Tensor offsets, Tensor logits, "
    "Tensor? image, SymInt[] sides"
)
# A Library, because torch.library.custom_op adds a layer of Python to every call.
_operators = torch.library.Library("obj2seq", "DEF")
_operators.define(f"deformable_attention({_INPUTS}) -> Tensor", tags=torch.Tag.pt2_compliant_tag)
_operators.define(
    f"deformable_attention_backward(Tensor grad, bool wants_reference, {_INPUTS})"
    " -> (Tensor, Tensor, Tensor, Tensor)",
    tags=torch.Tag.pt2_compliant_tag,
)
forward_operator = torch.ops.obj2seq.deformable_attention.default
backward_operator = torch.ops.obj2seq.deformable_attention_backward.default


def _kernel_for(tensor: Tensor) -> Kernel:
    kernel, lack = choose_kernel(tensor.device)
    if kernel is None:
        raise RuntimeError(lack)
    return kernel


def _forward(value: Tensor, *inputs: Any) -> Tensor:
    return _kernel_for(value).forward(value, *inputs)


def _backward(grad: Tensor, *inputs: Any) -> tuple[Tensor, ...]:
    return _kernel_for(grad).backward(grad, *inputs)


def _backward_cuda(*arguments: Any) -> tuple[Tensor, ...]:
    if torch.are_deterministic_algorithms_enabled():
        message = "Deformable attention has no deterministic backward pass on CUDA"
        if not torch.is_deterministic_algorithms_warn_only_enabled():
            raise RuntimeError(message)
        warnings.warn(message, stacklevel=1)
    return _backward(*arguments)


def _save_inputs(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:-1])
    ctx.sides = inputs[-1]


@once_differentiable
def _differentiate(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    wants_reference = ctx.needs_input_grad[2]
    value, by_head, offsets, logits = backward_operator(grad, wants_reference, *ctx.saved_tensors, ctx.sides)
    return value, None, by_head.sum(2) if wants_reference else None, offsets, logits, None, None


_operators.impl(forward_operator, _forward, "CPU")
_operators.impl(forward_operator, _forward, "CUDA")
_operators.impl(backward_operator, _backward, "CPU")
_operators.impl(backward_operator, _backward_cuda, "CUDA")
torch.library.register_fake(forward_operator, empty_output, lib=_operators)
torch.library.register_fake(backward_operator, empty_gradients, lib=_operators)
torch.library.register_autograd(forward_operator, _differentiate, setup_context=_save_inputs, lib=_operators)
