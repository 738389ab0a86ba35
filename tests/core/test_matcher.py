from itertools import permutations

import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from obj2seq.core.matcher.assignment import least_total_cost, pair_up


def match(costs, group):
    return pair_up(least_total_cost, costs.clone(), group, 0)


def cheapest(costs):
    """By trying every assignment."""
    costs = costs if costs.shape[0] <= costs.shape[1] else costs.T
    orders = permutations(range(costs.shape[1]), costs.shape[0])
    return min(sum(costs[row, column].item() for row, column in enumerate(order)) for order in orders)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.integers(0, 3), max_size=7), st.integers(1, 4), st.integers(0, 2**31))
def test_each_group_is_matched_one_to_one_at_the_least_cost(groups, queries, seed):
    group = torch.tensor(groups, dtype=torch.int64)
    costs = torch.randn(len(groups), 2, queries, generator=torch.Generator().manual_seed(seed))
    matches = match(costs, group)
    assert len(matches.layer) == 2 * sum(min(groups.count(own), queries) for own in set(groups))
    for layer in range(2):
        for own in set(groups):
            pairs = matches.take(((matches.layer == layer) & (group[matches.object] == own)).nonzero()[:, 0])
            assert len(pairs.query.unique()) == len(pairs.object.unique()) == len(pairs.object)
            total = costs[pairs.object, layer, pairs.query - own * queries].sum().item()
            assert abs(total - cheapest(costs[group == own, layer])) < 1e-4


def test_costs_that_are_not_finite_are_avoided():
    costs = torch.tensor([[[torch.nan, 5.0, torch.inf]]])
    assert match(costs, torch.tensor([0])).query.tolist() == [1]
