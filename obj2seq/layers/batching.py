"""Doing in a few calls what a training step would otherwise do layer by layer.

A small model on a GPU waits for Python, which pays for each operator. Autocast alone issues two casts for
every weight and bias, and batch norm one addition for every layer's counter.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from obj2seq.layers.linear import Linear
from obj2seq.layers.precision import float32_parameters, stays_float32

_AUTOCAST_LAYERS = (nn.Linear, Linear, nn.Conv2d)
"""Not their subclasses, which may compute something from their weights in float32 first."""
_CHUNK_ELEMENTS = 6 * 2**20
"""About one bucket of DistributedDataParallel, which sends each while the backward pass goes on."""
_FIRST_WHEN_READY = 2**62

_Slot = tuple[dict[str, Any], str]
"""Where a module keeps a tensor: its dictionary of parameters or buffers, and the key."""


def _cast_all(tensors: list[Tensor], dtype: torch.dtype) -> list[Tensor]:
    copies = [torch.empty_like(tensor, dtype=dtype) for tensor in tensors]
    if tensors:
        torch._foreach_copy_(copies, tensors)
    return copies


class _CastTogether(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, dtype: torch.dtype, *weights: Tensor) -> tuple[Tensor, ...]:
        context.set_materialize_grads(False)  # A layer that was not used gets no gradient, as usual.
        return tuple(_cast_all(list(weights), dtype))

    @staticmethod
    def backward(context: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        cast = iter(_cast_all([gradient for gradient in gradients if gradient is not None], torch.float32))
        return None, *(None if gradient is None else next(cast) for gradient in gradients)


def _cast_trained(weights: list[Tensor], dtype: torch.dtype) -> Iterator[Tensor]:
    start = elements = 0
    for end, weight in enumerate(weights, 1):
        elements += weight.numel()
        if elements >= _CHUNK_ELEMENTS or end == len(weights):
            copies = _CastTogether.apply(dtype, *weights[start:end])
            if copies[0].grad_fn is not None:
                # Autograd runs its oldest nodes last, which would hold every gradient back until the end.
                copies[0].grad_fn._set_sequence_nr(_FIRST_WHEN_READY)
            yield from copies
            start, elements = end, 0


def _eager_modules(module: nn.Module) -> Iterator[nn.Module]:
    """Those that are neither compiled, and so need no help, nor kept in float32."""
    if module._compiled_call_impl is None and not stays_float32(module):
        yield module
        for child in module._modules.values():
            if child is not None:
                yield from _eager_modules(child)


def _only_counts(module: nn.Module) -> bool:
    """Whether it is a batch norm that will add 1 to its counter. Without momentum it would also read it."""
    if not isinstance(module, nn.BatchNorm2d):
        return False
    return module.training and module.track_running_stats and module.momentum is not None


def _slots(root: nn.Module) -> tuple[list[_Slot], list[_Slot], list[_Slot]]:
    """Those of the trained weights that autocast would cast, of the frozen ones, and of norms' counters."""
    trained: list[_Slot] = []
    frozen: list[_Slot] = []
    counters: list[_Slot] = []
    for module in dict.fromkeys(_eager_modules(root)):
        if type(module) in _AUTOCAST_LAYERS and not float32_parameters(module):
            for name, weight in module._parameters.items():
                if weight is not None and weight.dtype == torch.float32:
                    (trained if weight.requires_grad else frozen).append((module._parameters, name))
        elif _only_counts(module):
            counters.append((module._buffers, "num_batches_tracked"))
    return trained, frozen, counters


@contextmanager
def batched_bookkeeping(root: nn.Module, device_type: str) -> Iterator[None]:
    """For one forward pass of `root`, cast all its weights and count all its norms' batches at once."""
    trained, frozen, counters = _slots(root)
    if torch.amp.is_autocast_available(device_type) and torch.is_autocast_enabled(device_type):
        dtype = torch.get_autocast_dtype(device_type)
    else:
        dtype, trained, frozen = torch.float32, [], []
    slots = [*trained, *frozen, *counters]
    originals = [holder[key] for holder, key in slots]
    stand_ins = [
        *_cast_trained([holder[key] for holder, key in trained], dtype),
        *_cast_all([holder[key] for holder, key in frozen], dtype),
        *[None] * len(counters),  # Batch norm skips a counter that is None.
    ]
    if counters:
        torch._foreach_add_([holder[key] for holder, key in counters], 1)
    try:
        for (holder, key), stand_in in zip(slots, stand_ins, strict=True):
            holder[key] = stand_in
        yield
    finally:
        for (holder, key), original in zip(slots, originals, strict=True):
            holder[key] = original
