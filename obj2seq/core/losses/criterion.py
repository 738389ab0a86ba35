"""The criterion: from a step's detections, matches and estimates to its losses."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from obj2seq.core.config import Architecture
from obj2seq.core.detections import Detections
from obj2seq.core.losses.proposals import proposal_losses
from obj2seq.core.losses.terms import weighted_terms
from obj2seq.core.predictor.base import Estimates
from obj2seq.core.scoring import Positives, scoring_for
from obj2seq.core.truth import Matches, Truth
from obj2seq.tasks.objects import Targets
from obj2seq.tasks.schema import Schema

_LOG_FLOOR = math.log(1e-5)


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
        return {name: layers.sum() for name, layers in self.by_layer.items()}


def asymmetric_loss(logits: Tensor, targets: Targets) -> Tensor:
    """Summed over images and known classes, [..., B, K] to [...]. Easy absences count for little."""
    present = F.logsigmoid(logits).clamp(min=_LOG_FLOOR)
    absent = F.logsigmoid(-logits).clamp(min=_LOG_FLOOR) * logits.detach().sigmoid().square()
    return -(present * targets.present + absent * targets.absent).sum((-2, -1))


@dataclass(frozen=True)
class Criterion:
    """The losses that an architecture and a schema define."""

    architecture: Architecture
    schema: Schema

    def __call__(
        self, detections: Detections, estimates: Estimates, matches: Matches, truth: Truth
    ) -> Losses:
        terms = self._label_loss(detections, truth) | self._proposal_losses(detections, truth)
        if detections.buckets:
            terms |= self._score_loss(detections, estimates, matches, truth)
            terms |= self._field_losses(estimates, len(detections.layers), truth)
        total = torch.cat(list(terms.values())).sum()
        return Losses({name: layers.detach() for name, layers in terms.items()}, total)

    def _label_loss(self, detections: Detections, truth: Truth) -> dict[str, Tensor]:
        indicator = self.architecture.indicator
        if indicator is None:
            return {}
        loss = asymmetric_loss(torch.stack(detections.labels), truth.targets)
        return {"indicator": indicator.loss * loss / truth.divisors.images}

    def _proposal_losses(self, detections: Detections, truth: Truth) -> dict[str, Tensor]:
        if detections.proposals is None:
            return {}
        score, box = proposal_losses(detections.proposals, truth)
        objects = truth.divisors.at_least_one.objects
        return {"proposals.score": score[None] / objects, "proposals.box": box[None] / objects}

    def _score_loss(
        self, detections: Detections, estimates: Estimates, matches: Matches, truth: Truth
    ) -> dict[str, Tensor]:
        pairs, targets = matches.to(truth.device), truth.targets
        if detections.classes is None:
            column, complete = targets.objects.classes[pairs.object], targets.complete[detections.image]
        else:
            column = torch.zeros_like(pairs.object)
            complete = targets.complete[detections.image, detections.classes][:, None]
        logits = torch.stack([layer.logits for layer in detections.layers])
        positives = Positives(pairs.layer, pairs.query, column, estimates.iou)
        scoring = scoring_for(self.architecture.scoring)
        loss = scoring.loss(logits, positives, complete, truth.divisors, detections.buckets[0].shape[1])
        return {scoring.term: self.schema.weights[scoring.term].loss * loss}

    def _field_losses(self, estimates: Estimates, layers: int, truth: Truth) -> dict[str, Tensor]:
        losses = dict.fromkeys(truth.divisors.term_names, torch.zeros(layers, device=truth.device))
        for own in estimates.fields:
            terms = weighted_terms(self.schema, own.field, own.estimate, truth, own.pairs.object)
            for name, distances in terms.items():
                losses[name] = losses[name].index_add(0, own.pairs.layer, distances)
        return losses
