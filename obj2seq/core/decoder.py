"""The object decoder: groups of queries attend among themselves and to the memory."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from obj2seq.core.config import Architecture
from obj2seq.core.detections import Features, Finish, Groups, Queries
from obj2seq.core.indicator import PromptScore
from obj2seq.core.proposals import Seeds
from obj2seq.core.scoring import ClassScores, joint_logit
from obj2seq.layers.attention import Attention
from obj2seq.layers.blocks import MLP, AddNorm, ExactMLP, FeedForward
from obj2seq.layers.deformable import DeformableAttention
from obj2seq.layers.roles import declare_role

_EDGE = 1e-5


def reference_logits(reference: Tensor) -> Tensor:
    """What a box's four logits are added to: those of a reference box, or of a point and two zeros."""
    logits = reference.logit(_EDGE)
    return logits if reference.shape[-1] == 4 else torch.cat([logits, torch.zeros_like(logits)], -1)


@dataclass(frozen=True)
class Prompted:
    """What the indicator and the proposals tell the decoder about each group's class."""

    feature: Tensor  # [P, width]
    logit: Tensor  # [P]
    seeds: Seeds | None


class DecoderLayer(nn.Module):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        a = architecture
        self.self_attention = Attention(a.width, a.heads, a.dropout)
        self.self_norm = AddNorm(a.width, a.dropout)
        self.cross_attention = (
            Attention(a.width, a.heads, a.dropout)
            if a.decoder.source == "slots"
            else DeformableAttention(a.width, a.heads, a.levels, a.points)
        )
        self.cross_norm = AddNorm(a.width, a.dropout)
        self.feedforward = FeedForward(a.width, a.feedforward, a.dropout)

    def forward(
        self, queries: Tensor, positions: Tensor | None, reference: Tensor, features: Features, groups: Groups
    ) -> Tensor:
        memory = features.memory
        placed = queries if positions is None else queries + positions
        queries = self.self_norm(queries, self.self_attention(placed, placed, queries))
        placed = queries if positions is None else queries + positions
        if isinstance(self.cross_attention, DeformableAttention):
            update = self.cross_attention(placed, reference, memory, groups.image)
        else:
            keys = memory.tokens if features.positions is None else memory.tokens + features.positions
            update = self.cross_attention(placed, keys, memory.tokens, memory.visible)
        return self.feedforward(self.cross_norm(queries, update))


class Decoder(nn.Module):
    def __init__(self, architecture: Architecture, classes: int) -> None:
        super().__init__()
        self.settings, self.scoring, width = architecture.decoder, architecture.scoring, architecture.width
        source, queries = self.settings.source, self.settings.queries
        self.layers = nn.ModuleList(DecoderLayer(architecture) for _ in range(self.settings.layers))
        self.patterns = nn.Parameter(torch.randn(queries, width)) if source == "points" else None
        self.places = None if source == "proposals" else nn.Parameter(torch.randn(queries, width))
        self.reference = ExactMLP(width, 2) if source == "points" else None
        if self.reference is not None:
            declare_role(self.reference, speed="sampling")
            nn.init.xavier_uniform_(self.reference.get_parameter("layers.0.weight"))
            nn.init.zeros_(self.reference.get_parameter("layers.0.bias"))
        placed_by_box = source == "proposals" and self.settings.query_positions
        self.place_box = MLP(4, width, width) if placed_by_box else None
        self.norm = nn.LayerNorm(width) if source == "slots" else nn.Identity()

        heads = range(self.settings.layers if self.settings.refine else 1)
        self.scores, self.boxes = nn.ModuleList(), nn.ModuleList()
        for head in heads:
            if self.scoring.kind == "objectness":
                self.scores.append(PromptScore(width, None if source == "proposals" else 0.01))
            elif not self.scoring.per_class:
                self.scores.append(ClassScores(width, classes, self.scoring))
            if not architecture.box_in_sequence:
                box = ExactMLP(width, width, width, 4)
                size = -2.0 if source == "points" and head == 0 else 0.0
                self.boxes.append(box if source == "slots" else box.start_at(0, 0, size, size))

    def _start(self, groups: Groups, prompted: Prompted | None) -> tuple[Tensor, Tensor]:
        """The first layer's queries and references."""
        if prompted is not None and prompted.seeds is not None:
            return prompted.seeds.features + prompted.feature[:, None], prompted.seeds.box
        assert self.places is not None
        shape = (groups.image.shape[0], -1, -1)
        if self.patterns is None or self.reference is None:
            centre = torch.full_like(self.places[:, :2], 0.5, dtype=torch.float32)
            return torch.zeros_like(self.places).expand(shape), centre.expand(shape)
        queries = (
            self.patterns.expand(shape) if prompted is None else self.patterns + prompted.feature[:, None]
        )
        return queries, self.reference(self.places).sigmoid().expand(shape)

    def _answer(self, index: int, queries: Tensor, reference: Tensor, prompted: Prompted | None) -> Queries:
        head = index if self.settings.refine else 0
        logits = box = None
        if self.scores and prompted is None:
            logits = self.scores[head](queries)
        elif self.scores and prompted is not None:
            logits = self.scores[head](queries, prompted.feature[:, None])[..., None]
            logits = logits if prompted.seeds is None else logits + prompted.seeds.logits[..., None]
        if self.boxes:
            change = self.boxes[head](queries)
            if self.settings.source == "proposals":
                # Relative to the box's own size, so that small and large objects are equally easy.
                shift, growth = (change * 0.2).chunk(2, -1)
                centre, size = reference.chunk(2, -1)
                box = torch.cat([centre + shift * size, size * growth.clamp(max=2).exp()], -1)
            else:
                box = (change + reference_logits(reference)).sigmoid()
        return Queries(queries, reference, logits, box)

    def forward(
        self, features: Features, groups: Groups, prompted: Prompted | None, finish: Finish, every_layer: bool
    ) -> list[Queries]:
        queries, reference = self._start(groups, prompted)
        positions = self.places if self.settings.query_positions else None
        answers = []
        for index, layer in enumerate(self.layers):
            if self.place_box is not None:
                positions = self.place_box((reference * 4 - 2).to(queries.dtype))
            queries = layer(queries, positions, reference, features, groups)
            last, between = index == len(self.layers) - 1, self.settings.norm_between
            queries = self.norm(queries) if between else queries
            reported = every_layer or last
            if not reported and not self.settings.refine:
                continue
            normed = queries if between and not last else self.norm(queries)
            answer = finish(index, self._answer(index, normed, reference, prompted), features, groups)
            if self.settings.refine and answer.box is not None:
                reference = answer.box.detach()
            if reported:
                if prompted is not None and self.scoring.class_probability:
                    assert answer.logits is not None
                    answer = replace(answer, logits=joint_logit(answer.logits, prompted.logit[:, None, None]))
                answers.append(answer)
        return answers
