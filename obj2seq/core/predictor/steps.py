"""The default predictor: a step decodes a whole field.

A field's tokens attend to each other, to the earlier fields and to the image. A kind may ask for several
passes, in which each token samples where it last pointed.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from obj2seq.core.config import PredictorSettings
from obj2seq.core.detections import Detector, Features
from obj2seq.core.predictor.part import Chosen, Decoded, Part, Rows, module_key, spread, take
from obj2seq.layers.attention import Attention
from obj2seq.layers.blocks import MLP, AddNorm, ExactMLP, FeedForward
from obj2seq.layers.deformable import DeformableAttention, sample_points, without_padding
from obj2seq.layers.levels import Levels, sines
from obj2seq.tasks import geometry
from obj2seq.tasks.head import Estimate, Head, HeadSizes, View
from obj2seq.tasks.kind import Kind
from obj2seq.tasks.schema import Field

_POINTS = 4
_CLOSE_UP = 0.25
"""The share of its box that a token sees around the place it points at."""


class LinearHead(Head):
    def __init__(self, kind: Kind, width: int) -> None:
        super().__init__()
        self.kind = kind
        self.read = ExactMLP(width, kind.width).start_at()

    def forward(self, tokens: Tensor, view: View, previous: Estimate | None) -> Estimate:
        logits = self.read(tokens)
        return Estimate(self.kind.decode(logits, view.frame), logits)


class Pass(nn.Module):
    def __init__(self, settings: PredictorSettings, levels: int) -> None:
        super().__init__()
        width = settings.width
        self.place = nn.Linear(2, width)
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
        centre, size = box.chunk(2, -1)
        if look_at is not None:
            box = torch.cat([look_at / view.frame.size[:, None], size * _CLOSE_UP], -1)
        tokens = tokens + self.place(((box[..., :2] - centre) / size.clamp(min=1e-4)).to(tokens.dtype))
        tokens = self.cross_norm(tokens, self.cross_attention(tokens, box, pyramid, view.image))
        seen, visible = tokens, None
        if earlier:
            summaries, has = (torch.stack(column, 1) for column in zip(*earlier, strict=True))
            seen, visible = torch.cat([tokens, summaries], 1), F.pad(has, (tokens.shape[1], 0), value=True)
        return self.feedforward(self.self_norm(tokens, self.self_attention(tokens, seen, seen, visible)))


class Step(nn.Module):
    """All the weights of one field, so that adding another changes none of them."""

    def __init__(self, kind: Kind, settings: PredictorSettings, detector: Detector) -> None:
        super().__init__()
        width = settings.width
        self.heads = settings.heads
        self.stages = range(max(detector.finer_stages - settings.fine_levels, 0), detector.finer_stages)
        channels = [detector.backbone_channels[stage] for stage in self.stages] + [
            detector.width
        ] * detector.levels
        self.projections = nn.ModuleList(nn.Linear(count, width) for count in channels)
        self.embedding = nn.Parameter(torch.randn(kind.tokens, width))
        self.from_query = nn.Linear(detector.width, width)
        self.from_box = MLP(width, width, width)
        sizes = HeadSizes(width, detector.width, detector.backbone_channels, settings.depth)
        self.head = kind.head(sizes) or LinearHead(kind, width)
        self.passes = nn.ModuleList(Pass(settings, len(channels)) for _ in range(self.head.passes))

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
        place = sines(chosen.box * 8, self.embedding.shape[1] // 4, temperature=32).flatten(1)
        start = self.from_query(chosen.features) + self.from_box(place.to(self.embedding.dtype))
        tokens = start[:, None] + self.embedding
        estimates: list[Estimate] = []
        for attend in self.passes:
            previous = estimates[-1].map(Tensor.detach) if estimates else None
            tokens = attend(tokens, previous.look_at if previous else None, earlier, view, pyramid)
            estimates.append(self.head(tokens, view, previous))
        return estimates, tokens.detach().mean(1)


class FieldSteps(Part):
    looks_from_box = True

    def __init__(
        self, settings: PredictorSettings, fields: dict[str, Field], layers: range, detector: Detector
    ) -> None:
        super().__init__(fields, layers)
        self.steps = nn.ModuleDict(
            {module_key(n): Step(f.kind, settings, detector) for n, f in fields.items()}
        )

    def forward(self, chosen: Chosen, features: Features, plan: dict[str, Rows]) -> dict[str, Decoded]:
        decoded = {}
        earlier: list[tuple[Tensor, Tensor]] = []
        for name, rows in plan.items():
            own = [(take(summary, rows), take(has, rows)) for summary, has in earlier]
            estimates, summary = self.steps[module_key(name)](chosen.take(rows), features, own)
            decoded[name] = Decoded(rows, estimates)
            earlier.append((spread(summary, rows, chosen.image.shape[0]), self.has(name, chosen.classes)))
        return decoded
