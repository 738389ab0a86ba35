"""The prompt indicator: which of the prompted classes an image shows."""

from typing import Any

import torch
from torch import Tensor, nn

from obj2seq.core.config import Architecture
from obj2seq.core.part import BuildContext, Part
from obj2seq.core.score_heads import PromptScore
from obj2seq.layers.attention import Attention
from obj2seq.layers.blocks import AddNorm, FeedForward
from obj2seq.layers.levels import Levels

CLIP_WIDTH = 512


class PromptBlock(nn.Module):
    """Prompts attend to the image but never to each other, so a class's answer depends on no other."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.attention = Attention(architecture.width, architecture.heads, architecture.dropout)
        self.norm = AddNorm(architecture.width, architecture.dropout)
        self.feedforward = FeedForward(architecture.width, architecture.feedforward, architecture.dropout)

    def forward(self, prompts: Tensor, memory: Levels) -> Tensor:
        update = self.attention(prompts, memory.tokens, memory.tokens, memory.visible)
        return self.feedforward(self.norm(prompts, update))


class Indicator(Part):
    """Tells which of the prompted classes an image shows. `model.indicator.kind` chooses it.

    This base holds the classes' vectors. A class's answer must not depend on which others are prompted.
    """

    sort = "indicator"

    def __init__(self, context: BuildContext, options: Any) -> None:
        super().__init__(context, options)
        source, width = context.architecture.prompts, context.architecture.width
        from_clip = source != "random"
        prompts = torch.randn(len(context.schema.names), CLIP_WIDTH if from_clip else width)
        self.prompts = nn.Parameter(prompts, requires_grad=source != "frozen-clip")
        self.project = nn.Sequential()
        if from_clip:
            self.project.extend([nn.Linear(CLIP_WIDTH, width), nn.LayerNorm(width)])

    def vectors(self, classes: Tensor | None) -> Tensor:
        """The vectors [C, width] of the prompted `classes`, or of all."""
        return self.project(self.prompts if classes is None else self.prompts[classes])

    def forward(
        self, vectors: Tensor, memory: Levels, evidence: Tensor | None
    ) -> tuple[Tensor, list[Tensor]]:
        """Each class's feature in each image, [B, C, width], and float32 logits [B, C] of its presence.

        All the logits in the list are trained, and the last are reported. `evidence` [B, C] is the logit of
        each class's best proposal or detection, if `context.has_evidence`.
        """
        raise NotImplementedError


class PromptIndicator(Indicator):
    """The paper's prompt indicator: each class's vector attends to the memory, and is then scored."""

    name = "prompts"

    def __init__(self, context: BuildContext, options: Any) -> None:
        super().__init__(context, options)
        architecture = context.architecture
        assert architecture.indicator is not None
        self.settings = architecture.indicator
        self.blocks = nn.ModuleList(PromptBlock(architecture) for _ in range(self.settings.blocks))
        self.with_evidence = context.has_evidence and self.settings.evidence
        self.score = PromptScore(architecture.width, None if self.with_evidence else 0.1)

    def forward(
        self, vectors: Tensor, memory: Levels, evidence: Tensor | None
    ) -> tuple[Tensor, list[Tensor]]:
        seen = memory.coarsest() if self.settings.tokens == "coarsest" else memory
        features = vectors.expand(memory.tokens.shape[0], -1, -1)
        start = evidence.detach() if self.with_evidence and evidence is not None else 0.0
        logits = []
        for block in self.blocks:
            features = block(features, seen)
            logits.append(self.score(features, vectors) + start)
        return features, logits
