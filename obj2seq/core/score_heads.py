"""The layers that give queries and prompts their logits."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from obj2seq.core.config import Architecture
from obj2seq.layers.blocks import MLP, prior_logit
from obj2seq.layers.precision import keep_float32


def joint_logit(first: Tensor, second: Tensor) -> Tensor:
    """The logit of the product of two probabilities."""
    # With a and b for the logits, the odds are e^(a + b) / (1 + e^a + e^b).
    return second - F.softplus(F.softplus(second) - first)


class PromptScore(nn.Module):
    """Scores features against a class's vector."""

    def __init__(self, width: int, prior: float | None) -> None:
        """Without a `prior` the score starts at zero, as a correction to another."""
        super().__init__()
        self.mlp = MLP(width, width, width) if prior else MLP(width, width, width).start_at()
        self.bias = nn.Parameter(torch.tensor([prior_logit(prior) if prior else 0.0]))
        keep_float32(self, "bias")

    def forward(self, features: Tensor, vector: Tensor) -> Tensor:
        products = (self.mlp(features).float() * vector).sum(-1)
        return self.bias.add(products, alpha=features.shape[-1] ** -0.5)


class ClassScores(nn.Module):
    """A logit per class for each query."""

    def __init__(self, architecture: Architecture, classes: int) -> None:
        super().__init__()
        width, settings = architecture.width, architecture.scoring
        background = architecture.imported.background_logits
        self.hidden = nn.Linear(width, width) if settings.hidden_layer else nn.Identity()
        self.classes = nn.Linear(width, classes)
        self.background = nn.Linear(width, background) if settings.kind == "softmax" else None
        if self.background is None:
            nn.init.constant_(self.classes.bias, prior_logit(0.01))

    def forward(self, queries: Tensor) -> Tensor:
        logits = self.classes(self.hidden(queries)).float()
        if self.background is None:
            return logits
        return torch.cat([logits, self.background(queries).float().logsumexp(-1, keepdim=True)], -1)
