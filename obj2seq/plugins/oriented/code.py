"""Seven numbers for a rectangle that change smoothly with it, however its corners are numbered.

They are its centre (2) and log size (1), relative to the upright box; its log aspect ratio times the
direction of twice its angle (2); and the direction of four times its angle (2), which a square has too.
"""

import torch
from torch import Tensor

from obj2seq.tasks import geometry

WIDTH = 7

SHIFT = 0.1  # The share of the box that a logit of 1 moves the centre by.
GROWTH = 0.25  # The same for the log size.
_TINY = 1e-6


def squared(vector: Tensor) -> Tensor:
    """As a complex number: the angle doubles."""
    x, y = vector.unbind(-1)
    return torch.stack([x * x - y * y, 2 * x * y], -1)


def sides(corners: Tensor) -> tuple[Tensor, Tensor]:
    first, second, third, fourth = corners.unbind(-2)
    return (second - first + third - fourth) / 2, (fourth - first + third - second) / 2


def log_length(vector: Tensor) -> Tensor:
    return (vector.square().sum(-1, keepdim=True) + _TINY).log() / 2


def to_corners(code: Tensor, box: Tensor) -> Tensor:
    """[..., 7] and the upright box to [..., 4, 2]."""
    centre, extent = geometry.to_centred(box).split(2, -1)
    shift, growth, stretch, fourfold = code.split([2, 1, 2, 2], -1)
    # Both vectors tell the angle, the first the better the longer the rectangle. Each has its own loss.
    x, y = (fourfold + squared(stretch)).detach().unbind(-1)
    angle = torch.atan2(y, x + _TINY) / 4
    along = torch.stack([angle.cos(), angle.sin()], -1)
    across = torch.stack([-angle.sin(), angle.cos()], -1)
    aspect = (stretch * squared(along)).sum(-1, keepdim=True).clamp(-8, 8)
    half = extent.prod(-1, keepdim=True).clamp(min=_TINY).sqrt() * (GROWTH * growth).clamp(-4, 4).exp() / 2
    a, b = along * half * (aspect / 2).exp(), across * half * (-aspect / 2).exp()
    return (centre + SHIFT * shift * extent)[..., None, :] + torch.stack([-a - b, a - b, a + b, b - a], -2)
