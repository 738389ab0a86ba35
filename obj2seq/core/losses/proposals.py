"""The losses of the memory tokens' proposals. Several tokens are trained on each object."""

import torch
import torch.nn.functional as F
from torch import Tensor

from obj2seq.core.detections import Proposals
from obj2seq.core.tensors import chunks, join
from obj2seq.core.truth import BatchTruth
from obj2seq.tasks import geometry
from obj2seq.tasks.objects import BOX, Targets

TOKENS_PER_OBJECT = 8
_CANDIDATES = 256
_BOX_WEIGHT = 5
_TIE_BREAK = 1e-6


def _tokens_inside(centres: Tensor, image: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
    """The k tokens nearest to each box's centre, [N, k], and which of them lie inside it."""
    tokens = centres.shape[1]
    centred = geometry.to_centred(boxes)[:, None]
    nearest = []
    for rows in chunks(len(boxes), tokens):
        centre, size = centred[rows].chunk(2, -1)
        distance = ((centres[image[rows]] - centre).abs() / (size / 2 + 1e-6)).amax(-1)
        # An object smaller than a cell still gets the token nearest to it.
        inside = (distance < 1) | (distance == distance.amin(1, keepdim=True))
        nearest.append(torch.where(inside, distance, torch.inf).topk(min(_CANDIDATES, tokens), largest=False))
    return join([own.indices for own in nearest]), join([own.values for own in nearest]) < torch.inf


@torch.no_grad()
def _assign(proposals: Proposals, targets: Targets, boxes: Tensor) -> tuple[Tensor, Tensor]:
    """Each object's tokens among all images' tokens, [N, k], and what each should score (0: not its own)."""
    images, tokens = proposals.logits.shape[:2]
    candidates, inside = _tokens_inside(proposals.centres, targets.image, boxes)
    candidates = targets.image[:, None] * tokens + candidates
    overlap = geometry.iou(geometry.from_centred(proposals.box.flatten(0, 1)[candidates]), boxes[:, None])
    probability = proposals.logits.flatten(0, 1)[candidates, targets.objects.classes[:, None]].sigmoid()
    fitness = (probability.sqrt() * overlap**6 + 1e-20) * inside
    fitness, best = fitness.topk(min(TOKENS_PER_OBJECT, tokens))
    chosen, overlap = candidates.gather(1, best), overlap.gather(1, best) * (fitness > 0)

    # A token that two objects want goes to the one that its box fits better.
    claim = overlap
    if (weights := targets.objects.weights.get(BOX)) is not None:
        # An object of weight 0 yields to the others. Ties are broken, or a token would be corrected twice.
        precedence = (weights > 0) + _TIE_BREAK * torch.arange(len(weights), device=weights.device)
        claim = (overlap + precedence[:, None]) * (fitness > 0)
    best_claim = overlap.new_zeros(images * tokens)
    best_claim.scatter_reduce_(0, chosen.flatten(), claim.flatten(), "amax")
    fitness = fitness * (claim >= best_claim[chosen])
    share = fitness / fitness.amax(1, keepdim=True).clamp(min=1e-30)
    return chosen, share * overlap.amax(1, keepdim=True).clamp(min=0.1)


def proposal_losses(proposals: Proposals, truth: BatchTruth) -> tuple[Tensor, Tensor]:
    """The losses of scores and of boxes, each still to be divided by the number of objects."""
    assert truth.frame is not None
    targets, logits = truth.targets, proposals.logits
    # Binary cross-entropy is softplus(logit) - logit * goal. The goal is 0 for all but the chosen tokens.
    score = (F.softplus(logits).sum(1) * targets.complete).sum()
    if len(targets.objects):
        true_boxes = truth.frame.box / truth.frame.size.repeat(1, 2)
        tokens, goal = _assign(proposals, targets, true_boxes)
        classes = targets.objects.classes[:, None]
        own = logits.flatten().gather(0, (tokens * logits.shape[2] + classes).flatten()).view_as(goal)
        complete = targets.complete[targets.image[:, None], classes]
        not_yet_counted = ~complete & (goal > 0)
        if (weights := targets.objects.weights.get(BOX)) is not None:
            not_yet_counted = (weights[:, None] - complete.float()) * (goal > 0)
            goal = goal * weights[:, None]
        score = score + (F.softplus(own) * not_yet_counted - own * goal).sum()
        boxes = proposals.box.flatten(0, 1).index_select(0, tokens.flatten()).unflatten(0, tokens.shape)
        box = ((1 - geometry.generalised_iou(geometry.from_centred(boxes), true_boxes[:, None])) * goal).sum()
    else:
        box = proposals.box.sum() * 0  # The same parameters get a gradient in every process.
    typical_goal = TOKENS_PER_OBJECT / 2
    return score / typical_goal, _BOX_WEIGHT * box / typical_goal
