"""Batch norm over the images of all processes, for when each has too few of its own.

torch's `SyncBatchNorm` needs CUDA, and waits for the device in every layer. This one does neither.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from obj2seq.engine.processes import Processes

ENOUGH_IMAGES = 8
"""From this many images in each process, batch norm keeps to their statistics."""


def _joint_statistics(features: Tensor, processes: Processes) -> tuple[Tensor, Tensor, Tensor]:
    """Each channel's number of values, mean and variance over all processes."""
    # Not batch norm's own kernel: in float32, a CPU's loses digits over a large image.
    own = torch.var_mean(features.float(), [0, *range(2, features.ndim)], correction=0)
    variance, mean = torch.stack(own).double()  # A difference of squares follows.
    moments = torch.stack([torch.ones_like(mean), mean, variance + mean**2])
    count, total, squares = processes.sum(moments * (features.numel() // len(mean)))
    mean = total / count
    count, mean, variance = torch.stack([count, mean, squares / count - mean**2]).float()
    return count, mean, variance


class _Normalise(torch.autograd.Function):
    """Batch norm with statistics that are given, but that the gradient knows to depend on all the images."""

    @staticmethod
    def forward(
        context: Any,
        features: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        statistics: tuple[Tensor, Tensor, Tensor],
        eps: float,
        processes: Processes,
    ) -> Tensor:
        _, mean, variance = statistics
        context.save_for_backward(features, weight, *statistics)
        context.eps, context.processes, context.has_bias = eps, processes, bias is not None
        return functional.batch_norm(features, mean, variance, weight, bias, False, 0.0, eps)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        features, weight, count, mean, variance = context.saved_tensors
        scale = (variance + context.eps).rsqrt()
        direct, of_weight, of_bias = torch.ops.aten.native_batch_norm_backward(
            gradient, features, weight, mean, variance, mean, scale, False, context.eps, [True] * 3
        )
        # What flows through the mean and the variance is affine in the normalised features.
        slope, shift = context.processes.sum(torch.stack([of_weight, of_bias])) * (weight * scale / count)
        direct -= functional.batch_norm(features, mean, variance, slope, shift, False, 0.0, context.eps)
        return direct, of_weight, of_bias if context.has_bias else None, None, None, None


class SynchronisedNorms(TorchFunctionMode):
    """A context for forward passes. It replaces the function, since backbones have their own norm modules."""

    def __init__(self, processes: Processes) -> None:
        super().__init__()
        self.processes = processes

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        is_joint = func is functional.batch_norm and kwargs["training"]
        return (self._batch_norm if is_joint else func)(*args, **(kwargs or {}))

    def _batch_norm(
        self,
        features: Tensor,
        running_mean: Tensor | None,
        running_var: Tensor | None,
        weight: Tensor | None,
        bias: Tensor | None,
        training: bool,
        momentum: float,
        eps: float,
    ) -> Tensor:
        with torch.no_grad():
            count, mean, variance = statistics = _joint_statistics(features, self.processes)
            if running_mean is not None and running_var is not None:
                running_mean.lerp_(mean, momentum)
                running_var.lerp_(variance * count / (count - 1), momentum)
        weight = torch.ones_like(mean) if weight is None else weight
        return _Normalise.apply(features, weight, bias, statistics, eps, self.processes)
