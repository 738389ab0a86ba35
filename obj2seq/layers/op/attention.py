"""The op's entry point, which picks a kernel or the reference."""

import functools
import logging

import torch
from torch import Tensor

from obj2seq.layers.op.arguments import real_type
from obj2seq.layers.op.cuda import MAX_LEVELS
from obj2seq.layers.op.library import choose_kernel
from obj2seq.layers.op.native import forward_operator
from obj2seq.layers.op.reference import Shapes, reference_attention


def deformable_attention(
    value: Tensor,
    shapes: Shapes,
    ratios: Tensor,
    reference: Tensor,
    offsets: Tensor,
    logits: Tensor,
    image: Tensor | None = None,
) -> Tensor:
    """Sum bilinear samples of `value` around each query's reference, weighted by a softmax.

    Args:
        value: [B, S, heads, channels], the levels flattened and concatenated.
        shapes: each level's (height, width).
        ratios: [B, levels, 2], the (x, y) share of each level that is not padding.
        reference: [R, Q, 2] points (x, y) or [R, Q, 4] boxes (cx, cy, w, h), in units of the
            unpadded image.
        offsets: [R, Q, heads, levels, points, 2]. From a point they count the level's pixels; from
            a box, `points` of them reach its edge.
        logits: [R, Q, heads, levels * points], before the softmax.
        image: int64 [R], the image that each row reads. None shares the rows evenly, in order.

    Returns:
        [R, Q, heads * channels] in the type of `value`, also under autocast. Positions and sums
        are computed in float32, and samples outside a level are zero.
    """
    if torch.compiler.is_exporting() or len(shapes) > MAX_LEVELS or not _has_kernel(value.device):
        return reference_attention(value, shapes, ratios, reference, offsets, logits, image)
    real = real_type(value)
    return forward_operator(
        value,
        ratios.to(real),
        reference.to(real),
        offsets if offsets.dtype == value.dtype else offsets.to(real),
        logits if logits.dtype == value.dtype else logits.to(real),
        image,
        [side for shape in shapes for side in shape],
    )


def active_kernel(device: torch.device | str = "cpu") -> str:
    """What runs on `device`: "avx512", "avx2", "baseline", "cuda" or "reference"."""
    device = torch.empty(0, device=device).device  # gives "cuda" its index
    _has_kernel(device)
    kernel = choose_kernel(device).kernel
    return kernel.name if kernel else "reference"


@torch.compiler.assume_constant_result
def _has_kernel(device: torch.device) -> bool:
    kernel, lack = choose_kernel(device)
    if lack:
        _say_once(lack)
    return kernel is not None


@functools.cache
def _say_once(message: str) -> None:
    logging.getLogger(__name__).warning(message)
