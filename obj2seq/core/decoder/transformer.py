"""Transformer decoders. They differ in where their queries come from, and in how a layer moves a box."""

from typing import Any

import torch
from torch import Tensor, nn

from obj2seq.core.config import Architecture
from obj2seq.core.decoder.base import SMALL_BOX, Decoder, GroupPrompts, reference_logits
from obj2seq.core.detections import Features, Groups, Queries
from obj2seq.core.part import BuildContext
from obj2seq.core.score_heads import ClassScores, PromptScore
from obj2seq.core.tensors import clamped
from obj2seq.layers.attention import Attention
from obj2seq.layers.blocks import MLP, AddNorm, FeedForward, Float32MLP
from obj2seq.layers.deformable import DeformableAttention
from obj2seq.layers.roles import declare_role
from obj2seq.tasks.errors import UserError

_OBJECT_PRIOR = 0.01


class DecoderLayer(nn.Module):
    """Queries attend to those of their group, then to the memory."""

    def __init__(self, architecture: Architecture, dense: bool) -> None:
        super().__init__()
        a = architecture
        self.self_attention = Attention(a.width, a.heads, a.dropout)
        self.self_norm = AddNorm(a.width, a.dropout)
        self.cross_attention = (
            Attention(a.width, a.heads, a.dropout)
            if dense
            else DeformableAttention(a.width, a.heads, a.levels, a.points)
        )
        self.cross_norm = AddNorm(a.width, a.dropout)
        self.feedforward = FeedForward(a.width, a.feedforward, a.dropout)

    def forward(
        self,
        queries: Tensor,
        positions: Tensor | None,
        reference: Tensor,
        features: Features,
        groups: Groups,
        visible: Tensor | None,
    ) -> Tensor:
        memory = features.memory
        located = queries if positions is None else queries + positions
        queries = self.self_norm(queries, self.self_attention(located, located, queries, visible))
        located = queries if positions is None else queries + positions
        if isinstance(self.cross_attention, DeformableAttention):
            update = self.cross_attention(located, reference, memory, groups.image)
        else:
            keys = memory.tokens if features.positions is None else memory.tokens + features.positions
            update = self.cross_attention(located, keys, memory.tokens, memory.visible)
        return self.feedforward(self.cross_norm(queries, update))


class TransformerDecoder(Decoder):
    """The layers and heads that our three decoders share."""

    def __init__(self, context: BuildContext, options: Any, dense: bool = False) -> None:
        super().__init__(context, options)
        architecture = context.architecture
        self.settings = architecture.decoder
        self.layers = nn.ModuleList(DecoderLayer(architecture, dense) for _ in range(self.settings.layers))
        self.scores, self.boxes = nn.ModuleList(), nn.ModuleList()

    def _add_heads(self, context: BuildContext) -> None:
        """One pair for all layers or, with refinement, one for each. The sequence may stand in for either."""
        architecture, width = context.architecture, context.architecture.width
        for position in range(self.settings.layers if self.settings.refine else 1):
            if architecture.scoring.kind == "objectness":
                # With proposals, the score only corrects the proposal's own.
                self.scores.append(PromptScore(width, None if self.from_proposals else _OBJECT_PRIOR))
            elif not architecture.scoring.per_class:
                self.scores.append(ClassScores(architecture, len(context.schema.names)))
            if not architecture.box_in_sequence:
                self.boxes.append(self._initialise_box(Float32MLP(width, width, width, 4), position))

    def _initialise_box(self, head: MLP, position: int) -> MLP:
        return head.start_at()

    def _start(self, groups: Groups, prompts: GroupPrompts | None) -> tuple[Tensor, Tensor]:
        """The first layer's queries and references."""
        raise NotImplementedError

    def _positions(self, queries: Tensor, reference: Tensor) -> Tensor:
        """What is added to the queries wherever they attend."""
        raise NotImplementedError

    def _move(self, reference: Tensor, change: Tensor) -> Tensor:
        """The box that a box head's output stands for."""
        return (change + reference_logits(reference)).sigmoid()

    def _normalise(self, queries: Tensor, last: bool) -> tuple[Tensor, Tensor]:
        """A layer's output as the next layer takes it, and as the heads do."""
        return queries, queries

    def _answer(
        self,
        index: int,
        queries: Tensor,
        reference: Tensor,
        features: Features,
        groups: Groups,
        prompts: GroupPrompts | None,
    ) -> Queries:
        head = index if self.settings.refine else 0
        if not self.scores:
            logits = self.sequence_heads[index].score(queries, reference, features, groups)
        elif prompts is None:
            logits = self.scores[head](queries)
        else:
            logits = self.scores[head](queries, prompts.feature[:, None])[..., None]
            if prompts.seeds is not None:
                logits = logits + prompts.seeds.logits[..., None]

        box = None
        if self.boxes:
            box = self._move(reference, self.boxes[head](queries))
        elif self.settings.refine and index < len(self.layers) - 1:
            # The next layer starts from every query's box. Other boxes are decoded later, for a few queries.
            box = self.sequence_heads[index].box(queries, reference, features, groups)
        return Queries(queries, reference, logits, box)

    def forward(
        self, features: Features, groups: Groups, prompts: GroupPrompts | None, every_layer: bool
    ) -> list[Queries]:
        queries, reference = self._start(groups, prompts)
        visible = prompts.seeds.visible if prompts and prompts.seeds else None
        answers = []
        for index, layer in enumerate(self.layers):
            last = index == len(self.layers) - 1
            positions = self._positions(queries, reference) if self.settings.query_positions else None
            queries = layer(queries, positions, reference, features, groups, visible)
            queries, output = self._normalise(queries, last)
            if not (every_layer or last or self.settings.refine):
                continue
            answer = self._answer(index, output, reference, features, groups, prompts)
            answers.append(answer)
            if self.settings.refine and answer.box is not None:
                reference = answer.box.detach()
        return answers if every_layer else answers[-1:]


class ProposalDecoder(TransformerDecoder):
    """Queries start from their class's best memory tokens, each with a first box."""

    name = "proposals"
    from_proposals = True

    def __init__(self, context: BuildContext, options: Any) -> None:
        super().__init__(context, options)
        architecture, width = context.architecture, context.architecture.width
        if architecture.scoring.kind != "objectness" or architecture.box_in_sequence:
            raise UserError(
                "model.decoder.kind: proposals need scoring.kind objectness, and no box in predictor.serial. "
                "Set decoder.kind to points."
            )
        self.box_position = MLP(4, width, width) if self.settings.query_positions else nn.Identity()
        self._add_heads(context)

    def _start(self, groups: Groups, prompts: GroupPrompts | None) -> tuple[Tensor, Tensor]:
        assert prompts is not None and prompts.seeds is not None
        return prompts.seeds.features + prompts.feature[:, None], prompts.seeds.box

    def _positions(self, queries: Tensor, reference: Tensor) -> Tensor:
        return self.box_position((reference * 4 - 2).to(queries.dtype))

    def _move(self, reference: Tensor, change: Tensor) -> Tensor:
        # Relative to the box's own size, so that small and large objects are equally easy.
        shift, growth = (change * 0.2).chunk(2, -1)
        centre, size = reference.chunk(2, -1)
        return torch.cat([centre + shift * size, size * clamped(growth, most=2).exp()], -1)


class PointDecoder(TransformerDecoder):
    """Learned queries, each with a learned reference point, as in Deformable DETR and the paper."""

    name = "points"

    def __init__(self, context: BuildContext, options: Any) -> None:
        super().__init__(context, options)
        shape = (self.settings.most_queries, context.architecture.width)
        self.content_embedding = nn.Parameter(torch.randn(shape))
        self.position_embedding = nn.Parameter(torch.randn(shape))
        self.reference = declare_role(Float32MLP(shape[1], 2), speed="sampling")
        nn.init.xavier_uniform_(self.reference.get_parameter("layers.0.weight"))
        nn.init.zeros_(self.reference.get_parameter("layers.0.bias"))
        self._add_heads(context)

    def _initialise_box(self, head: MLP, position: int) -> MLP:
        return head.start_at(*SMALL_BOX) if position == 0 else head.start_at()

    def _start(self, groups: Groups, prompts: GroupPrompts | None) -> tuple[Tensor, Tensor]:
        shape = (groups.image.shape[0], -1, -1)
        content = self.content_embedding[: groups.queries]
        queries = content.expand(shape) if prompts is None else content + prompts.feature[:, None]
        return queries, self.reference(self.position_embedding[: groups.queries]).sigmoid().expand(shape)

    def _positions(self, queries: Tensor, reference: Tensor) -> Tensor:
        return self.position_embedding[: queries.shape[1]]


class SlotDecoder(TransformerDecoder):
    """DETR's learned queries, which have no reference and attend to the whole memory."""

    name = "slots"

    def __init__(self, context: BuildContext, options: Any) -> None:
        super().__init__(context, options, dense=True)
        architecture = context.architecture
        if architecture.scoring.per_class or self.settings.refine or architecture.box_in_sequence:
            raise UserError(
                "model.decoder.kind: slots need scoring.kind sigmoid or softmax, and neither refinement nor "
                "a box in predictor.serial."
            )
        self.position_embedding = nn.Parameter(torch.randn(self.settings.queries, architecture.width))
        self.norm = nn.LayerNorm(architecture.width)
        self.norm_between = architecture.imported.norm_between
        self._add_heads(context)

    def _initialise_box(self, head: MLP, position: int) -> MLP:
        return head  # All queries start alike, so only random weights can tell their boxes apart.

    def _start(self, groups: Groups, prompts: GroupPrompts | None) -> tuple[Tensor, Tensor]:
        shape = (groups.image.shape[0], -1, -1)
        centre = torch.full_like(self.position_embedding[:, :2], 0.5, dtype=torch.float32)
        return torch.zeros_like(self.position_embedding).expand(shape), centre.expand(shape)

    def _positions(self, queries: Tensor, reference: Tensor) -> Tensor:
        return self.position_embedding

    def _normalise(self, queries: Tensor, last: bool) -> tuple[Tensor, Tensor]:
        normalised = self.norm(queries)
        if not self.norm_between:
            return queries, normalised
        return normalised, self.norm(normalised) if last else normalised
