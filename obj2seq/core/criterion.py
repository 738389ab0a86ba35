"""The criterion: matching costs and losses, as the schema's terms and weights define them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from obj2seq.core.config import Architecture
from obj2seq.core.detections import Detections
from obj2seq.core.divisors import Divisors
from obj2seq.core.indicator import asymmetric_loss
from obj2seq.core.matcher import Matches, match
from obj2seq.core.predictor import Chosen, Part, rehearsal
from obj2seq.core.proposals import proposal_losses
from obj2seq.core.scoring import Positives, Scoring, scoring_for
from obj2seq.tasks import geometry
from obj2seq.tasks.head import Estimate, Frame
from obj2seq.tasks.objects import BOX, Targets
from obj2seq.tasks.schema import Schema

_GOOD_ENOUGH_IOU = 0.6
"""A step that looks from a worse box than this is trained from the true box."""


@dataclass(frozen=True)
class Losses:
    stages: dict[str, Tensor]  # each weighted term, per decoder layer or indicator block
    total: Tensor

    @property
    def terms(self) -> dict[str, Tensor]:
        return {name: stages.sum() for name, stages in self.stages.items()}


def losses(
    architecture: Architecture,
    schema: Schema,
    parts: Sequence[Part],
    detections: Detections,
    host: Targets,
    counts: Divisors,
) -> Losses:
    """A batch's share of the loss. `host` is its targets on the CPU; `counts` the whole step's divisors."""
    sizes = detections.features.images.sizes
    targets = host.map(lambda tensor: tensor.to(sizes.device, non_blocking=True))
    counts = counts.to(sizes.device)
    stages: dict[str, Tensor] = {}
    if detections.labels and architecture.indicator is not None:
        loss = asymmetric_loss(torch.stack(detections.labels), targets)
        stages["indicator"] = architecture.indicator.loss * loss / counts.images
    if detections.proposals is not None:
        score, box = proposal_losses(detections.proposals, targets, sizes)
        stages["proposals.score"] = score[None] / counts.objects.clamp(min=1)
        stages["proposals.box"] = box[None] / counts.objects.clamp(min=1)
    if detections.layers:
        criterion = _Criterion(
            scoring_for(architecture.scoring), schema, parts, detections, host, targets, counts
        )
        stages |= criterion.losses(match(criterion.costs(), criterion.host_group))
    total = torch.cat(list(stages.values())).sum()
    return Losses({name: stage.detach() for name, stage in stages.items()}, total)


class _Criterion:
    """The costs and losses of one batch's N objects, on all L decoder layers at once."""

    def __init__(
        self,
        scoring: Scoring,
        schema: Schema,
        parts: Sequence[Part],
        detections: Detections,
        host: Targets,
        targets: Targets,
        counts: Divisors,
    ) -> None:
        self.scoring, self.schema, self.parts, self.host, self.targets = scoring, schema, parts, host, targets
        self.features, self.groups, self.truth = detections.features, detections.groups, targets.objects
        self.device = counts.images.device
        self.images, self.objects = counts.images, counts.objects
        self.divisors = {name: count.clamp(min=1) for name, count in counts.terms.items()}
        self.frame = Frame(self.truth.box, self.features.images.sizes[targets.image], self.truth.classes)

        lookup = self.groups.lookup
        self.host_group = host.image if lookup is None else lookup[host.image, host.objects.classes]
        self.group = self._send(self.host_group)
        self.column = self.truth.classes if self.groups.classes is None else torch.zeros_like(self.group)
        self.layers = detections.layers
        self.logits = torch.stack([layer.logits for layer in self.layers if layer.logits is not None])
        # [L, P, Q, 4]; where the sequence gives the boxes, `costs` fills in those that are needed.
        blank = self.logits.new_zeros(*self.logits.shape[1:3], 4)
        self.boxes = torch.stack([blank if layer.box is None else layer.box for layer in self.layers])

    def _send(self, tensor: Tensor) -> Tensor:
        return tensor.to(self.device, non_blocking=True)

    def _choose(self, part: Part, layer: Tensor, group: Tensor, query: Tensor, classes: Tensor) -> Chosen:
        own = self.layers[part.layers.start : part.layers.stop]
        at = (layer - part.layers.start, group, query)
        features = torch.stack([queries.features for queries in own])[at]
        reference = torch.stack([queries.reference for queries in own])[at]
        return Chosen(features, reference, self.boxes[layer, group, query], self.groups.image[group], classes)

    def _distances(self, field: str, estimate: Estimate, objects: Tensor | None) -> dict[str, Tensor]:
        """The losses of estimates matched to `objects`, or else the costs of estimates [N, queries]."""

        def align(tensor: Tensor) -> Tensor:
            return tensor[:, None] if objects is None else tensor[objects]

        truth, known, frame = (
            align(self.truth.fields[field]),
            align(self.truth.known[field]),
            self.frame.map(align),
        )
        estimate = estimate.map(lambda tensor: tensor.float() if tensor.is_floating_point() else tensor)
        distances = {}
        with torch.autocast(self.device.type, enabled=False):
            for name, (term, weights) in self.schema.fields[field].terms.items():
                weight = weights.cost if objects is None else weights.loss
                distance = (objects is None and term.matching_distance) or term.distance
                if weight:
                    distances[name] = distance(estimate, truth, frame) * (
                        known * weight / self.divisors[name]
                    )
        return distances

    @rehearsal()
    def costs(self) -> Tensor:
        """Each object's cost for each query of its group, [N, L, Q]."""
        weight = self.schema.weights[self.scoring.term].cost / self.objects.clamp(min=1)
        costs = weight * self.scoring.cost(self.logits)[:, self.group, :, self.column]
        if not len(self.truth):
            return costs
        for part in self.parts:
            for field, estimate in self._decode_for_matching(part).items():
                for cost in self._distances(field, estimate, None).values():
                    costs[:, part.layers.start : part.layers.stop] += cost.unflatten(
                        1, (len(part.layers), -1)
                    )
        boxes = geometry.from_unit(
            self.boxes.transpose(0, 1)[self.group].flatten(1, 2), self.frame.size[:, None]
        )
        for cost in self._distances(BOX, Estimate(boxes), None).values():
            costs += cost.view_as(costs)
        return costs

    def _decode_for_matching(self, part: Part) -> dict[str, Estimate]:
        """The fields that have a cost, [N, layers * Q, ...], decoded only in groups that have objects."""
        costly = [
            name
            for name in part.fields
            if (
                self.layers[part.layers[-1]].box is None
                if name == BOX
                else self.host.objects.known[name].any()
            )
            and (name == BOX or any(weights.cost for _, weights in self.schema.fields[name].terms.values()))
        ]
        if not costly:
            return {}
        occupied, slot = self.host_group.unique(return_inverse=True)
        grid = torch.cartesian_prod(
            torch.arange(len(occupied)), torch.tensor(part.layers), torch.arange(self.logits.shape[2])
        )
        own = grid[:, 0]
        classes = torch.zeros_like(occupied).scatter(0, slot, self.host.objects.classes)[own]
        labelled = {n: slot[self.host.objects.known[n]].bincount(minlength=len(occupied)) for n in costly}
        plan = part.plan(classes, {name: count[own] > 0 for name, count in labelled.items()}, self.device)
        layer, group, query = map(self._send, (grid[:, 1], occupied[own], grid[:, 2]))
        chosen = self._choose(part, layer, group, query, self._send(classes))
        decoded = part(chosen, self.features, plan)
        estimates = {name: decoded[name].for_all(len(grid)) for name in costly}
        if BOX in estimates:
            size = self.features.images.sizes[chosen.image]
            self.boxes[layer, group, query] = geometry.to_unit(estimates.pop(BOX).value, size)
        slot = self._send(slot)
        return {n: e.map(lambda t: t.unflatten(0, (len(occupied), -1))[slot]) for n, e in estimates.items()}

    def losses(self, host_matches: Matches) -> dict[str, Tensor]:
        """Each weighted term per layer, [L]."""
        matches = host_matches.to(self.device)
        group, count = self.group[matches.object], len(self.layers)
        boxes = geometry.from_unit(
            self.boxes[matches.layer, group, matches.query], self.frame.size[matches.object]
        )
        overlap = geometry.iou(boxes.detach(), self.truth.box[matches.object])
        positives = Positives(matches.layer, group, matches.query, self.column[matches.object], overlap)
        complete = self.targets.complete
        if self.groups.classes is not None:
            complete = complete[self.groups.image, self.groups.classes][:, None]
        loss = self.scoring.loss(self.logits, positives, complete, self.images, self.objects)
        stages = {self.scoring.term: self.schema.weights[self.scoring.term].loss * loss}
        stages |= {name: self.logits.new_zeros(count) for name in self.divisors}

        def add(field: str, estimate: Estimate, pairs: Matches) -> None:
            for name, distances in self._distances(field, estimate, pairs.object).items():
                stages[name] = stages[name].index_add(0, pairs.layer, distances)

        if not any(BOX in part.fields for part in self.parts):
            add(BOX, Estimate(boxes), matches)
        for part in self.parts:
            rows = (
                (host_matches.layer >= part.layers.start) & (host_matches.layer < part.layers.stop)
            ).nonzero()[:, 0]
            truth = self.host.objects[host_matches.object[rows]]
            plan = part.plan(truth.classes, truth.known, self.device)
            if not plan:
                continue
            rows = self._send(rows)
            pairs = matches.take(rows)
            chosen = self._choose(
                part, pairs.layer, group[rows], pairs.query, self.truth.classes[pairs.object]
            )
            if part.looks_from_box and chosen.box is not None:
                true_box = geometry.to_unit(self.frame.box, self.frame.size)[pairs.object]
                good = overlap[rows, None] > _GOOD_ENOUGH_IOU
                chosen = replace(chosen, box=torch.where(good, chosen.box.detach(), true_box))
            for field, decoded in part(chosen, self.features, plan).items():
                for estimate in decoded.passes:
                    add(field, estimate, pairs if decoded.rows is None else pairs.take(decoded.rows))
        return stages
