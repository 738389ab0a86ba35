"""A mask as a value of fixed size: an affine frame of 6 numbers, then a square bitmap, row by row.

The frame, [2, 3] flattened, maps the unit square to the image. Moving a mask only changes its frame.
"""

import math

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from obj2seq.plugins.detection import cell_centres
from obj2seq.plugins.masks import encoding
from obj2seq.plugins.masks.encoding import Patch
from obj2seq.tasks import Affine, geometry

FRAME = 6

_FINEST = 128
"""Polygons are drawn on about so many cells a side and then averaged, which gives soft edges."""


def over_box(box: Tensor, bitmap: Tensor) -> Tensor:
    """The value whose bitmap, [..., side * side], spans an upright box."""
    x0, y0, x1, y1 = box.unbind(-1)
    zero = torch.zeros_like(x0)
    return torch.cat([torch.stack([x1 - x0, zero, x0, zero, y1 - y0, y0], -1), bitmap], -1)


def side_of(value: Tensor) -> int:
    return math.isqrt(value.shape[-1] - FRAME)


def to_pixels(value: Tensor, unit: Tensor) -> Tensor:
    """Points of the unit square, [P, 2], in the image: [..., P, 2]."""
    frame = value[..., None, :FRAME].unflatten(-1, (2, 3))
    return frame[..., 0] * unit[:, :1] + frame[..., 1] * unit[:, 1:] + frame[..., 2]


def bounds(value: Tensor) -> Tensor:
    return geometry.bounds(to_pixels(value, value.new_tensor([[0, 0], [1, 0], [1, 1], [0, 1]])))


def moved(values: Tensor, affine: Affine) -> Tensor:
    frames = affine.linear @ values[:, :FRAME].unflatten(1, (2, 3))
    frames[..., 2] += affine.matrix[:, 2]
    return torch.cat([frames.flatten(1), values[:, FRAME:]], 1)


def sample(value: Tensor, pixels: Tensor) -> Tensor:
    """Masks at points [..., P, 2] of the image: [..., P], 0 outside their frames. `value` broadcasts."""
    a, b, x0, c, d, y0 = value[..., None, :FRAME].unbind(-1)
    x, y, determinant = pixels[..., 0] - x0, pixels[..., 1] - y0, a * d - b * c
    determinant = determinant.masked_fill(determinant == 0, 1)
    grid = 2 * torch.stack([d * x - b * y, a * y - c * x], -1) / determinant[..., None] - 1
    side, leading = side_of(value), grid.shape[:-2]
    bitmaps = value[..., FRAME:].expand(*leading, side * side).reshape(leading.numel(), 1, side, side)
    flat = grid.reshape(leading.numel(), 1, grid.shape[-2], 2)
    sampled = F.grid_sample(bitmaps, flat, padding_mode="border", align_corners=False)
    return sampled.reshape(grid.shape[:-1]) * (grid.abs() <= 1).all(-1)


def resampled(value: Tensor, like: Tensor) -> Tensor:
    """The bitmap that `value` has in the frame of `like`."""
    return sample(value, to_pixels(like, cell_centres(side_of(like), like.device)))


def of_patch(patch: Patch, side: int) -> Tensor | None:
    """The value of a mask's smallest patch, or None if it is empty."""
    if not patch.pixels.size:
        return None
    rows, columns = patch.window
    box = columns.start, rows.start, columns.stop, rows.stop
    picture = Image.fromarray(np.ascontiguousarray(patch.pixels, np.float32))
    cells = np.array(picture.resize((side, side), Image.Resampling.BOX))
    return over_box(torch.tensor(box, dtype=torch.float32), torch.from_numpy(cells).flatten())


def of_polygons(polygons: list[NDArray[np.float64]], side: int) -> Tensor | None:
    """The value of polygons, or None if they have no area. The image's size plays no part in the cost."""
    if not polygons:
        return None
    points = np.concatenate(polygons)
    low, high = points.min(0), points.max(0)
    if (high <= low).any():
        return None
    factor = max(_FINEST // side, 1)
    fine = side * factor
    scaled = [((polygon - low) / (high - low) * fine).ravel().tolist() for polygon in polygons]
    drawn = encoding.decode(encoding.run_lengths(scaled, (fine, fine)))
    cells = np.array(Image.fromarray(drawn.astype(np.float32, order="C")).reduce(factor))
    box = torch.tensor([*low, *high], dtype=torch.float32)
    return over_box(box, torch.from_numpy(cells).flatten()) if cells.any() else None


def _bilinear_weights(start: int, stop: int, origin: float, extent: float, side: int) -> NDArray[np.float32]:
    """Along one axis, what each pixel from `start` to `stop` takes of each cell: [pixels, side]."""
    positions = (np.arange(start, stop)[:, None] + 0.5 - origin) * side / extent
    weights = 1 - np.abs((positions - 0.5).clip(0, side - 1) - np.arange(side))
    is_inside = (positions >= 0) & (positions < side)
    return (weights.clip(0) * is_inside).astype(np.float32)


def pasted(value: Tensor, size: tuple[int, int]) -> Patch:
    """One mask's probabilities at the pixels of an image that its frame covers."""
    numbers, side = value.detach().numpy(), side_of(value)
    a, b, x, c, d, y = numbers[:FRAME].tolist()
    determinant = a * d - b * c
    nothing = Patch(np.zeros((0, 0), np.float32), (0, 0))
    if determinant == 0 or not math.isfinite(determinant + x + y):
        return nothing
    xs, ys = (x, x + a, x + b, x + a + b), (y, y + c, y + d, y + c + d)
    x0, y0 = max(math.floor(min(xs)), 0), max(math.floor(min(ys)), 0)
    x1, y1 = min(math.ceil(max(xs)), size[0]), min(math.ceil(max(ys)), size[1])
    if x1 <= x0 or y1 <= y0:
        return nothing
    cells = numbers[FRAME:].reshape(side, side)
    if b == c == 0:  # Predictions are upright, and for large ones two products are many times faster.
        down, across = _bilinear_weights(y0, y1, y, d, side), _bilinear_weights(x0, x1, x, a, side)
        return Patch(down @ cells @ across.T, (x0, y0))
    x, y = x0 - x, y0 - y
    to_cells = [side * entry / determinant for entry in (d, -b, d * x - b * y, -c, a, a * y - c * x)]
    bitmap = Image.fromarray(cells)
    patch = bitmap.transform((x1 - x0, y1 - y0), Image.Transform.AFFINE, to_cells, Image.Resampling.BILINEAR)
    return Patch(np.asarray(patch), (x0, y0))
