"""Ways of scoring queries: a sigmoid (of objectness, or per class) or a softmax with a no-object class.

Logits are [..., C]. C is 1 where a group has one class, else K, and K + 1 under a softmax.
"""

from dataclasses import dataclass
from typing import Protocol

import torch
import torch.nn.functional as F
from torch import Tensor

from obj2seq.core.config import ScoringSettings
from obj2seq.core.divisors import Divisors

_ALPHA = 0.25


@dataclass(frozen=True)
class Positives:
    """The M queries that are matched to objects, as indices into logits [L, T, C]."""

    layer: Tensor
    query: Tensor
    column: Tensor
    iou: Tensor  # [M], of each one's box with its object's
    weight: Tensor | None = None  # [M], how much each one's object counts; None if all count fully

    def weighted(self, losses: Tensor) -> Tensor:
        return losses if self.weight is None else losses * self.weight


class Scoring(Protocol):
    term: str

    def probabilities(self, logits: Tensor) -> Tensor:
        """[..., C] to each class's probability."""

    def candidates(self, logits: Tensor) -> Tensor:
        """What the (query, class) pairs are ranked by; -inf for those that are never reported."""

    def score(self, candidates: Tensor) -> Tensor:
        """The probabilities of some `candidates`."""

    def cost(self, logits: Tensor) -> Tensor:
        """What it costs to match each query to an object of each class."""

    def loss(
        self, logits: Tensor, positives: Positives, complete: Tensor, divisors: Divisors, queries: int
    ) -> Tensor:
        """Per layer. `complete` [T, classes] says where an unmatched query is known to be wrong.

        `queries` is the size of a group.
        """


class SigmoidScoring:
    term = "objectness.focal"

    def __init__(self, settings: ScoringSettings) -> None:
        self.quality = settings.quality

    def probabilities(self, logits: Tensor) -> Tensor:
        return logits.sigmoid()

    def candidates(self, logits: Tensor) -> Tensor:
        return logits  # Probabilities near 0 or 1 round to ties, which runtimes break differently.

    def score(self, candidates: Tensor) -> Tensor:
        return candidates.sigmoid()

    @staticmethod
    def _as_object(logits: Tensor) -> Tensor:
        return _ALPHA * (-logits).sigmoid().square() * F.softplus(-logits)

    @staticmethod
    def _as_background(logits: Tensor) -> Tensor:
        return (1 - _ALPHA) * logits.sigmoid().square() * F.softplus(logits)

    def cost(self, logits: Tensor) -> Tensor:
        return self._as_object(logits) - self._as_background(logits)

    def loss(
        self, logits: Tensor, positives: Positives, complete: Tensor, divisors: Divisors, queries: int
    ) -> Tensor:
        index = (positives.layer, positives.query, positives.column)
        own = logits[index]
        if self.quality:
            matched = 0.5 * F.binary_cross_entropy_with_logits(own, positives.iou, reduction="none")
        else:
            matched = self._as_object(own)
        losses = (self._as_background(logits) * complete).index_put(index, positives.weighted(matched))
        return losses.sum((1, 2)) / divisors.at_least_one.objects


class SoftmaxScoring:
    term = "objectness.cross_entropy"

    def __init__(self, settings: ScoringSettings) -> None:
        self.background_weight = settings.background_weight

    def probabilities(self, logits: Tensor) -> Tensor:
        return logits.softmax(-1)[..., :-1]

    def candidates(self, logits: Tensor) -> Tensor:
        probabilities = self.probabilities(logits)
        return torch.where(probabilities == probabilities.amax(-1, keepdim=True), probabilities, -torch.inf)

    def score(self, candidates: Tensor) -> Tensor:
        return candidates

    def cost(self, logits: Tensor) -> Tensor:
        return -self.probabilities(logits)

    def loss(
        self, logits: Tensor, positives: Positives, complete: Tensor, divisors: Divisors, queries: int
    ) -> Tensor:
        logs = logits.log_softmax(-1)
        # An unmatched query is right to say "no object", or any class whose objects are not all listed.
        wrong = F.pad(complete, (0, 1))
        losses = -self.background_weight * logs.masked_fill(wrong, -torch.inf).logsumexp(-1)
        index = (positives.layer, positives.query)
        losses = losses.index_put(index, positives.weighted(-logs[(*index, positives.column)]))
        objects = divisors.objects
        unmatched = (divisors.images * queries - objects).clamp(min=0)
        return losses.sum(1) / (objects + self.background_weight * unmatched).clamp(min=1)


def scoring_for(settings: ScoringSettings) -> Scoring:
    return SoftmaxScoring(settings) if settings.kind == "softmax" else SigmoidScoring(settings)
