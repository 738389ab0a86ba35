"""The losses of masks. Each compares the cells of the predicted bitmap with the true mask there."""

import torch.nn.functional as F
from torch import Tensor

from obj2seq.plugins.masks import patches
from obj2seq.plugins.masks.head import MaskExtras
from obj2seq.tasks import Estimate, Frame


def _logits_and_target(estimate: Estimate, truth: Tensor) -> tuple[Tensor, Tensor]:
    target = patches.resampled(truth, estimate.value.detach())
    if isinstance(estimate.extras, MaskExtras):
        logits = estimate.extras.logits
    else:  # A model that emits one number at a time has no head, and gives only probabilities.
        logits = estimate.value[..., patches.FRAME :].logit(1e-6)
    return logits.expand_as(target), target


def cross_entropy(estimate: Estimate, truth: Tensor, frame: Frame) -> Tensor:
    return F.binary_cross_entropy_with_logits(*_logits_and_target(estimate, truth), reduction="none").mean(-1)


def focal(estimate: Estimate, truth: Tensor, frame: Frame) -> Tensor:
    logits, target = _logits_and_target(estimate, truth)
    entropy = F.binary_cross_entropy_with_logits(logits, target, reduction="none")
    return ((0.75 - 0.5 * target) * (logits.sigmoid() - target).square() * entropy).mean(-1)


def dice(estimate: Estimate, truth: Tensor, frame: Frame) -> Tensor:
    logits, target = _logits_and_target(estimate, truth)
    mask = logits.sigmoid()
    return 1 - (2 * (mask * target).sum(-1) + 1) / ((mask + target).sum(-1) + 1)
