"""Seven numbers for a rectangle that change smoothly with it, however its corners are numbered.

They are its centre (2) and log size (1), relative to the upright box; its log aspect ratio times the
direction of twice its angle (2); and the direction of four times its angle (2), which a square has too.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from obj2seq.plugins.detection import RegionFeatures, cell_centres, enlarged, in_region
from obj2seq.tasks import Estimate, Frame, Head, HeadSizes, View, geometry

WIDTH = 7

_SHIFT = 0.1  # The share of the box that a logit of 1 moves the centre by.
_GROWTH = 0.25  # The same for the log size.
_SIDE = 12
_TINY = 1e-6


class Grid(NamedTuple):
    """What the head leaves for `inside_loss`."""

    logits: Tensor  # [..., cells], of each cell lying inside the rectangle
    region: Tensor  # [..., 4], the box that the grid spans


def _squared(vector: Tensor) -> Tensor:
    """As a complex number: the angle doubles."""
    x, y = vector.unbind(-1)
    return torch.stack([x * x - y * y, 2 * x * y], -1)


def _sides(corners: Tensor) -> tuple[Tensor, Tensor]:
    first, second, third, fourth = corners.unbind(-2)
    return (second - first + third - fourth) / 2, (fourth - first + third - second) / 2


def _log_length(vector: Tensor) -> Tensor:
    return (vector.square().sum(-1, keepdim=True) + _TINY).log() / 2


def _log_size(corners: Tensor) -> Tensor:
    a, b = _sides(corners)
    return (_log_length(a) + _log_length(b)) / 2


def to_corners(code: Tensor, box: Tensor) -> Tensor:
    """[..., 7] and the upright box to [..., 4, 2]."""
    centre, extent = geometry.to_centred(box).split(2, -1)
    shift, growth, stretch, fourfold = code.split([2, 1, 2, 2], -1)
    # Both vectors tell the angle, the first the better the longer the rectangle. Each has its own loss.
    x, y = (fourfold + _squared(stretch)).detach().unbind(-1)
    angle = torch.atan2(y, x + _TINY) / 4
    along = torch.stack([angle.cos(), angle.sin()], -1)
    across = torch.stack([-angle.sin(), angle.cos()], -1)
    aspect = (stretch * _squared(along)).sum(-1, keepdim=True).clamp(-8, 8)
    half = extent.prod(-1, keepdim=True).clamp(min=_TINY).sqrt() * (_GROWTH * growth).clamp(-4, 4).exp() / 2
    a, b = along * half * (aspect / 2).exp(), across * half * (-aspect / 2).exp()
    return (centre + _SHIFT * shift * extent)[..., None, :] + torch.stack([-a - b, a - b, a + b, b - a], -2)


def place_loss(estimate: Estimate, truth: Tensor, frame: Frame) -> Tensor:
    """The centre's distance in units of the true size, and the error of the log size."""
    true_size = _log_size(truth)
    apart = (estimate.value.mean(-2) - truth.mean(-2)) / true_size.exp().clamp(min=1)
    return apart.abs().sum(-1) + (_log_size(estimate.value) - true_size)[..., 0].abs()


def shape_loss(estimate: Estimate, truth: Tensor, frame: Frame) -> Tensor:
    """The distance of the four numbers that hold aspect ratio and angle."""
    assert estimate.logits is not None
    a, b = _sides(truth)
    twofold = F.normalize(_squared(a) - _squared(b), dim=-1)
    target = torch.cat([(_log_length(a) - _log_length(b)) * twofold, _squared(twofold)], -1)
    return (estimate.logits[..., 0, 3:] - target).abs().sum(-1)


def inside_loss(estimate: Estimate, truth: Tensor, frame: Frame) -> Tensor:
    """Cross-entropy of the head's grid to how much of each cell the true rectangle covers."""
    if not estimate.extras:
        return 0 * (estimate.value - truth)[..., 0, 0]
    assert isinstance(estimate.extras, Grid)
    logits, region = estimate.extras.logits, estimate.extras.region
    cells = in_region(cell_centres(_SIDE, region.device), region) - truth.mean(-2, keepdim=True)
    step = geometry.area(region).sqrt()[..., None] / _SIDE
    covered = torch.ones_like(cells[..., 0])
    for side in _sides(truth):
        length = _log_length(side).exp()
        depth = length / 2 - (cells * side[..., None, :]).sum(-1).abs() / length
        covered = covered * (0.5 + depth / step).clamp(0, 1)
    return F.binary_cross_entropy_with_logits(logits.expand_as(covered), covered, reduction="none").mean(-1)


def _from_moments(covered: Tensor, region: Tensor, box: Tensor) -> Tensor:
    """The code of the rectangle that has the mean and covariance of a grid, [M, cells]."""
    # Faint cells far from the object would weigh most in a covariance.
    weights = ((covered - 0.2).relu() + 1e-4)[..., None]
    weights = weights / weights.sum(1, keepdim=True)
    cells = in_region(cell_centres(_SIDE, region.device), region)
    mean = (weights * cells).sum(1)
    cells = cells - mean[:, None]
    # A side of length s has the variance s^2 / 12, and so has a cell, which keeps both axes above zero.
    spread = (weights * cells.square()).sum((1, 2))[:, None] + geometry.area(region)[:, None] / (6 * _SIDE**2)
    uneven = (weights * _squared(cells)).sum(1) / spread
    ratio = _log_length(uneven).exp().clamp(max=0.999)
    stretch = uneven / ratio * ((1 + ratio) / (1 - ratio)).log() / 2
    centre, extent = geometry.to_centred(box).split(2, -1)
    growth = (6 * spread * (1 - ratio.square()).sqrt() / (extent[:, :1] * extent[:, 1:])).log() / 2
    fourfold = _squared(stretch) / (stretch.square().sum(-1, keepdim=True) + 0.1)
    return torch.cat([(mean - centre) / (_SHIFT * extent), growth / _GROWTH, stretch, fourfold], -1)


class OrientedHead(Head):
    """Marks the rectangle's cells on a grid over the box, takes their moments, and corrects those."""

    def __init__(self, sizes: HeadSizes) -> None:
        super().__init__()
        self.features = RegionFeatures(sizes, _SIDE)
        self.inside = nn.Linear(self.features.channels, 1)
        self.layout = nn.Linear(_SIDE**2 + WIDTH + 1, sizes.width)
        self.correction = nn.Sequential(
            nn.Linear(sizes.width, sizes.width), nn.ReLU(), last := nn.Linear(sizes.width, WIDTH)
        )
        nn.init.zeros_(last.weight)
        nn.init.zeros_(last.bias)

    def forward(self, tokens: Tensor, view: View, previous: Estimate | None) -> Estimate:
        box = enlarged(view.frame.box.detach(), 1)
        region = enlarged(box, 1.25)
        logits = self.inside(self.features(tokens, view, region))[..., 0].float()
        covered = logits.detach().sigmoid()
        start = _from_moments(covered, region, box)
        width, height = (box[:, 2:] - box[:, :2]).split(1, -1)
        seen = self.layout(torch.cat([covered - 0.5, start, (width / height).log()], -1).to(tokens.dtype))
        code = start + self.correction(tokens[:, 0] + seen).float()
        return Estimate(to_corners(code, box), code[:, None], extras=Grid(logits, region))
