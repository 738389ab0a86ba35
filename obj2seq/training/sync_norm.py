"""Batch norm over the images of all processes.

Torch has it for CUDA only. There each norm waits for the device, which a step otherwise does only to match.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from obj2seq.engine.processes import Processes


class _Sum(torch.autograd.Function):
    """Every process's loss depends on the sum, so its gradient is a sum as well."""

    @staticmethod
    def forward(context: Any, tensor: Tensor, processes: Processes) -> Tensor:
        context.processes = processes
        return processes.sum(tensor.clone())

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return context.processes.sum(gradient.clone(memory_format=torch.contiguous_format)), None


class _JointStatistics(TorchFunctionMode):
    """Replaces the function rather than the modules, of which backbones have their own subclasses."""

    def __init__(self, processes: Processes) -> None:
        super().__init__()
        self.processes = processes

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        joint = func is functional.batch_norm and kwargs["training"]
        return (self._batch_norm if joint else func)(*args, **(kwargs or {}))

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
        values = features.float().movedim(1, -1)
        own_variance, own_mean = torch.var_mean(values, tuple(range(values.ndim - 1)), correction=0)
        own_mean = own_mean.double()  # A difference of squares follows.
        moments = torch.stack([torch.ones_like(own_mean), own_mean, own_variance + own_mean**2])
        count, total, squares = _Sum.apply(moments * (values.numel() // len(own_mean)), self.processes)
        mean, variance = (total / count).float(), (squares / count - (total / count) ** 2).float()
        if running_mean is not None and running_var is not None:
            with torch.no_grad():
                running_mean.lerp_(mean, momentum)
                running_var.lerp_(variance * (count / (count - 1)).float(), momentum)
        scale = torch.rsqrt(variance + eps) * (1 if weight is None else weight)
        normalised = (values - mean) * scale + (0 if bias is None else bias)
        return normalised.movedim(-1, 1).to(features.dtype)


def synchronise_norms(network: nn.Module, processes: Processes) -> AbstractContextManager[Any]:
    """Prepare a network in training mode, and give the context in which its forward passes have to run."""
    learning = [name for name, norm in network.named_modules() if learns_statistics(norm)]
    if processes.count == 1 or not learning:
        return nullcontext()
    if processes.device.type != "cuda":
        return _JointStatistics(processes)
    from timm.layers import convert_sync_batchnorm

    for name in learning:
        network.set_submodule(name, convert_sync_batchnorm(network.get_submodule(name)))
    return nullcontext()


def learns_statistics(module: nn.Module) -> bool:
    return isinstance(module, nn.modules.batchnorm._BatchNorm) and module.training
