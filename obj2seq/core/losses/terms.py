"""A field's terms, weighted and divided. Matching and the loss use the same ones with different weights."""

from collections.abc import Sequence

import torch
from torch import Tensor

from obj2seq.core.truth import BatchTruth
from obj2seq.tasks.head import Estimate
from obj2seq.tasks.kind import Distance
from obj2seq.tasks.objects import BOX
from obj2seq.tasks.schema import Field


def _distances(
    distances: Sequence[Distance],
    name: str,
    estimates: Sequence[Estimate],
    truth: BatchTruth,
    objects: Tensor,
    several_each: bool,
) -> Tensor:
    """[distances, M, ...] from the true `objects` [M], summed over `estimates`, and 0 where unlabelled."""

    def of_objects(tensor: Tensor) -> Tensor:
        own = tensor.index_select(0, objects)
        return own[:, None] if several_each else own

    assert truth.frame is not None
    frame = truth.frame.map(of_objects)
    values = frame.box if name == BOX else of_objects(truth.targets.objects.fields[name])
    passes = []
    with torch.autocast(truth.device.type, enabled=False):
        for estimate in estimates:
            estimate = estimate.map(lambda tensor: tensor.float() if tensor.is_floating_point() else tensor)
            own = [distance(estimate, values, frame) for distance in distances]
            passes.append(torch.stack(torch.broadcast_tensors(*own)))
    total = sum(passes[1:], passes[0])
    # Every object has a box.
    return total if name == BOX else total * of_objects(truth.targets.objects.known[name])


def field_losses(
    name: str, field: Field, passes: Sequence[Estimate], truth: BatchTruth, objects: Tensor
) -> tuple[list[str], Tensor | None]:
    """The terms that have a weight, and their losses [terms, M] for estimates of the true `objects` [M]."""
    terms = {key: term.distance for key, (term, own) in field.terms.items() if own.loss}
    if not terms:
        return [], None
    scales = torch.stack([truth.loss_scales[key] for key in terms])
    losses = scales[:, None] * _distances(
        list(terms.values()), name, passes, truth, objects, several_each=False
    )
    if (weights := truth.targets.objects.weights.get(name)) is not None:
        losses = losses * weights[objects]
    return list(terms), losses


def field_costs(
    name: str, field: Field, estimate: Estimate, truth: BatchTruth, objects: Tensor
) -> Tensor | None:
    """The costs [M, Q] of estimates [M, Q, ...] for the true `objects` [M]; None if no term has a cost."""
    terms = {
        key: term.matching_distance or term.distance
        for key, (term, weights) in field.terms.items()
        if weights.cost
    }
    if not terms:
        return None
    scales = torch.stack([truth.cost_scales[key] for key in terms])
    distances = _distances(list(terms.values()), name, [estimate], truth, objects, several_each=True)
    return (scales[:, None, None] * distances).sum(0)
