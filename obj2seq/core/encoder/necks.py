"""Necks: from the backbone's stages to the memory that everything else reads."""

import math
from functools import partial
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from obj2seq.core.config import Architecture
from obj2seq.core.part import BuildContext, Part
from obj2seq.layers.attention import Attention
from obj2seq.layers.blocks import AddNorm, ConvNorm, FeedForward
from obj2seq.layers.deformable import DeformableAttention
from obj2seq.layers.levels import Levels
from obj2seq.layers.roles import declare_role
from obj2seq.tasks.errors import UserError


class Neck(Part):
    """Turns the backbone's last `encoder.levels` stages into the memory. `model.encoder.kind` chooses it."""

    sort = "neck"

    def forward(self, stages: list[Tensor], shares: Tensor | None) -> tuple[Levels, Tensor | None]:
        """The memory, and optionally a position encoding [B, S, width] for dense attention to it.

        `stages` have `context.neck_channels`. Make the memory with `Levels.of(maps, shares)` from
        `context.memory_levels` maps [B, width, h, w], finest first.
        """
        raise NotImplementedError


class EncoderLayer(nn.Module):
    """Self-attention among tokens, dense or deformable, then a feed-forward."""

    def __init__(self, architecture: Architecture, deformable: bool) -> None:
        super().__init__()
        a = architecture
        self.attention = (
            DeformableAttention(a.width, a.heads, a.levels, a.points)
            if deformable
            else Attention(a.width, a.heads, a.dropout)
        )
        self.norm = AddNorm(a.width, a.dropout)
        self.feedforward = FeedForward(a.width, a.feedforward, a.dropout)

    def forward(self, memory: Levels, positions: Tensor, centres: Tensor) -> Levels:
        query = memory.tokens + positions
        if isinstance(self.attention, DeformableAttention):
            update = self.attention(query, centres, memory)
        else:
            update = self.attention(query, query, memory.tokens, memory.visible)
        return memory.with_tokens(self.feedforward(self.norm(memory.tokens, update)))


class TransformerNeck(Neck):
    """Layers of self-attention among the tokens of all levels."""

    dense: ClassVar[bool]

    def __init__(self, context: BuildContext, options: Any) -> None:
        super().__init__(context, options)
        architecture, channels = context.architecture, context.neck_channels
        width, settings = architecture.width, architecture.encoder
        self.recompute = settings.recompute
        convolutions = [nn.Conv2d(count, width, 1) for count in channels]
        if settings.extra_level:
            convolutions.append(nn.Conv2d(channels[-1], width, 3, 2, 1))
        self.projections = nn.ModuleList(
            nn.Sequential(
                convolution, *([] if self.dense else [nn.GroupNorm(math.gcd(32, width // 2), width)])
            )
            for convolution in convolutions
        )
        self.level_embedding = None if self.dense else nn.Parameter(torch.randn(len(convolutions), width))
        if self.level_embedding is not None:
            declare_role(self, "level_embedding", decay=True)
        self.layers = nn.ModuleList(
            EncoderLayer(architecture, not self.dense) for _ in range(settings.layers)
        )
        for convolution in [] if self.dense else convolutions:
            nn.init.xavier_uniform_(convolution.weight)
            nn.init.zeros_(convolution.bias)  # type: ignore[arg-type]

    def forward(self, stages: list[Tensor], shares: Tensor | None) -> tuple[Levels, Tensor | None]:
        inputs = [*stages, stages[-1]]
        memory = Levels.of([project(x) for project, x in zip(self.projections, inputs, strict=False)], shares)
        # DETR places a token at its cell's far corner, its successors at the centre.
        per_level = memory.sine_positions(shift=1.0 if self.dense else 0.5)
        if self.level_embedding is not None:
            embeddings = self.level_embedding.to(memory.tokens.dtype)
            per_level = [sines + own for sines, own in zip(per_level, embeddings, strict=True)]
        positions, centres = torch.cat(per_level, 1), memory.centres()
        recompute = self.recompute and memory.tokens.requires_grad
        for layer in self.layers:
            run = partial(checkpoint, layer, use_reentrant=False) if recompute else layer
            memory = run(memory, positions, centres)
        return memory, positions


class DenseNeck(TransformerNeck):
    """DETR's encoder, in which every token attends to every other."""

    name = "dense"
    dense = True


class DeformableNeck(TransformerNeck):
    """The encoder of Deformable DETR and of the paper."""

    name = "deformable"
    dense = False


class LightNeck(Neck):
    """Attention on the coarsest level only, then convolutions down the pyramid and up again."""

    name = "light"

    def __init__(self, context: BuildContext, options: Any) -> None:
        super().__init__(context, options)
        architecture, channels = context.architecture, context.neck_channels
        if architecture.encoder.extra_level:
            raise UserError("model.encoder.extra_level: the light neck has no extra level.")
        width = architecture.width
        self.projections = nn.ModuleList(ConvNorm(count, width, active=False) for count in channels)
        self.layers = nn.ModuleList(
            EncoderLayer(architecture, deformable=False) for _ in range(architecture.encoder.layers)
        )
        self.descend = nn.ModuleList(self._mixer(width) for _ in channels[1:])
        self.ascend = nn.ModuleList(self._mixer(width) for _ in channels[1:])

    @staticmethod
    def _mixer(width: int) -> nn.Module:
        return nn.Sequential(ConvNorm(width, width // 2, 3), ConvNorm(width // 2, width, 3, active=False))

    def forward(self, stages: list[Tensor], shares: Tensor | None) -> tuple[Levels, Tensor | None]:
        maps = [project(stage) for project, stage in zip(self.projections, stages, strict=True)]
        top = Levels.of(maps[-1:], shares)
        positions, centres = top.coarsest_positions(), top.centres()
        for layer in self.layers:
            top = layer(top, positions, centres)
        maps[-1] = top.maps()[0].to(maps[0].dtype)
        for level in reversed(range(len(maps) - 1)):
            merged = maps[level] + F.interpolate(maps[level + 1], maps[level].shape[2:])
            maps[level] = merged + self.descend[level](merged)
        for level in range(1, len(maps)):
            finer = maps[level - 1]
            pooled = finer if finer.shape == maps[level].shape else F.avg_pool2d(finer, 2, ceil_mode=True)
            if not torch.compiler.is_exporting() and pooled.shape != maps[level].shape:
                # Some backbones round an odd side down, or do not halve it.
                pooled = F.interpolate(finer, maps[level].shape[2:], mode="area")
            merged = maps[level] + pooled
            maps[level] = merged + self.ascend[level - 1](merged)
        memory = Levels.of(maps, shares)
        tokens = F.layer_norm(memory.tokens, memory.tokens.shape[-1:])
        return memory.with_tokens(tokens.to(memory.tokens.dtype)), None  # CUDA's autocast gives float32.
