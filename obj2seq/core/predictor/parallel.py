"""Decoding a whole field at once, which is the default.

A field's tokens attend to each other, to the earlier fields and to the image. A kind may ask for several
passes, in which each token samples where it last pointed.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from obj2seq.core.config import PredictorSettings
from obj2seq.core.detections import Chosen, Features
from obj2seq.core.part import BuildContext
from obj2seq.core.predictor.fields import Decoded, FieldPredictor, module_key
from obj2seq.core.tensors import Rows, spread, take
from obj2seq.layers.attention import Attention
from obj2seq.layers.blocks import MLP, AddNorm, FeedForward, Float32MLP
from obj2seq.layers.deformable import DeformableAttention, sample_points, without_padding
from obj2seq.layers.levels import Levels, sines
from obj2seq.tasks import geometry
from obj2seq.tasks.head import Estimate, Head, HeadSizes, View
from obj2seq.tasks.kind import Kind

_POINTS = 4
_CLOSE_UP = 0.25
"""The share of its box that a token sees around the place it points at."""


class LinearHead(Head):
    def __init__(self, kind: Kind, width: int) -> None:
        super().__init__()
        self.kind = kind
        self.read = Float32MLP(width, kind.width).start_at()

    def forward(self, tokens: Tensor, view: View, previous: Estimate | None) -> Estimate:
        logits = self.read(tokens)
        return Estimate(self.kind.decode(logits, view.frame), logits)


class Pass(nn.Module):
    """A field's tokens sample the image, then attend to each other and to the earlier fields."""

    def __init__(self, settings: PredictorSettings, levels: int, first: bool) -> None:
        super().__init__()
        width = settings.width
        self.position = nn.Linear(2, width)
        # In the first pass every token is at its box's centre, so only the bias has an effect.
        self.position.weight.requires_grad_(not first)
        self.cross_attention = DeformableAttention(
            width, settings.heads, levels, _POINTS, project_values=False
        )
        self.cross_norm = AddNorm(width)
        self.self_attention = Attention(width, settings.heads)
        self.self_norm = AddNorm(width)
        self.feedforward = FeedForward(width, 2 * width)

    def forward(
        self,
        tokens: Tensor,
        look_at: Tensor | None,
        earlier: list[tuple[Tensor, Tensor]],
        view: View,
        pyramid: Levels,
    ) -> Tensor:
        box = geometry.to_unit(view.frame.box, view.frame.size)[:, None].expand(-1, tokens.shape[1], -1)
        if look_at is None:
            tokens = tokens + self.position.bias
        else:
            centre, size = box.chunk(2, -1)
            point = look_at / view.frame.size[:, None]
            tokens = tokens + self.position(((point - centre) / size.clamp(min=1e-4)).to(tokens.dtype))
            box = torch.cat([point, size * _CLOSE_UP], -1)
        tokens = self.cross_norm(tokens, self.cross_attention(tokens, box, pyramid, view.image))
        seen, visible = tokens, None
        if earlier:
            summaries, has = (torch.stack(column, 1) for column in zip(*earlier, strict=True))
            seen, visible = torch.cat([tokens, summaries], 1), F.pad(has, (tokens.shape[1], 0), value=True)
        return self.feedforward(self.self_norm(tokens, self.self_attention(tokens, seen, seen, visible)))


class FieldTransformer(nn.Module):
    """All the weights of one field, so that adding another changes none of them."""

    def __init__(self, kind: Kind, context: BuildContext, first: bool) -> None:
        super().__init__()
        settings, query_width = context.architecture.predictor, context.architecture.width
        width, self.heads = settings.width, settings.heads
        self.stages = range(max(context.finer_stages - settings.fine_levels, 0), context.finer_stages)
        channels = [context.backbone_channels[stage] for stage in self.stages]
        channels += [query_width] * context.memory_levels
        self.projections = nn.ModuleList(nn.Linear(count, width) for count in channels)
        self.embedding = nn.Parameter(torch.randn(kind.tokens, width))
        self.from_query = nn.Linear(query_width, width)
        self.from_box = MLP(width, width, width)
        sizes = HeadSizes(width, query_width, context.backbone_channels, settings.depth)
        self.head = kind.head(sizes) or LinearHead(kind, width)
        self.passes = nn.ModuleList(
            Pass(settings, len(channels), first=index == 0) for index in range(self.head.passes)
        )
        if first and kind.tokens == 1:
            # A lone token has only itself to attend to, so its query and key have no effect.
            for module in self.modules():
                if isinstance(module, Pass):
                    module.self_attention.query.requires_grad_(False)
                    module.self_attention.key.requires_grad_(False)

    def _pyramid(self, features: Features, memory: list[Tensor]) -> Levels:
        maps = [features.backbone[stage] for stage in self.stages] + memory
        projected = [
            project(level.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
            for project, level in zip(self.projections, maps, strict=True)
        ]
        pyramid = Levels.of(projected, Features.shares(features.images))
        tokens = F.layer_norm(pyramid.tokens, pyramid.tokens.shape[-1:]).to(pyramid.tokens.dtype)
        return without_padding(pyramid.with_tokens(tokens))

    def forward(
        self, chosen: Chosen, features: Features, earlier: list[tuple[Tensor, Tensor]]
    ) -> tuple[list[Estimate], Tensor]:
        """Each pass's estimate, and a summary of the field for later ones."""
        assert chosen.box is not None
        memory, frame = features.memory.maps(), chosen.frame(features)
        pyramid = self._pyramid(features, memory)

        def sample(points: Tensor) -> Tensor:
            return sample_points(pyramid, self.heads, points / frame.size[:, None], chosen.image)

        height, width = features.images.pixels.shape[2:]
        view = View(frame, chosen.image, chosen.features, sample, features.backbone, memory, (width, height))
        position = sines(chosen.box * 8, self.embedding.shape[1] // 4, temperature=32).flatten(1)
        start = self.from_query(chosen.features) + self.from_box(position.to(self.embedding.dtype))
        tokens = start[:, None] + self.embedding
        estimates: list[Estimate] = []
        for attend in self.passes:
            previous = estimates[-1].map(Tensor.detach) if estimates else None
            tokens = attend(tokens, previous.look_at if previous else None, earlier, view, pyramid)
            estimates.append(self.head(tokens, view, previous))
        return estimates, tokens.detach().mean(1)


class ParallelPredictor(FieldPredictor):
    """A small transformer for each field. It sees a summary of the fields before it."""

    looks_from_box = True

    def __init__(self, context: BuildContext, names: Sequence[str], layers: range) -> None:
        super().__init__(context.schema, names, layers)
        self.transformers = nn.ModuleDict(
            {
                module_key(name): FieldTransformer(field.kind, context, first=name == names[0])
                for name, field in self.fields.items()
            }
        )

    def forward(self, chosen: Chosen, features: Features, plan: dict[str, Rows]) -> dict[str, Decoded]:
        decoded = {}
        earlier: list[tuple[Tensor, Tensor]] = []
        for name, rows in plan.items():
            own = [(take(summary, rows), take(has, rows)) for summary, has in earlier]
            estimates, summary = self.transformers[module_key(name)](chosen.take(rows), features, own)
            decoded[name] = Decoded(rows, estimates)
            earlier.append((spread(summary, rows, chosen.image.shape[0]), self.has(name, chosen.classes)))
        return decoded
