"""Many tensors in one block of memory, so that a step treats them with a few large operations."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

_ALIGNMENT = 64  # elements; GPU kernels are slower on operands that are not aligned


class Block:
    """Moves tensors of one type into `values`, in their order. They keep their shape and memory format."""

    def __init__(self, tensors: Mapping[str, Tensor], dtype: torch.dtype, device: torch.device) -> None:
        self.spans: dict[str, slice] = {}
        size = 0
        for name, tensor in tensors.items():
            self.spans[name] = slice(size, size + tensor.numel())
            size += -(-tensor.numel() // _ALIGNMENT) * _ALIGNMENT
        self._layouts = {name: torch.empty_like(tensor, device="meta") for name, tensor in tensors.items()}
        self.values = torch.zeros(size, dtype=dtype, device=device)
        for name, view in self.views(self.values).items():
            tensors[name].data = view.copy_(tensors[name].detach())

    def views(self, values: Tensor) -> dict[str, Tensor]:
        """The named parts of anything that is laid out like this block."""
        return {
            name: values[self.spans[name]].as_strided(layout.shape, layout.stride())
            for name, layout in self._layouts.items()
        }

    def stack(self, values: Tensor, names: Sequence[str], matrix: tuple[int, ...]) -> Tensor:
        """Neighbouring parts of one size as one view, [len(names), rows, columns]."""
        first, last = self.spans[names[0]].start, self.spans[names[-1]].start
        apart = (last - first) // max(len(names) - 1, 1) or matrix[0] * matrix[1]
        return values[first:].as_strided((len(names), *matrix), (apart, matrix[1], 1))
