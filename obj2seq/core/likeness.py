"""Lowering the scores of objects that look like no example of their class.

A branch learns from the new data alone, so it would report false objects in images of any other sort. In the
frozen backbone's features, a true object lies near some training example of its class, and a false one not.
"""

from collections.abc import Sequence
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from obj2seq.core.detections import Bucket, Detections, Features
from obj2seq.core.score_heads import joint_logit
from obj2seq.core.tensors import chunks, join
from obj2seq.tasks import geometry

_HALVED_AT = 1.4  # radii from the nearest example
_STEEPNESS = 12.0
_LOWEST_LOGIT = -3.0  # A score falls to a twentieth at most, so a low threshold still finds such objects.


def _read_stages(stages: Sequence[Tensor | int]) -> slice:
    """The two stages before the last. Finer ones show mostly colour, and the last misses small objects."""
    return slice(-3, -1) if len(stages) > 2 else slice(None)


def _cover(start: Tensor, end: Tensor, cells: int) -> Tensor:
    """How much of each of a row's cells lies between `start` and `end` [B, M], in units of the row."""
    edges = torch.arange(cells, device=start.device)
    inside = torch.minimum(end[..., None] * cells, edges + 1) - torch.maximum(start[..., None] * cells, edges)
    inside = inside.clamp(min=0.0)
    return inside / inside.sum(-1, keepdim=True).clamp(min=1e-6)


def appearance(stages: Sequence[Tensor], corners: Tensor) -> Tensor:
    """Unit vectors [B, M, channels]: the mean features in boxes [B, M, 4], given in units of the canvas."""
    parts = []
    for stage in stages[_read_stages(stages)]:
        height, width = stage.shape[2:]
        tokens = stage.permute(0, 2, 3, 1).flatten(1, 2)
        pieces = [slice(None)] if torch.compiler.is_exporting() else chunks(corners.shape[1], height * width)
        means = []
        for rows in pieces:
            x0, y0, x1, y1 = corners[:, rows].unbind(-1)
            weights = _cover(y0, y1, height)[..., :, None] * _cover(x0, x1, width)[..., None, :]
            means.append(weights.flatten(2).to(tokens.dtype) @ tokens)
        parts.append(F.normalize(join(means, 1).float(), dim=-1))
    return F.normalize(torch.cat(parts, -1), dim=-1)


class Likeness(nn.Module):
    """Each class's examples, which are set before training. It acts in prediction only."""

    examples: Tensor
    """[K, examples, channels], from `appearance`. Unused rows are zero."""
    strictness: Tensor
    """[K], one over the distance within which most of a class's objects lie; 0 lets everything pass."""

    def __init__(self, classes: int, examples: int, channels: Sequence[int]) -> None:
        super().__init__()
        self.register_buffer(
            "examples", torch.zeros(classes, examples, sum(channels[_read_stages(channels)]))
        )
        self.register_buffer("strictness", torch.zeros(classes))

    def _logits(self, bucket: Bucket, features: Features) -> Tensor:
        """[P, Q] logits of each query's box looking like an example of its class."""
        groups, box = bucket.groups, bucket.layers[-1].box
        assert box is not None
        corners = geometry.from_centred(box)
        if (shares := Features.shares(features.images)) is not None:
            corners = corners * shares.repeat(1, 2)[groups.image, None]
        images, slots = features.images.pixels.shape[0], groups.image * groups.most + groups.rank
        by_image = corners.new_zeros(images * groups.most, *corners.shape[1:]).index_copy(0, slots, corners)
        seen = appearance(features.backbone, by_image.unflatten(0, (images, groups.most)).flatten(1, 2))
        seen = seen.unflatten(1, (groups.most, -1)).flatten(0, 1)[slots]
        distance = 1 - (seen @ self.examples[groups.classes].transpose(1, 2)).amax(-1)
        radii = distance * self.strictness[groups.classes, None]
        return (_STEEPNESS * (_HALVED_AT - radii)).clamp(min=_LOWEST_LOGIT)

    def forward(self, detections: Detections, prompted: Tensor | None) -> Detections:
        """A class's label falls as far as its best object's score does."""
        labels, buckets = detections.labels[-1], []
        classes = self.strictness.shape[0]
        factors = labels.new_ones(labels.shape[0] * classes)
        for bucket in detections.buckets:
            answer, groups = bucket.layers[-1], bucket.groups
            assert groups.classes is not None
            logits = joint_logit(answer.logits, self._logits(bucket, detections.features)[..., None])
            buckets.append(replace(bucket, layers=[replace(answer, logits=logits)]))
            live = 1.0 if bucket.live is None else bucket.live[..., None]
            before, after = ((own.sigmoid() * live).amax((1, 2)) + 1e-12 for own in (answer.logits, logits))
            factors = factors.index_copy(0, groups.image * classes + groups.classes, after / before)
        factors = factors.unflatten(0, (-1, classes))
        factors = factors if prompted is None else factors[:, prompted.to(factors.device)]
        return replace(detections, buckets=buckets, labels=[(labels.sigmoid() * factors).logit(1e-7)])
