"""Boxes and affine maps. A box is x0, y0, x1, y1 unless it is called centred (cx, cy, w, h).

Coordinates are continuous: an image of width W spans 0 to W, so a flip maps x to W - x.
Functions of two boxes broadcast over all leading dimensions.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

_TINY = 1e-9


# These run many times in a training step, so they are written for few operators, forward and backward.


def to_centred(box: Tensor) -> Tensor:
    low, high = box.chunk(2, -1)
    return torch.cat([(low + high) / 2, high - low], -1)


def from_centred(centred: Tensor) -> Tensor:
    centre, size = centred.chunk(2, -1)
    return torch.cat([centre.sub(size, alpha=0.5), centre.add(size, alpha=0.5)], -1)


def to_unit(box: Tensor, size: Tensor) -> Tensor:
    """A box in pixels as a centred one in units of the image's `size` (width, height)."""
    return (to_centred(box).unflatten(-1, (2, 2)) / size[..., None, :]).flatten(-2)


def from_unit(centred: Tensor, size: Tensor) -> Tensor:
    return from_centred((centred.unflatten(-1, (2, 2)) * size[..., None, :]).flatten(-2))


def _product(sides: Tensor) -> Tensor:
    width, height = sides.unbind(-1)
    return width * height


def _positive(area: Tensor) -> Tensor:
    return F.threshold(area, _TINY, _TINY) if area.requires_grad else area.clamp(min=_TINY)


def area(box: Tensor) -> Tensor:
    low, high = box.chunk(2, -1)
    return _product(high - low)


def _overlap(a: Tensor, b: Tensor) -> tuple[Tensor, ...]:
    """The areas of the intersection and the union, then the sides of `a`, of `b` and of the intersection.

    The intersection's sides are negative where the boxes lie apart.
    """
    (a_low, a_high), (b_low, b_high) = a.chunk(2, -1), b.chunk(2, -1)
    a_sides, b_sides = a_high - a_low, b_high - b_low
    shared_sides = torch.minimum(a_high, b_high) - torch.maximum(a_low, b_low)
    shared = _product(shared_sides.relu())
    union = _positive(_product(a_sides) + _product(b_sides) - shared)
    return shared, union, a_sides, b_sides, shared_sides


def iou(a: Tensor, b: Tensor) -> Tensor:
    shared, union, *_ = _overlap(a, b)
    return shared / union


def generalised_iou(a: Tensor, b: Tensor) -> Tensor:
    shared, union, a_sides, b_sides, shared_sides = _overlap(a, b)
    hull = _positive(_product(a_sides + b_sides - shared_sides))
    return shared / union + union / hull - 1


def corners(box: Tensor) -> Tensor:
    """[..., 4] to [..., 4, 2], clockwise from the top left."""
    return box[..., [0, 1, 2, 1, 2, 3, 0, 3]].unflatten(-1, (4, 2))


def bounds(points: Tensor) -> Tensor:
    """[..., N, 2] to the box around them, [..., 4]."""
    return torch.cat([points.amin(-2), points.amax(-2)], -1)


def clip(box: Tensor, window: Tensor) -> Tensor:
    """The part of each box inside the box `window`; it has no area if there is none."""
    low, high = window[..., :2], window[..., 2:]
    return torch.minimum(torch.maximum(box, torch.cat([low, low], -1)), torch.cat([high, high], -1))


@dataclass(frozen=True)
class Affine:
    """An affine map of the image plane. `second @ first` applies `first`, then `second`."""

    matrix: Tensor
    """[2, 3]: the linear part, then the shift in pixels."""

    @classmethod
    def scaling(cls, x: float, y: float, shift_x: float = 0.0, shift_y: float = 0.0) -> "Affine":
        """Scale each axis, then shift. A flip of an image of width W is `scaling(-1, 1, W)`."""
        return cls(torch.tensor([[x, 0.0, shift_x], [0.0, y, shift_y]]))

    @property
    def linear(self) -> Tensor:
        """[2, 2]: the map without its shift, which is what directions and sizes follow."""
        return self.matrix[:, :2]

    @property
    def mirrors(self) -> bool:
        """Whether left and right change places."""
        (a, b), (c, d) = self.linear.tolist()
        return a * d < b * c

    def __call__(self, points: Tensor) -> Tensor:
        """Map points, [..., 2]."""
        return points @ self.linear.T + self.matrix[:, 2]

    def __matmul__(self, first: "Affine") -> "Affine":
        """The map that applies `first`, then this one."""
        return Affine(torch.cat([self.linear @ first.linear, self(first.matrix[:, 2])[:, None]], 1))

    def inverse(self) -> "Affine":
        """The map that undoes this one."""
        linear = torch.linalg.inv(self.linear)
        return Affine(torch.cat([linear, -linear @ self.matrix[:, 2:]], 1))
