"""The CUDA kernels' host side: which kernel of csrc/cuda.cu runs, with what, and on how many threads."""

import ctypes
import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from obj2seq.layers.op.arguments import VALUE_TYPES, Arguments
from obj2seq.layers.op.kernel import Kernel, empty_gradients

BLOCK_SIZE = 128  # kBlockSize in csrc/cuda.cu
MAX_LEVELS = 32  # kMaxLevels there
_WARP_SIZE = 32
_MAX_BLOCKS = 2**31 - 1
_LOAD_BYTES = 16  # the widest load
_ATOMIC_CHANNELS = 4  # the widest atomic addition

_Levels = (ctypes.c_int32 * 3) * MAX_LEVELS  # each one's height, width and first token


class Launch(ctypes.Structure):
    """The struct of csrc/cuda.cu, field for field: every kernel's one parameter."""

    _fields_ = (
        ("arguments", Arguments),
        ("items", ctypes.c_int64),
        ("team_bits", ctypes.c_int32),
        ("levels", _Levels),
    )


Launcher = Callable[[str, int, int, Launch], None]
"""Starts the kernel of a name on a number of blocks, each of a number of threads."""


class CudaKernel(Kernel):
    """The kernels, loaded on one GPU."""

    name = "cuda"

    def __init__(self, launcher: Launcher) -> None:
        self._launcher = launcher

    def run(self, direction: str, arguments: Arguments) -> None:
        items = arguments.rows * arguments.queries * arguments.heads  # An item is one head of one query.
        if not items:
            return
        dtype = VALUE_TYPES[arguments.value_type]
        span = _span(direction, dtype, arguments)
        # An item's team has a thread for each span of channels, rounded up to a power of two.
        team_bits = (min(arguments.channels // span, _WARP_SIZE) - 1).bit_length()
        blocks = ((items << team_bits) + BLOCK_SIZE - 1) // BLOCK_SIZE
        if blocks > _MAX_BLOCKS or arguments.levels > MAX_LEVELS:
            raise ValueError("There are too many queries or levels for deformable attention's CUDA kernel")
        levels = _pack_levels(tuple(arguments.sides[: 2 * arguments.levels]))
        name = f"{direction}_{str(dtype).removeprefix('torch.')}_{span}"
        self._launcher(name, blocks, BLOCK_SIZE, Launch(arguments, items, team_bits, levels))

    def backward(self, grad: Tensor, wants_reference: bool, *inputs: Any) -> tuple[Tensor, ...]:
        value, reference, offsets, logits = empty_gradients(grad, wants_reference, *inputs)
        # Atomic sums in 16 bits would be biased, so they are made in float32 and rounded once.
        wide_value, wide_logits = (
            x if x.dtype == reference.dtype else torch.empty_like(x, dtype=reference.dtype)
            for x in (value, logits)
        )
        wide = (wide_value.zero_(), reference, offsets, wide_logits)
        self._fill_gradients(wide, grad, wants_reference, *inputs)
        return value.copy_(wide_value), reference, offsets, logits.copy_(wide_logits)


def _span(direction: str, dtype: torch.dtype, arguments: Arguments) -> int:
    """How many neighbouring channels a thread takes at once."""
    widest = _LOAD_BYTES // dtype.itemsize
    if direction == "backward":
        widest = min(widest, _ATOMIC_CHANNELS)
    addresses = (arguments.value, arguments.output, arguments.grad_value)
    aligned = all(address % _LOAD_BYTES == 0 for address in addresses if address)
    return widest if aligned and arguments.channels % widest == 0 else 1


@functools.lru_cache(maxsize=256)
def _pack_levels(sides: tuple[int, ...]) -> ctypes.Array:
    levels, start = _Levels(), 0
    for index, (height, width) in enumerate(zip(sides[::2], sides[1::2], strict=True)):
        levels[index][:] = [height, width, start]
        start += height * width
    return levels
