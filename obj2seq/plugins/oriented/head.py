"""The head that finds a rectangle from the features under its upright box."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from obj2seq.plugins.detection import RegionFeatures, cell_centres, enlarged, in_region
from obj2seq.plugins.oriented.code import GROWTH, SHIFT, WIDTH, log_length, squared, to_corners
from obj2seq.tasks import Estimate, Head, HeadSizes, View, geometry

GRID_SIDE = 12


class Grid(NamedTuple):
    """What the head leaves for `inside_loss`."""

    logits: Tensor  # [..., cells], of each cell lying inside the rectangle
    region: Tensor  # [..., 4], the box that the grid spans


def _from_moments(covered: Tensor, region: Tensor, box: Tensor) -> Tensor:
    """The code of the rectangle that has the mean and covariance of a grid, [M, cells]."""
    # Faint cells far from the object would weigh most in a covariance.
    weights = ((covered - 0.2).relu() + 1e-4)[..., None]
    weights = weights / weights.sum(1, keepdim=True)
    cells = in_region(cell_centres(GRID_SIDE, region.device), region)
    mean = (weights * cells).sum(1)
    cells = cells - mean[:, None]
    # A side of length s has the variance s^2 / 12, and so has a cell, which keeps both axes above zero.
    spread = (weights * cells.square()).sum((1, 2))[:, None] + geometry.area(region)[:, None] / (
        6 * GRID_SIDE**2
    )
    uneven = (weights * squared(cells)).sum(1) / spread
    ratio = log_length(uneven).exp().clamp(max=0.999)
    stretch = uneven / ratio * ((1 + ratio) / (1 - ratio)).log() / 2
    centre, extent = geometry.to_centred(box).split(2, -1)
    growth = (6 * spread * (1 - ratio.square()).sqrt() / (extent[:, :1] * extent[:, 1:])).log() / 2
    fourfold = squared(stretch) / (stretch.square().sum(-1, keepdim=True) + 0.1)
    return torch.cat([(mean - centre) / (SHIFT * extent), growth / GROWTH, stretch, fourfold], -1)


class OrientedHead(Head):
    """Marks the rectangle's cells on a grid over the box, takes their moments, and corrects those."""

    def __init__(self, sizes: HeadSizes) -> None:
        super().__init__()
        self.features = RegionFeatures(sizes, GRID_SIDE)
        self.inside = nn.Linear(self.features.channels, 1)
        self.layout = nn.Linear(GRID_SIDE**2 + WIDTH + 1, sizes.width)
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
