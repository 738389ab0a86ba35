"""Assigning true objects to queries, within each group and for each decoder layer."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from obj2seq.core.detections import Detections
from obj2seq.core.matcher.costs import matching_costs
from obj2seq.core.matches import Matches
from obj2seq.core.part import BuildContext, Part
from obj2seq.core.predictor.base import Predictor
from obj2seq.core.scoring import scoring_for
from obj2seq.core.tensors import to_host
from obj2seq.core.truth import BatchTruth

_PROHIBITIVE = 1e6


def least_total_cost(costs: Tensor) -> tuple[Tensor, Tensor]:
    """The rows and columns of the cheapest one-to-one pairs. With more rows than columns, some stay alone."""
    from scipy.optimize import linear_sum_assignment

    rows, columns = linear_sum_assignment(costs.numpy())
    return torch.from_numpy(rows), torch.from_numpy(columns)


def pair_up(
    assign: Callable[[Tensor], tuple[Tensor, Tensor]],
    costs: Tensor,
    group_of_objects: Tensor | None,
    first_query: int,
) -> Matches:
    """Apply `assign` to each group and layer of one bucket. `costs` [n, L, Q] are its own objects'."""
    assert group_of_objects is not None
    # Costs that are not finite come with a loss that is not, and the trainer skips that step.
    costs.nan_to_num_(_PROHIBITIVE, _PROHIBITIVE, -_PROHIBITIVE)
    objects = (group_of_objects >= 0).nonzero()[:, 0]
    groups, rows = group_of_objects[objects].sort(stable=True)
    groups, counts = groups.unique_consecutive(return_counts=True)
    matches = []
    for group, members in zip(groups.tolist(), rows.split(counts.tolist()), strict=True):
        own_objects, first = objects[members], first_query + group * costs.shape[2]
        for layer, layer_costs in enumerate(costs[members].unbind(1)):
            row, query = assign(layer_costs)
            matches.append(Matches(torch.full_like(row, layer), own_objects[row], first + query))
    return Matches.join(matches)


class Matcher(Part):
    """Pairs true objects with queries. `model.matcher.kind` chooses it.

    Override `assign` to pair them by another rule from the same costs, or `forward` to replace the costs too.
    """

    sort = "matcher"

    def __init__(self, context: BuildContext, options: Any) -> None:
        super().__init__(context, options)
        self.schema, self.scoring = context.schema, scoring_for(context.architecture.scoring)

    def assign(self, costs: Tensor) -> tuple[Tensor, Tensor]:
        """The rows and the columns of the pairs, from one group's finite costs [objects, Q] on the CPU.

        An object may get several queries or none. A query gets at most one object.
        """
        raise NotImplementedError

    def forward(self, detections: Detections, truth: BatchTruth, predictor: Predictor) -> Matches:
        """The pairs of all layers, on the CPU. `predictor` decodes the fields that have a matching cost."""
        costs = [
            matching_costs(detections, position, truth, predictor, self.scoring, self.schema)
            for position in range(len(detections.buckets))
        ]
        # Reading the costs is a step's one wait for the device.
        buckets = zip(detections.buckets, to_host(costs), detections.first_queries, strict=True)
        matches = Matches.join(
            [pair_up(self.assign, own, bucket.groups.of_objects, first) for bucket, own, first in buckets]
        )
        return matches.take((matches.layer * len(truth.host.objects) + matches.object).argsort(stable=True))


class HungarianMatcher(Matcher):
    """One query for each object, at the least total cost."""

    name = "hungarian"

    def assign(self, costs: Tensor) -> tuple[Tensor, Tensor]:
        return least_total_cost(costs)
