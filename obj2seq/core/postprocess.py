"""From a detector's scored queries to each image's best objects."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor

from obj2seq.core.detections import Bucket, Chosen, Detections, Groups, Search
from obj2seq.core.predictor.base import Predictor
from obj2seq.core.scoring import Scoring
from obj2seq.core.tensors import join, send, take, to_host
from obj2seq.tasks.objects import Objects


@dataclass(frozen=True)
class Request:
    """What to predict."""

    classes: Sequence[int] | None = None
    """The classes to prompt, all of which are searched for; None for all."""
    top: int | None = None
    """The most objects an image; None for the architecture's."""
    threshold: float = 0.0
    """The least score of an object."""

    def search(self) -> Search:
        """What a detector has to look for."""
        classes = None if self.classes is None else torch.tensor(sorted(set(self.classes)))
        return Search(classes=classes, floor=self.threshold)


@dataclass(frozen=True)
class Prediction:
    """What a network finds in B images, on its device."""

    labels: Tensor
    """[B, K] probabilities; NaN for the classes that were not prompted."""
    objects: list[Objects]
    """Each image's, by falling score, in the pixels of the input."""


@dataclass(frozen=True)
class Ranking:
    """Each image's best pairs of a query and a class, by falling score. All three are [B, top]."""

    score: Tensor  # -1 where an image has fewer pairs
    query: Tensor
    classes: Tensor


def _by_image(objects: Objects, counts: Tensor) -> list[Objects]:
    return [objects[start:end] for start, end in pairwise([0, *counts.cumsum(0).tolist()])]


def _row_per_image(values: Tensor, groups: Groups, images: int, filler: float) -> Tensor:
    """Packed groups [P, ...] as one row for each image, [B, ...], filled up to the longest."""
    values = values.flatten(1)
    rows = values.new_full((images * groups.most, values.shape[1]), filler)
    rows = rows.index_copy(0, groups.image * groups.most + groups.rank, values)
    return rows.unflatten(0, (images, groups.most)).flatten(1)


def _candidates(bucket: Bucket, scoring: Scoring, allowed: Tensor) -> Tensor:
    """What a bucket's pairs are ranked by, [P, Q, C], with -inf for those that must not be reported."""
    if bucket.live is not None:
        allowed = bucket.live[..., None]
    elif bucket.groups.classes is not None:
        allowed = allowed[bucket.groups.classes][:, None, None]
    return torch.where(allowed, scoring.candidates(bucket.layers[-1].logits), -torch.inf)


def rank(detections: Detections, scoring: Scoring, allowed: Tensor, top: int) -> Ranking:
    """The `top` pairs of each image, among the classes that are `allowed` ([K] bool, on the host)."""
    sizes = detections.features.images.sizes
    images, allowed = sizes.shape[0], send(allowed, sizes.device)
    candidates, numbers = [], []
    for bucket, first_query in zip(detections.buckets, detections.first_queries, strict=True):
        own = _candidates(bucket, scoring, allowed)
        groups, queries, columns = own.shape
        # A pair's number is its query's times `columns`, plus its column.
        number = torch.arange(groups * queries * columns, device=own.device) + first_query * columns
        candidates.append(_row_per_image(own, bucket.groups, images, -torch.inf))
        numbers.append(_row_per_image(number.view_as(own), bucket.groups, images, 0))
    every = join(candidates, 1)
    ranked, position = every.topk(min(top, every.shape[1]))
    score = torch.where(ranked > -torch.inf, scoring.score(ranked), -1.0)
    best = join(numbers, 1).gather(1, position)
    if detections.classes is None:
        return Ranking(score, best // columns, best % columns)
    return Ranking(score, best, detections.classes[best])


def _chosen(detections: Detections, query: Tensor, image: Tensor, classes: Tensor) -> Chosen:
    last = detections.layers[-1]
    box = None if last.box is None else take(last.box, query)
    return Chosen(take(last.features, query), take(last.reference, query), box, image, classes)


def objects_above(
    threshold: float, ranking: Ranking, detections: Detections, predictor: Predictor
) -> list[Objects]:
    """Each image's objects. Scores do not depend on fields, so only the queries that are kept are decoded."""
    host_scores, host_classes = to_host([ranking.score, ranking.classes])
    kept = host_scores >= threshold
    image, column = send(kept.nonzero().T.contiguous(), ranking.score.device)
    chosen = _chosen(detections, ranking.query[image, column], image, ranking.classes[image, column])
    objects = predictor.describe(
        chosen, ranking.score[image, column], detections.features, host_classes[kept]
    )
    return _by_image(objects, kept.sum(1))


def all_objects(ranking: Ranking, detections: Detections, predictor: Predictor) -> Objects:
    """As many objects for each image, image by image, in shapes that an exported graph can have."""
    images = torch.arange(ranking.score.shape[0], device=ranking.score.device)
    image = images[:, None].expand_as(ranking.score)
    chosen = _chosen(detections, ranking.query.flatten(), image.flatten(), ranking.classes.flatten())
    return predictor.describe(chosen, ranking.score.flatten(), detections.features, None)
