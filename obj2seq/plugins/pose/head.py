"""Finding points: each token scores a grid over the box, then looks at its peak and corrects it."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from obj2seq.plugins.detection import RegionFeatures, cell_centres, enlarged, in_region
from obj2seq.tasks import Estimate, Frame, Head, HeadSizes, View, geometry

SIDE = 16
MARGIN = 1.25
OFFSET_UNIT = 0.1
"""The share of the region that a correction of 1 moves a point by."""


def certain(points: Tensor) -> Tensor:
    """[..., 2] as keypoints that are all labelled, [..., 3]."""
    return torch.cat([points, torch.ones_like(points[..., :1])], -1)


def decode_points(logits: Tensor, frame: Frame, whole_image: bool) -> Tensor:
    """Points without the head: the box's centre plus logits times its size, or a share of the image."""
    if whole_image:
        return logits.sigmoid() * frame.size[..., None, :]
    centred = geometry.to_centred(frame.box)[..., None, :]
    return centred[..., :2] + logits * centred[..., 2:]


class PointExtras(NamedTuple):
    """What a pass of the head leaves for the terms. The first has the grid, the second the confidence."""

    grid_logits: Tensor | None = None  # [..., K, SIDE * SIDE], for each point
    region: Tensor | None = None  # [..., 4], the box that the grid spans
    confidence_logits: Tensor | None = None  # [..., K]


def extras_of(estimate: Estimate) -> PointExtras:
    """Empty for an estimate from `decode`. Other extras are refused, lest a loss vanish unnoticed."""
    if estimate.extras and not isinstance(estimate.extras, PointExtras):
        raise TypeError("the terms of points need a head whose extras are `PointExtras`, or none")
    return estimate.extras if isinstance(estimate.extras, PointExtras) else PointExtras()


class KeypointHead(Head):
    """Finds each point on a grid in a first pass, and corrects it in a second."""

    passes = 2

    def __init__(self, sizes: HeadSizes, points: int, whole_image: bool, confidence: bool = True) -> None:
        super().__init__()
        self.whole_image = whole_image
        self.features = RegionFeatures(sizes, SIDE)
        self.key = nn.Linear(sizes.width, self.features.channels)
        self.point_key = nn.Parameter(torch.randn(points, self.features.channels))
        self.offset = nn.Linear(sizes.width, 2)
        self.confidence = nn.Linear(sizes.width, 1) if confidence else None
        nn.init.zeros_(self.offset.weight)
        nn.init.zeros_(self.offset.bias)

    def forward(self, tokens: Tensor, view: View, previous: Estimate | None) -> Estimate:
        if self.whole_image:
            region = torch.cat([torch.zeros_like(view.frame.size), view.frame.size], -1)
        else:
            region = enlarged(view.frame.box.detach(), MARGIN)
        return (
            self._locate(tokens, view, region)
            if previous is None
            else self._correct(tokens, region, previous)
        )

    def _locate(self, tokens: Tensor, view: View, region: Tensor) -> Estimate:
        keys = (self.key(tokens) + self.point_key) * self.features.channels**-0.5
        scores = (keys @ self.features(tokens, view, region).transpose(1, 2)).float()
        # The mean around the peak: one over the whole grid would fall between two candidates.
        x, y = cell_centres(SIDE, scores.device).unbind(-1)
        peak, reach = scores.argmax(-1, keepdim=True), 1.5 / SIDE
        far = ((x - x[peak]).abs() > reach) | ((y - y[peak]).abs() > reach)
        weights = scores.masked_fill(far, -torch.inf).softmax(-1)
        points = in_region(torch.stack([(weights * x).sum(-1), (weights * y).sum(-1)], -1), region)
        value = points if self.confidence is None else certain(points)
        return Estimate(value, extras=PointExtras(grid_logits=scores, region=region), look_at=points.detach())

    def _correct(self, tokens: Tensor, region: Tensor, previous: Estimate) -> Estimate:
        unit = OFFSET_UNIT * (region[:, None, 2:] - region[:, None, :2])
        points = previous.value[..., :2] + self.offset(tokens).float() * unit
        if self.confidence is None:
            return Estimate(points, look_at=points.detach())
        confidence = self.confidence(tokens).float()
        value = torch.cat([points, confidence.sigmoid()], -1)
        return Estimate(
            value, extras=PointExtras(confidence_logits=confidence[..., 0]), look_at=points.detach()
        )
