"""A field's terms, weighted and divided. Matching and the loss use the same ones with different weights."""

import torch
from torch import Tensor

from obj2seq.core.truth import Truth
from obj2seq.tasks.head import Estimate
from obj2seq.tasks.schema import Schema


def weighted_terms(
    schema: Schema, field: str, estimate: Estimate, truth: Truth, objects: Tensor, matching: bool = False
) -> dict[str, Tensor]:
    """Each term's losses [M] of estimates [M, ...] for the true `objects` [M].

    In `matching` each object has several estimates, [M, candidates, ...], and the result is their costs.
    """

    def of_objects(tensor: Tensor) -> Tensor:
        own = tensor.index_select(0, objects)
        return own[:, None] if matching else own

    assert truth.frame is not None
    values = of_objects(truth.targets.objects.fields[field])
    known = of_objects(truth.targets.objects.known[field])
    frame = truth.frame.map(of_objects)
    estimate = estimate.map(lambda tensor: tensor.float() if tensor.is_floating_point() else tensor)
    divisors = truth.divisors.at_least_one.terms
    weighted = {}
    with torch.autocast(truth.device.type, enabled=False):
        for name, (term, weights) in schema.fields[field].terms.items():
            weight, distance = weights.loss, term.distance
            if matching:
                weight, distance = weights.cost, term.matching_distance or term.distance
            if weight:
                weighted[name] = distance(estimate, values, frame) * (known * weight / divisors[name])
    return weighted
