"""Letting `backward` and DDP cope with the parameters that a batch does not use."""

from dataclasses import replace
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from obj2seq.core.losses.criterion import Losses


class _DependOn(torch.autograd.Function):
    """Ties a loss to parameters without giving them a gradient, at no cost."""

    @staticmethod
    def forward(context: Any, loss: Tensor, *parameters: Tensor) -> Tensor:
        context.count = len(parameters)
        return loss.clone()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return gradient, *[None] * context.count


def reach_every_parameter(network: nn.Module, arguments: Any, losses: Losses) -> Losses:
    """A batch without a field skips its head. DDP would wait for that gradient, or `backward` find none."""
    if not torch.is_grad_enabled() or (losses.total.requires_grad and not dist.is_initialized()):
        return losses
    trained = [parameter for parameter in network.parameters() if parameter.requires_grad]
    return replace(losses, total=_DependOn.apply(losses.total, *trained))
