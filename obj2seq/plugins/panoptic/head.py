"""DETR's mask head: each object's attention maps over the image, upsampled by an FPN-style decoder."""

from collections.abc import Callable
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from obj2seq.plugins.detection import cell_centres, enlarged, in_region
from obj2seq.plugins.masks import patches
from obj2seq.plugins.masks.head import MaskExtras
from obj2seq.tasks import Estimate, Frame, Head, HeadSizes, View

HEADS = 8
STAGES = 3
_LEAST_CHANNELS = 16
_PLACE_CHANNELS = 5
_PIXELS_AT_ONCE = 2**26
"""Each object has maps of the whole canvas, so prediction limits their number times its pixels."""


def _block(inputs: int, outputs: int) -> nn.Sequential:
    groups = max(count for count in range(1, 9) if outputs % count == 0)
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, padding=1), nn.GroupNorm(groups, outputs), nn.ReLU())


def _cell_starts(level: Tensor, canvas: tuple[int, int]) -> tuple[Tensor, Tensor]:
    """The pixels at which a level's columns and rows begin."""
    height, width = level.shape[-2:]
    columns, rows = (torch.arange(n, dtype=torch.float32, device=level.device) for n in (width, height))
    return columns * canvas[0] / width, rows * canvas[1] / height


class _Guide(nn.Module):
    """Tells a level's cells which object is meant and where they lie in its box.

    The attention maps alone take DETR tens of epochs to learn that.
    """

    def __init__(self, width: int, channels: int) -> None:
        super().__init__()
        self.token = nn.Linear(width, 2 * channels)
        self.place = nn.Conv2d(_PLACE_CHANNELS, channels, 1, bias=False)

    def forward(self, level: Tensor, tokens: Tensor, view: View) -> Tensor:
        x0, y0, x1, y1 = enlarged(view.frame.box.detach(), 1)[:, :, None, None, None].unbind(1)
        columns, rows = _cell_starts(level, view.canvas)
        x = (2 * columns + view.canvas[0] / level.shape[-1] - x0 - x1) / (x1 - x0)
        y = (2 * rows[:, None] + view.canvas[1] / level.shape[-2] - y0 - y1) / (y1 - y0)
        x, y = torch.broadcast_tensors(x.clamp(-1.5, 1.5), y.clamp(-1.5, 1.5))
        place = torch.cat([x, y, x.abs(), y.abs(), torch.maximum(x.abs(), y.abs())], 1)
        gain, shift = self.token(tokens[:, 0])[..., None, None].chunk(2, 1)
        return level * (1 + gain) + shift + self.place(place.to(tokens.dtype))


class AttentionMapHead(Head):
    """Decodes from the backbone's coarsest level up through as many as three finer ones."""

    def __init__(
        self, sizes: HeadSizes, side: int, region: Callable[[Frame], Tensor], published: bool
    ) -> None:
        super().__init__()
        self.side, self.region = side, region
        width, (coarsest, *finer) = sizes.query_width, sizes.backbone[::-1][: STAGES + 1]
        channels = [max(width >> n, 1 if published else _LEAST_CHANNELS) for n in range(1, len(finer) + 2)]
        self.query = nn.Linear(width, width)
        self.key = nn.Linear(width, width)
        self.projection = nn.Conv2d(coarsest, width, 1)
        self.stem = nn.Sequential(_block(width + HEADS, width + HEADS), _block(width + HEADS, channels[0]))
        self.adapters = nn.ModuleList(nn.Conv2d(a, b, 1) for a, b in zip(finer, channels, strict=False))
        self.guides = nn.ModuleList([] if published else (_Guide(sizes.width, c) for c in channels[:-1]))
        self.stages = nn.ModuleList(map(_block, channels, channels[1:]))
        self.output = nn.Conv2d(channels[-1], 1, 3, padding=1)

    def _attention(self, view: View, dtype: torch.dtype) -> Tensor:
        """[M, HEADS, h, w], which sums to 1 over all heads and the cells of the object's image."""
        memory = view.memory[-1].to(dtype)
        keys = self.key(memory.permute(0, 2, 3, 1)).unflatten(-1, (HEADS, -1)).index_select(0, view.image)
        query = self.query(view.query.to(dtype)).unflatten(-1, (HEADS, -1))
        scores = (keys * query[:, None, None]).sum(-1).float() * query.shape[-1] ** -0.5
        columns, rows = _cell_starts(memory, view.canvas)
        width, height = view.frame.size[:, :, None, None].unbind(1)
        padding = (columns >= width) | (rows[:, None] >= height)
        scores = scores.masked_fill(padding[..., None], -torch.inf).permute(0, 3, 1, 2)
        return scores.flatten(1).softmax(1).view(scores.shape).to(dtype)

    def maps(self, tokens: Tensor, view: View) -> Tensor:
        """Each object's mask logits over the whole canvas, [M, 1, h, w] of the finest level used."""
        coarsest, *finer = (level.to(tokens.dtype) for level in view.backbone[::-1][: STAGES + 1])
        attention = F.interpolate(self._attention(view, tokens.dtype), coarsest.shape[-2:])
        maps = self.stem(torch.cat([self.projection(coarsest).index_select(0, view.image), attention], 1))
        for number, level in enumerate(finer):
            lateral = self.adapters[number](level).index_select(0, view.image)
            maps = lateral + F.interpolate(maps, lateral.shape[-2:])
            maps = self.stages[number](self.guides[number](maps, tokens, view) if self.guides else maps)
        return self.output(maps).float()

    def _read_maps(self, tokens: Tensor, view: View, grid: Tensor, rows: slice) -> Tensor:
        frame = view.frame.map(lambda tensor: tensor[rows])
        own = replace(view, frame=frame, image=view.image[rows], query=view.query[rows])
        maps = self.maps(tokens[rows], own)
        return F.grid_sample(maps, grid[rows], padding_mode="border", align_corners=False).flatten(1)

    def forward(self, tokens: Tensor, view: View, previous: Estimate | None) -> Estimate:
        region = self.region(view.frame)
        x, y = in_region(cell_centres(self.side, region.device), region).unbind(-1)
        grid = 2 * torch.stack([x / view.canvas[0], y / view.canvas[1]], -1)[:, None] - 1
        parts = [slice(None)]
        if not torch.is_grad_enabled() and not torch.compiler.is_exporting():
            step = max(_PIXELS_AT_ONCE // (view.canvas[0] * view.canvas[1]), 1)
            parts = [slice(start, start + step) for start in range(0, len(tokens), step)] or parts
        logits = torch.cat([self._read_maps(tokens, view, grid, rows) for rows in parts])
        return Estimate(patches.over_box(region, logits.sigmoid()), extras=MaskExtras(logits))
