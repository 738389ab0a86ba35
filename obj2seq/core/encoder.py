"""Encoders: from the backbone's stages to the memory that everything else reads."""

import math
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from obj2seq.core.backbone import Backbone
from obj2seq.core.config import Architecture
from obj2seq.core.detections import Features
from obj2seq.layers.attention import Attention
from obj2seq.layers.blocks import AddNorm, ConvNorm, FeedForward
from obj2seq.layers.deformable import DeformableAttention
from obj2seq.layers.levels import Levels
from obj2seq.layers.roles import declare_role
from obj2seq.tasks.errors import UserError
from obj2seq.tasks.objects import Images


class EncoderLayer(nn.Module):
    """Self-attention among tokens, dense or deformable, then a feed-forward."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        a = architecture
        self.attention = (
            DeformableAttention(a.width, a.heads, a.levels, a.points)
            if a.encoder.kind == "deformable"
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


class TransformerNeck(nn.Module):
    """The encoders of DETR (dense) and of Deformable DETR and the paper."""

    def __init__(self, architecture: Architecture, channels: tuple[int, ...]) -> None:
        super().__init__()
        width, settings = architecture.width, architecture.encoder
        self.dense, self.recompute = settings.kind == "dense", settings.recompute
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
        self.layers = nn.ModuleList(EncoderLayer(architecture) for _ in range(settings.layers))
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


class LightNeck(nn.Module):
    """Attention on the coarsest level only, then convolutions down the pyramid and up again."""

    def __init__(self, architecture: Architecture, channels: tuple[int, ...]) -> None:
        super().__init__()
        width = architecture.width
        self.projections = nn.ModuleList(ConvNorm(count, width, active=False) for count in channels)
        self.layers = nn.ModuleList(EncoderLayer(architecture) for _ in range(architecture.encoder.layers))
        self.descend = nn.ModuleList(self._mixer(width) for _ in channels[1:])
        self.ascend = nn.ModuleList(self._mixer(width) for _ in channels[1:])

    @staticmethod
    def _mixer(width: int) -> nn.Module:
        return nn.Sequential(ConvNorm(width, width // 2, 3), ConvNorm(width // 2, width, 3, active=False))

    def forward(self, stages: list[Tensor], shares: Tensor | None) -> tuple[Levels, Tensor | None]:
        maps = [project(stage) for project, stage in zip(self.projections, stages, strict=True)]
        top = Levels.of(maps[-1:], shares)
        positions, centres = top.sine_positions()[0], top.centres()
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
        return memory.with_tokens(F.layer_norm(memory.tokens, memory.tokens.shape[-1:])), None


class Encoder(nn.Module):
    def __init__(self, architecture: Architecture, pretrained: bool) -> None:
        super().__init__()
        self.backbone = Backbone(architecture.backbone, pretrained)
        self.levels = architecture.encoder.levels
        if self.levels > len(self.backbone.channels):
            raise UserError(
                f"model.encoder.levels: the backbone has only {len(self.backbone.channels)} stages."
            )
        neck = LightNeck if architecture.encoder.kind == "light" else TransformerNeck
        self.neck = neck(architecture, self.backbone.channels[-self.levels :])

    def forward(self, images: Images) -> Features:
        stages = self.backbone(images)
        memory, positions = self.neck(stages[-self.levels :], Features.shares(images))
        return Features(images, stages, memory, positions)
