"""Retention: the classes that get a group of queries in each image.

Each function takes the indicator's logits, [B, C], and how many `queries` each of the C classes has. It
returns the groups of each bucket, whose classes are positions among those C.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from obj2seq.core.config import IndicatorSettings
from obj2seq.core.detections import Groups, Search
from obj2seq.core.tensors import send
from obj2seq.tasks.objects import Targets

# The order in which training retains classes. A class's probability adds less than 1 to its tier.
_HAS_OBJECTS, _PRESENT, _ALL_LISTED = 4, 3, 2


def _pack(
    order: Tensor, counts: Tensor, queries: Sequence[int], objects: tuple[Tensor, Tensor] | None = None
) -> list[Groups]:
    """Groups for the first `counts` [B] of each image's classes in `order` [B, C].

    `objects` says where in `order` each true object's class is. It and `counts` are on the host.
    """
    retained = torch.arange(order.shape[1]) < counts[:, None]
    masks = {queries[0]: retained}
    if len(set(queries)) > 1:
        sizes = torch.tensor(queries)[order.cpu()]  # Only a model with several buckets waits here.
        masks = {size: retained & (sizes == size) for size in sizes[retained].unique().tolist()}
    buckets = []
    for size, mask in masks.items():
        rank = (mask.cumsum(1) - 1)[mask]
        numbers = torch.where(mask, mask.flatten().cumsum(0).view_as(mask) - 1, -1)
        of_objects = None if objects is None else numbers[objects]
        most = int(rank.max()) + 1
        image, column, rank = send(torch.stack([*mask.nonzero().T, rank]), order.device)
        buckets.append(Groups(image, rank, most, size, order[image, column], of_objects=of_objects))
    return buckets


def for_training(
    logits: Tensor, targets: Targets, has_boxes: Tensor, queries: Sequence[int], settings: IndicatorSettings
) -> list[Groups]:
    """The classes that have objects, then those present, then the most probable absent ones.

    `targets` and `has_boxes` are on the host.
    """
    has_objects = torch.zeros_like(targets.present)
    has_objects[targets.image, targets.objects.classes] = True
    # A class without objects gives a loss only where all its objects are known to be listed.
    all_listed = targets.complete & has_boxes

    wanted = (has_objects.sum(1) + settings.train_absent).clamp(min=settings.train_retain)
    useful = (has_objects | all_listed).sum(1)
    counts = torch.minimum(wanted, useful).clamp(min=1)

    tier = torch.zeros(targets.present.shape)
    tier[all_listed] = _ALL_LISTED
    tier[all_listed & targets.present] = _PRESENT
    tier[has_objects] = _HAS_OBJECTS
    # Classes with objects all tie, so a stable sort puts them first and in their own order. The host then
    # knows each object's group without reading the result.
    tier, influence = send(torch.stack([tier, 0.5 * ~has_objects]), logits.device)
    priority = torch.addcmul(tier, logits.detach().sigmoid().nan_to_num(), influence)
    order = priority.argsort(dim=1, descending=True, stable=True)
    column = (has_objects.cumsum(1) - 1)[targets.image, targets.objects.classes]
    return _pack(order, counts, queries, (targets.image, column))


def _most_probable(
    logits: Tensor, search: Search, has_boxes: Tensor, settings: IndicatorSettings
) -> tuple[Tensor, Tensor]:
    """Each image's classes by falling probability, and whether each is retained. Both are [B, most]."""
    named = search.classes is not None  # A class that the user names is always searched for.
    most = logits.shape[1] if named else min(settings.retain or logits.shape[1], logits.shape[1])
    probability, order = torch.where(has_boxes, logits.sigmoid(), -1.0).topk(most)
    retained = probability >= search.floor
    if not named:
        rank = torch.arange(most, device=logits.device)
        retained &= (probability >= settings.threshold) | (rank < settings.retain_at_least)
    return order, retained


def for_inference(
    logits: Tensor, search: Search, has_boxes: Tensor, queries: Sequence[int], settings: IndicatorSettings
) -> list[Groups]:
    """The most probable classes."""
    order, retained = _most_probable(logits, search, has_boxes, settings)
    return _pack(order, retained.sum(1).clamp(min=1).cpu(), queries)


def for_export(
    logits: Tensor, search: Search, has_boxes: Tensor, queries: Sequence[int], settings: IndicatorSettings
) -> list[Groups]:
    """The same classes in fixed shapes: a bucket has as many groups for each image, not all of them live."""
    order, retained = _most_probable(logits, search, has_boxes, settings)
    is_retained = torch.zeros_like(logits).scatter(1, order, retained.to(logits.dtype)) > 0
    probability = torch.where(is_retained, logits.sigmoid(), -1.0)
    buckets = []
    for size in sorted(set(queries)):
        members = torch.tensor([c for c, own in enumerate(queries) if own == size], device=logits.device)
        most = min(order.shape[1], len(members))
        own_probability, member = probability[:, members].topk(most)
        image = torch.arange(logits.shape[0], device=logits.device)[:, None].expand_as(member).flatten()
        rank = torch.arange(most, device=logits.device).expand_as(member).flatten()
        live = own_probability.flatten() >= 0
        buckets.append(Groups(image, rank, most, size, members[member.flatten()], live))
    return buckets
