"""The distances between predicted and true rectangles."""

import torch
import torch.nn.functional as F
from torch import Tensor

from obj2seq.plugins.detection import cell_centres, in_region
from obj2seq.plugins.oriented.code import log_length, sides, squared
from obj2seq.plugins.oriented.head import GRID_SIDE, Grid
from obj2seq.tasks import Estimate, Frame, geometry


def _log_size(corners: Tensor) -> Tensor:
    a, b = sides(corners)
    return (log_length(a) + log_length(b)) / 2


def place_loss(estimate: Estimate, truth: Tensor, frame: Frame) -> Tensor:
    """The centre's distance in units of the true size, and the error of the log size."""
    true_size = _log_size(truth)
    apart = (estimate.value.mean(-2) - truth.mean(-2)) / true_size.exp().clamp(min=1)
    return apart.abs().sum(-1) + (_log_size(estimate.value) - true_size)[..., 0].abs()


def shape_loss(estimate: Estimate, truth: Tensor, frame: Frame) -> Tensor:
    """The distance of the four numbers that hold aspect ratio and angle."""
    assert estimate.logits is not None
    a, b = sides(truth)
    twofold = F.normalize(squared(a) - squared(b), dim=-1)
    target = torch.cat([(log_length(a) - log_length(b)) * twofold, squared(twofold)], -1)
    return (estimate.logits[..., 0, 3:] - target).abs().sum(-1)


def inside_loss(estimate: Estimate, truth: Tensor, frame: Frame) -> Tensor:
    """Cross-entropy of the head's grid to how much of each cell the true rectangle covers."""
    if not estimate.extras:
        return 0 * (estimate.value - truth)[..., 0, 0]
    assert isinstance(estimate.extras, Grid)
    logits, region = estimate.extras.logits, estimate.extras.region
    cells = in_region(cell_centres(GRID_SIDE, region.device), region) - truth.mean(-2, keepdim=True)
    step = geometry.area(region).sqrt()[..., None] / GRID_SIDE
    covered = torch.ones_like(cells[..., 0])
    for side in sides(truth):
        length = log_length(side).exp()
        depth = length / 2 - (cells * side[..., None, :]).sum(-1).abs() / length
        covered = covered * (0.5 + depth / step).clamp(0, 1)
    return F.binary_cross_entropy_with_logits(logits.expand_as(covered), covered, reduction="none").mean(-1)
