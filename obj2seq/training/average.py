"""The moving average of a network's weights, which is what a run validates and saves."""

from collections.abc import Mapping

import torch
from torch import Tensor


class WeightAverage:
    def __init__(self, tensors: Mapping[str, Tensor], decay: float) -> None:
        """`tensors` are those that training changes. With a `decay` of 0 nothing is kept."""
        self._decay = decay
        self._live = [tensor.detach() for tensor in tensors.values()]
        self.tensors = {name: tensor.detach().clone() for name, tensor in tensors.items()} if decay else {}

    def update(self, step: int, taken: Tensor) -> None:
        """Nothing changes unless `taken`."""
        if not self.tensors:
            return
        averages = list(self.tensors.values())
        # The average spans about the last ninth of the steps so far, which also suits the shortest run.
        weight = taken * (1 - min(self._decay, step / (step + 9)))
        if weight.is_cpu:
            torch._foreach_lerp_(averages, self._live, float(weight))
        else:  # Reading the weight would wait for the device.
            changes = torch._foreach_sub(self._live, averages)
            torch._foreach_mul_(changes, weight)
            torch._foreach_add_(averages, changes)
