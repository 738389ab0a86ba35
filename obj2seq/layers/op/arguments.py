"""Checks the op's tensors, and packs them into the struct that every kernel is given."""

import ctypes
import functools
from collections.abc import Sequence

import torch
from torch import Tensor

VALUE_TYPES = (torch.float32, torch.float64, torch.float16, torch.bfloat16)  # in the order of ValueType


class Arguments(ctypes.Structure):
    """The struct of csrc/arguments.h, field for field."""

    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("value", "ratios", "reference", "offsets", "logits", "image")),
        ("sides", ctypes.POINTER(ctypes.c_int32)),
        *((name, ctypes.c_int64) for name in ("batch", "tokens", "heads", "channels")),
        *((name, ctypes.c_int64) for name in ("rows", "queries", "levels", "points")),
        *((name, ctypes.c_int64) for name in ("reference_width", "value_type")),
        *((name, ctypes.c_int64) for name in ("narrow_offsets", "narrow_logits")),
        *((name, ctypes.c_void_p) for name in ("output", "grad_value", "grad_reference")),
        *((name, ctypes.c_void_p) for name in ("grad_offsets", "grad_logits")),
        ("threads", ctypes.c_int64),
    )


def real_type(value: Tensor) -> torch.dtype:
    """The type of positions and sums."""
    return torch.float64 if value.dtype == torch.float64 else torch.float32


@functools.lru_cache(maxsize=256)
def _pack_sides(sides: tuple[int, ...], tokens: int) -> ctypes.Array:
    shapes = list(zip(sides[::2], sides[1::2], strict=True))
    if min(sides, default=0) < 1 or sum(height * width for height, width in shapes) != tokens:
        raise ValueError(f"Levels of shapes {shapes} do not make up the {tokens} tokens of `value`")
    if max(sides) > 2**24 or tokens >= 2**31:  # cells are counted in float32, tokens in int32
        raise ValueError(f"Levels of shapes {shapes} are too large for deformable attention")
    return (ctypes.c_int32 * len(sides))(*sides)


def describe(
    value: Tensor,
    ratios: Tensor,
    reference: Tensor,
    offsets: Tensor,
    logits: Tensor,
    image: Tensor | None,
    sides: Sequence[int],
) -> Arguments:
    """Check all that the kernels' memory safety rests on, and fill in the inputs."""
    batch, tokens, heads, channels = value.shape
    rows, queries, reference_width = reference.shape
    levels, points = len(sides) // 2, offsets.shape[-2]
    dtype, real, device = value.dtype, real_type(value), value.device
    if dtype not in VALUE_TYPES:
        raise ValueError(f"`value` must be one of {list(VALUE_TYPES)}, not {dtype}")
    if reference_width not in (2, 4) or not (heads and channels and points):
        raise ValueError("Each query needs a reference of 2 or 4 numbers, heads, channels, points")
    if image is None and rows and (not batch or rows % batch):
        raise ValueError(f"{batch} images cannot share {rows} rows evenly; pass `image`")
    tensors: list[Tensor | None] = [value.contiguous()]
    for name, tensor, shape, dtypes in (
        ("ratios", ratios, (batch, levels, 2), (real,)),
        ("reference", reference, (rows, queries, reference_width), (real,)),
        ("offsets", offsets, (rows, queries, heads, levels, points, 2), (real, dtype)),
        ("logits", logits, (rows, queries, heads, levels * points), (real, dtype)),
        ("image", image, (rows,), (torch.int64,)),
    ):
        if tensor is not None:
            if tensor.shape != shape or tensor.dtype not in dtypes or tensor.device != device:
                raise ValueError(
                    f"`{name}` must be {list(shape)}, {dtypes[0]}, on {device}; "
                    f"it is {list(tensor.shape)}, {tensor.dtype}, on {tensor.device}"
                )
            tensor = tensor.contiguous()
        tensors.append(tensor)
    packed_sides = _pack_sides(tuple(sides), tokens)
    arguments = Arguments(
        *[None if tensor is None else tensor.data_ptr() for tensor in tensors],
        packed_sides,
        *(batch, tokens, heads, channels, rows, queries, levels, points, reference_width),
        *(VALUE_TYPES.index(dtype), offsets.dtype != real, logits.dtype != real),
    )
    arguments.keeps_alive = tensors, packed_sides
    return arguments
