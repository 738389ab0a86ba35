"""The distances between predicted and true keypoints."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from obj2seq.plugins.pose.head import SIDE, extras_of
from obj2seq.tasks import Estimate, Frame, Term, geometry

_TINY = 1e-12


def _error(estimate: Estimate, truth: Tensor) -> Tensor:
    return estimate.value[..., :2] - truth[..., :2]


def _mean_over_labelled(per_point: Tensor, truth: Tensor) -> Tensor:
    return (per_point * truth[..., 2]).sum(-1) / truth[..., 2].sum(-1).clamp(min=1)


def _nothing(estimate: Estimate, truth: Tensor) -> Tensor:
    return truth.new_zeros(torch.broadcast_shapes(estimate.value.shape[:-2], truth.shape[:-2]))


def _l1(estimate: Estimate, truth: Tensor, frame: Frame) -> Tensor:
    error = _error(estimate, truth) / frame.size[..., None, :]
    return (error.abs().sum(-1) * truth[..., 2]).sum(-1)


def map_loss(estimate: Estimate, truth: Tensor, frame: Frame) -> Tensor:
    """Cross-entropy to the four cells around each true point, weighted bilinearly."""
    extras = extras_of(estimate)
    scores, region = extras.grid_logits, extras.region
    if scores is None or region is None:
        return _nothing(estimate, truth)
    unit = (truth[..., :2] - region[..., None, :2]) / (region[..., None, 2:] - region[..., None, :2])
    cell = (unit * SIDE - 0.5).clamp(0, SIDE - 1)
    x, y = (1 - (cell[..., None] - torch.arange(SIDE, device=cell.device)).abs()).clamp(min=0).unbind(-2)
    target = (y[..., :, None] * x[..., None, :]).flatten(-2)
    return _mean_over_labelled(-(target * scores.log_softmax(-1)).sum(-1), truth)


def keypoint_terms(sigmas: Sequence[float]) -> dict[str, Term]:
    """The terms for points with these tolerances. OKS takes the true box's area for the object's."""
    coco_spreads = [(2 * sigma) ** 2 for sigma in sigmas]

    def similarity(error: Tensor, area: Tensor, spreads: Sequence[float]) -> Tensor:
        scale = 2 * area[..., None] * torch.tensor(spreads).to(error, non_blocking=True)
        return (-error.square().sum(-1) / scale.clamp(min=_TINY)).exp()

    def in_pixels(estimate: Estimate, truth: Tensor, frame: Frame) -> Tensor:
        return similarity(_error(estimate, truth), geometry.area(frame.box).clamp(min=1), coco_spreads)

    def in_units(estimate: Estimate, truth: Tensor, frame: Frame, spreads: Sequence[float]) -> Tensor:
        error = _error(estimate, truth) / frame.size[..., None, :]
        area = geometry.area(frame.box) / frame.size.prod(-1)
        return _mean_over_labelled(1 - similarity(error, area, spreads), truth)

    def oks(estimate: Estimate, truth: Tensor, frame: Frame) -> Tensor:
        return _mean_over_labelled(1 - in_pixels(estimate, truth, frame), truth)

    def confidence(estimate: Estimate, truth: Tensor, frame: Frame) -> Tensor:
        logits = extras_of(estimate).confidence_logits
        if logits is None:
            return _nothing(estimate, truth)
        target = in_pixels(estimate, truth, frame).detach() * truth[..., 2]
        logits = logits.expand_as(target)
        return F.binary_cross_entropy_with_logits(logits, target, reduction="none").mean(-1)

    return {
        "l1": Term(_l1, loss=10, count=lambda truth: truth[..., 2].sum(-1)),
        "oks": Term(oks, loss=4),
        # The authors' loss has sigma where COCO, and their matching, have (2 sigma)^2.
        "paper_oks": Term(
            lambda estimate, truth, frame: in_units(estimate, truth, frame, sigmas),
            loss=0,
            matching_distance=lambda estimate, truth, frame: in_units(estimate, truth, frame, coco_spreads),
            over_all_objects=True,
        ),
        "map": Term(map_loss, loss=1),
        "confidence": Term(confidence, loss=2),
    }
