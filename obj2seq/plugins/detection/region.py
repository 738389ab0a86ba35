"""A small grid of features over each object's box, for heads that need to see where things are in it."""

import torch
from torch import Tensor, nn

from obj2seq.tasks import HeadSizes, View, geometry


def enlarged(box: Tensor, factor: float) -> Tensor:
    """Boxes grown about their centres, and at least a pixel wide and high."""
    centred = geometry.to_centred(box)
    return geometry.from_centred(torch.cat([centred[..., :2], (centred[..., 2:] * factor).clamp(min=1)], -1))


def cell_centres(side: int, device: torch.device) -> Tensor:
    """The centres (x, y) of a grid over the unit square, row by row: [side * side, 2]."""
    steps = (torch.arange(side, dtype=torch.float32, device=device) + 0.5) / side
    x, y = steps[None, :].expand(side, side), steps[:, None].expand(side, side)
    return torch.stack([x, y], -1).flatten(0, 1)


def in_region(unit: Tensor, region: Tensor) -> Tensor:
    """Points [..., N, 2] of the unit square as pixels of the boxes `region`, [..., 4]."""
    return region[..., None, :2] + unit * (region[..., None, 2:] - region[..., None, :2])


class _Block(nn.Module):
    """Mixes cells that are `reach` apart, then neighbours. Its input is [M, side, side, width]."""

    def __init__(self, width: int, reach: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.object = nn.Linear(width, width)
        self.far = nn.Conv2d(width, width, 3, padding=reach, dilation=reach)
        self.near = nn.Conv2d(width, width, 3, padding=1)

    def forward(self, grid: Tensor, summary: Tensor) -> Tensor:
        told = self.norm(grid) + self.object(summary)[:, None, None]
        return grid + self.near(self.far(told.permute(0, 3, 1, 2)).relu()).permute(0, 2, 3, 1)


class RegionFeatures(nn.Module):
    """Samples a grid over a region, tells it which object is meant, and mixes neighbouring cells."""

    def __init__(self, sizes: HeadSizes, side: int) -> None:
        super().__init__()
        self.side = side
        self.channels = channels = min(64, max(32, sizes.width // 2))
        self.blocks = nn.ModuleList(_Block(sizes.width, 2 ** (index % 3)) for index in range(sizes.depth))
        self.reduce = nn.Linear(sizes.width, channels)
        self.norm = nn.LayerNorm(channels)
        self.position = nn.Parameter(0.1 * torch.randn(side * side, channels))
        self.object = nn.Linear(sizes.width, channels)
        self.mix = nn.Sequential(
            nn.Conv2d(channels, channels, 3, padding=1),
            nn.ReLU(),
            nn.Conv2d(channels, channels, 3, padding=1),
        )

    def forward(self, tokens: Tensor, view: View, region: Tensor) -> Tensor:
        """[M, side * side, channels] over the boxes `region`, [M, 4]."""
        sampled = view.sample(in_region(cell_centres(self.side, region.device), region))
        grid, summary = sampled.to(tokens.dtype).unflatten(1, (self.side, self.side)), tokens.mean(1)
        for block in self.blocks:
            grid = block(grid, summary)
        cells = self.norm(self.reduce(grid.flatten(1, 2))) + self.position + self.object(summary)[:, None]
        grid = cells.unflatten(1, (self.side, self.side)).permute(0, 3, 1, 2)
        return cells + self.mix(grid).permute(0, 2, 3, 1).flatten(1, 2)
