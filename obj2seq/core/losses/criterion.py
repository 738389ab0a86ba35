"""The criterion: from a step's detections, matches and estimates to its losses."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from obj2seq.core.config import Architecture
from obj2seq.core.detections import Detections, Proposals
from obj2seq.core.losses.proposals import proposal_losses
from obj2seq.core.losses.terms import field_losses
from obj2seq.core.matches import Matches
from obj2seq.core.predictor.base import Estimates
from obj2seq.core.scoring import Positives, scoring_for
from obj2seq.core.tensors import clamped
from obj2seq.core.truth import BatchTruth
from obj2seq.tasks.objects import BOX, Targets
from obj2seq.tasks.schema import Schema

_LOG_FLOOR = math.log(1e-5)

_Block = tuple[list[str], Tensor]
"""The names of some terms, and their losses as [terms, layers]."""


@dataclass(frozen=True)
class Losses:
    """A batch's share of a step's loss."""

    by_layer: dict[str, Tensor]
    """Each weighted term for each decoder layer or indicator block, without a gradient."""
    total: Tensor
    """The sum of them all. Call `backward` on this."""

    @property
    def terms(self) -> dict[str, Tensor]:
        """Each weighted term, such as `box.l1`, summed over the layers."""
        return {
            name: layers.sum() if len(layers) > 1 else layers[0] for name, layers in self.by_layer.items()
        }


def asymmetric_loss(logits: Tensor, targets: Targets) -> Tensor:
    """Summed over images and known classes, [..., B, K] to [...]. Easy absences count for little."""
    present = clamped(F.logsigmoid(logits), least=_LOG_FLOOR)
    absent = clamped(F.logsigmoid(-logits), least=_LOG_FLOOR) * logits.detach().sigmoid().square()
    return -(present * targets.present + absent * targets.absent).sum((-2, -1))


@dataclass(frozen=True)
class Criterion:
    """The losses that an architecture and a schema define."""

    architecture: Architecture
    schema: Schema

    def __call__(
        self, detections: Detections, estimates: Estimates, matches: Matches, truth: BatchTruth
    ) -> Losses:
        blocks = []
        if self.architecture.indicator is not None:
            blocks.append(self._label_loss(detections, truth, self.architecture.indicator.loss))
        if detections.proposals is not None:
            blocks.append(self._proposal_losses(detections.proposals, truth))
        if detections.buckets:
            blocks.append(self._score_loss(detections, estimates, matches, truth))
            blocks.extend(self._field_losses(estimates, len(detections.layers), truth))
        total = torch.cat([losses.flatten() for _, losses in blocks]).sum()

        by_layer: dict[str, Tensor] = {}
        for names, losses in blocks:
            for name, own in zip(names, losses.detach(), strict=True):
                by_layer[name] = by_layer[name] + own if name in by_layer else own
        # Every batch reports the same terms in the same order, whatever it has labels for.
        nothing = total.new_zeros(len(detections.layers))
        of_fields = {name: by_layer.pop(name, nothing) for name in truth.divisors.term_names}
        return Losses(by_layer | of_fields, total)

    def _label_loss(self, detections: Detections, truth: BatchTruth, weight: float) -> _Block:
        loss = asymmetric_loss(torch.stack(detections.labels), truth.targets)
        return ["indicator"], loss[None] * (weight / truth.divisors.images)

    def _proposal_losses(self, proposals: Proposals, truth: BatchTruth) -> _Block:
        losses = torch.stack(proposal_losses(proposals, truth)) / truth.divisors.at_least_one.objects
        return ["proposals.score", "proposals.box"], losses[:, None]

    def _score_loss(
        self, detections: Detections, estimates: Estimates, matches: Matches, truth: BatchTruth
    ) -> _Block:
        pairs, targets = matches.to(truth.device), truth.targets
        if detections.classes is None:
            column, complete = targets.objects.classes[pairs.object], targets.complete[detections.image]
        else:
            column = torch.zeros_like(pairs.object)
            complete = targets.complete[detections.image, detections.classes][:, None]
        logits = torch.stack([layer.logits for layer in detections.layers])
        weights = targets.objects.weights.get(BOX)
        weight = None if weights is None else weights[pairs.object]
        positives = Positives(pairs.layer, pairs.query, column, estimates.iou, weight)
        scoring = scoring_for(self.architecture.scoring)
        loss = scoring.loss(logits, positives, complete, truth.divisors, detections.buckets[0].shape[1])
        return [scoring.term], self.schema.weights[scoring.term].loss * loss[None]

    def _field_losses(self, estimates: Estimates, layers: int, truth: BatchTruth) -> Iterator[_Block]:
        for own in estimates.fields:
            field = self.schema.fields[own.field]
            names, losses = field_losses(own.field, field, own.passes, truth, own.pairs.object)
            if losses is not None:
                yield names, losses.new_zeros(len(names), layers).index_add(1, own.pairs.layer, losses)
