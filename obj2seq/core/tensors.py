"""Small helpers for tensors whose rows are chosen on the host, so that nothing waits for a GPU."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
import torch.nn.functional as F
from torch import Tensor

Rows = Tensor | None
"""Positions along a tensor's first dimension; None for all of them."""

_CHUNK_ELEMENTS = 2**20


def send(tensor: Tensor, device: torch.device) -> Tensor:
    """A tensor on `device`. The host does not wait for a copy to a GPU."""
    return tensor.to(device, non_blocking=device.type != "cpu")


def rows_where(mask: Tensor, device: torch.device) -> Rows:
    """The rows at which a mask on the host is true."""
    return None if mask.all() else send(mask.nonzero()[:, 0], device)


def take(tensor: Tensor, rows: Rows) -> Tensor:
    return tensor if rows is None else tensor.index_select(0, rows)


def spread(tensor: Tensor, rows: Rows, count: int) -> Tensor:
    """The inverse of `take`, with zeros in the other rows."""
    return tensor if rows is None else tensor.new_zeros(count, *tensor.shape[1:]).index_copy(0, rows, tensor)


def join(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """`torch.cat`, which does not copy a lone tensor."""
    return tensors[0] if len(tensors) == 1 else torch.cat(list(tensors), dim)


def clamped(tensor: Tensor, least: float | None = None, most: float | None = None) -> Tensor:
    """`tensor.clamp(least, most)`, with a backward pass of one operator in place of three."""
    if not tensor.requires_grad:
        return tensor.clamp(least, most)
    return F.hardtanh(tensor, -math.inf if least is None else least, math.inf if most is None else most)


def chunks(rows: int, elements_per_row: int) -> list[slice]:
    """Slices of `rows` that are small enough for pairwise arithmetic, which makes many temporary tensors."""
    step = max(_CHUNK_ELEMENTS // max(elements_per_row, 1), 1)
    return [slice(start, min(start + step, rows)) for start in range(0, rows, step)]


def to_host(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Tensors of one device on the CPU, with a single wait. Their values must be exact in float32."""
    if all(tensor.is_cpu for tensor in tensors):
        return list(tensors)
    packed = join([tensor.flatten().float() for tensor in tensors]).cpu()
    pieces = packed.split([tensor.numel() for tensor in tensors])
    return [piece.view(own.shape).to(own.dtype) for piece, own in zip(pieces, tensors, strict=True)]


@contextmanager
def without_gradients() -> Iterator[None]:
    """`torch.no_grad` for layers that are trained later in the same step."""
    with torch.no_grad():
        yield
    # Older torch would reuse the casts of this pass, and so lose the weights' gradients (pytorch#65766).
    torch.clear_autocast_cache()
