"""What it costs to match a true object to a query, as the schema's terms and weights define it."""

import torch
from torch import Tensor

from obj2seq.core.detections import Bucket, Detections
from obj2seq.core.losses.terms import field_costs
from obj2seq.core.predictor.base import Predictor
from obj2seq.core.predictor.fields import FieldPredictor
from obj2seq.core.scoring import Scoring
from obj2seq.core.tensors import chunks, join, send, without_gradients
from obj2seq.core.truth import BatchTruth
from obj2seq.tasks import geometry
from obj2seq.tasks.head import Estimate
from obj2seq.tasks.objects import BOX
from obj2seq.tasks.schema import Schema


class _Candidates:
    """The queries that one bucket's objects can be matched to: those of the G groups that have objects."""

    def __init__(self, detections: Detections, bucket: Bucket, first_query: int, truth: BatchTruth) -> None:
        assert bucket.groups.of_objects is not None
        self.detections, self.bucket, self.first_query, self.truth = detections, bucket, first_query, truth
        # All three are on the host: the n objects, the G groups, and each object's position among those.
        self.objects = (bucket.groups.of_objects >= 0).nonzero()[:, 0]
        self.groups, self.position = bucket.groups.of_objects[self.objects].unique(return_inverse=True)

    def _fields_with_a_cost(self, field_predictor: FieldPredictor, schema: Schema) -> dict[str, Tensor]:
        """For each field that has to be decoded, the groups in which it has, [G] bool."""
        wanted = {}
        for name in field_predictor.fields:
            if name == BOX:
                needed = self.bucket.layers[field_predictor.layers[-1]].box is None
            else:
                needed = any(weights.cost for _, weights in schema.fields[name].terms.values())
            known = self.truth.host.objects.known[name][self.objects]
            if needed and known.any():
                wanted[name] = self.position[known].bincount(minlength=len(self.groups)) > 0
        return wanted

    def decode(self, field_predictor: FieldPredictor, schema: Schema, boxes: Tensor) -> dict[str, Estimate]:
        """Its fields that have a cost, [G, its layers * Q, ...]. A box among them is written to `boxes`."""
        wanted = self._fields_with_a_cost(field_predictor, schema)
        if not wanted:
            return {}
        device, queries, layers = self.truth.device, self.bucket.shape[1], field_predictor.layers
        grid = torch.cartesian_prod(
            torch.arange(len(self.groups)), torch.tensor(layers), torch.arange(queries)
        )
        position, layer, query = grid.T
        object_classes = self.truth.host.objects.classes[self.objects]
        classes = torch.zeros_like(self.groups).scatter(0, self.position, object_classes)[position]
        plan = field_predictor.plan(classes, {name: own[position] for name, own in wanted.items()}, device)

        layer, group, query, classes = send(
            torch.stack([layer, self.groups[position], query, classes]), device
        )
        chosen = self.detections.choose(layers, layer, self.first_query + group * queries + query, classes)
        chosen = chosen.with_box(boxes[group, layer, query])
        decoded = field_predictor(chosen, self.detections.features, plan)
        estimates = {name: decoded[name].for_all(len(grid)) for name in wanted}
        if BOX in estimates:
            size = self.detections.features.images.sizes[chosen.image]
            boxes[group, layer, query] = geometry.to_unit(estimates.pop(BOX).value, size)
        by_group = (len(self.groups), -1)
        return {
            name: own.map(lambda tensor: tensor.unflatten(0, by_group)) for name, own in estimates.items()
        }


@without_gradients()
def matching_costs(
    detections: Detections,
    position: int,
    truth: BatchTruth,
    predictor: Predictor,
    scoring: Scoring,
    schema: Schema,
) -> Tensor:
    """For the n objects of the bucket at `position`: the cost of each query of their groups, [n, L, Q]."""
    bucket = detections.buckets[position]
    candidates = _Candidates(detections, bucket, detections.first_queries[position], truth)
    logits = torch.stack([layer.logits for layer in bucket.layers], 1)  # [P, L, Q, C]
    layers, queries = logits.shape[1:3]
    if not len(candidates.objects):
        return logits.new_zeros(0, layers, queries)
    assert truth.frame is not None

    weight = schema.weights[scoring.term].cost / truth.divisors.at_least_one.objects
    score_costs = weight * scoring.cost(logits)
    known_boxes = [
        logits.new_zeros(*bucket.shape, 4) if own.box is None else own.box for own in bucket.layers
    ]
    boxes = torch.stack(known_boxes, 1)  # [P, L, Q, 4]
    estimates = [
        (name, own.layers, estimate)
        for own in predictor.field_predictors
        for name, estimate in candidates.decode(own, schema, boxes).items()
    ]
    sizes = detections.features.images.sizes[bucket.groups.image]
    pixel_boxes = geometry.from_unit(boxes.flatten(1, 2), sizes[:, None])

    def costs_of(objects: Tensor, group: Tensor, among_occupied: Tensor) -> Tensor:
        column = 0 if bucket.groups.classes is not None else truth.targets.objects.classes[objects]
        costs = score_costs[group, :, :, column]
        for name, own_layers, estimate in estimates:
            own = estimate.map(lambda tensor: tensor[among_occupied])
            if (cost := field_costs(name, schema.fields[name], own, truth, objects)) is not None:
                costs[:, own_layers.start : own_layers.stop] += cost.unflatten(1, (-1, queries))
        box_costs = field_costs(BOX, schema.fields[BOX], Estimate(pixel_boxes[group]), truth, objects)
        if box_costs is not None:
            costs += box_costs.view_as(costs)
        return costs

    indices = torch.stack([candidates.objects, candidates.groups[candidates.position], candidates.position])
    indices = send(indices, truth.device)
    return join([costs_of(*indices[:, rows]) for rows in chunks(len(candidates.objects), layers * queries)])
