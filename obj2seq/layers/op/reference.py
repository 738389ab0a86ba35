"""Deformable attention in plain torch: the kernels' oracle, and what exported graphs contain."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

Shapes = Sequence[tuple[int, int]]


def sampling_positions(
    shapes: Shapes, ratios: Tensor, reference: Tensor, offsets: Tensor, image: Tensor | None = None
) -> Tensor:
    """Where each point samples: [R, Q, heads, levels, points, 2], (x, y) in 0..1 of its level.

    The arguments are those of `deformable_attention`. The result is float32 or wider.
    """
    dtype = torch.promote_types(offsets.dtype, torch.float32)
    offsets = offsets.to(dtype)
    if image is None:
        rows_per_image = reference.shape[0] // ratios.shape[0]
        ratios = ratios[:, None].expand(-1, rows_per_image, -1, -1).flatten(0, 1)
    else:
        ratios = ratios.index_select(0, image)
    ratios = ratios.detach().to(dtype)[:, None, None, :, None]
    reference = reference.to(dtype)[:, :, None, None, None]
    if reference.shape[-1] == 4:
        points = offsets.shape[-2]
        return (reference[..., :2] + offsets * (reference[..., 2:] / (2 * points))) * ratios
    # One tensor per side, because torch.tensor would bake symbolic sizes into an exported graph.
    sides = [offsets.new_full((1,), side) for height, width in shapes for side in (width, height)]
    return reference * ratios + offsets / torch.cat(sides).view(-1, 1, 2)


def reference_attention(
    value: Tensor,
    shapes: Shapes,
    ratios: Tensor,
    reference: Tensor,
    offsets: Tensor,
    logits: Tensor,
    image: Tensor | None = None,
) -> Tensor:
    """`deformable_attention`, computed with `grid_sample`."""
    batch, _, heads, channels = value.shape
    rows, queries = reference.shape[:2]
    dtype = torch.promote_types(value.dtype, torch.float32)
    positions = sampling_positions(shapes, ratios, reference, offsets.to(dtype), image)
    weights = logits.to(dtype).softmax(-1).reshape(positions.shape[:-1])
    levels = value.to(dtype).split([height * width for height, width in shapes], dim=1)

    sums = []
    for index, (level, (height, width)) in enumerate(zip(levels, shapes, strict=True)):
        maps, points = level.reshape(batch, height, width, heads, channels), positions[:, :, :, index]
        if image is not None:
            maps, points = _stack_images(maps, points, image)
        sums.append(_sum_samples(maps, points, weights[:, :, :, index]))
    return sum(sums[1:], sums[0]).reshape(rows, queries, heads * channels).to(value.dtype)


def _stack_images(maps: Tensor, points: Tensor, image: Tensor) -> tuple[Tensor, Tensor]:
    """Lay the images one below the other in a single map, and move each row's points to its image.

    So no image is copied for each row, and the host need not wait to learn how many rows an image has.
    """
    batch, height = maps.shape[:2]
    pitch = height + 2  # Two rows of zeros follow each image. A point far outside is held between them.
    stacked = F.pad(maps, (0, 0, 0, 0, 0, 0, 0, pitch - height)).flatten(0, 1)[None]
    x, y = points.unbind(-1)
    y = (y * height).clamp(-1, height + 1) + (image * pitch)[:, None, None, None]
    return stacked, torch.stack([x, y / (batch * pitch)], -1)


def _sum_samples(maps: Tensor, points: Tensor, weights: Tensor) -> Tensor:
    """The weighted sum of one level's samples, [B, R / B * Q, heads, channels].

    `maps` is [B, H, W, heads, channels], `points` [R, Q, heads, P, 2] and `weights` [R, Q, heads, P].
    The maps share the rows evenly.
    """
    batch, _, _, heads, _ = maps.shape

    def by_head(tensor: Tensor) -> Tensor:
        by_map = tensor.unflatten(0, (batch, tensor.shape[0] // batch)).flatten(1, 2)
        return by_map.transpose(1, 2).flatten(0, 1)

    planes = maps.permute(0, 3, 4, 1, 2).flatten(0, 1)
    samples = F.grid_sample(planes, 2 * by_head(points) - 1, align_corners=False)
    summed = (samples * by_head(weights)[:, None]).sum(-1)
    return summed.unflatten(0, (batch, heads)).permute(0, 3, 1, 2)
