"""Queries from the image: every memory token guesses a class and a box, and the best guesses become queries.

Several tokens are trained on each object. That dense supervision is why the default recipe learns early,
and the decoder is left to refine the boxes and to choose among duplicates.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from obj2seq.core.decoder.base import Seeds
from obj2seq.core.detections import Groups, Proposals
from obj2seq.core.tensors import chunks, clamped, join
from obj2seq.layers.blocks import MLP, prior_logit
from obj2seq.layers.levels import Levels
from obj2seq.layers.precision import keep_float32
from obj2seq.tasks import geometry

_OFF_PEAK_PENALTY = 3.0
_DUPLICATE_IOU = 0.5
_DUPLICATE_PENALTY = 12.0
_UNSEEN = -1e4
_FILLER = -1e9


def _overlap_with_better(boxes: Tensor) -> Tensor:
    """Each box's greatest IoU with one before it in its group: centred boxes [P, Q, 4] to [P, Q]."""
    corners = geometry.from_centred(boxes)
    groups, queries = boxes.shape[:2]
    # An exported graph's chunks cannot depend on the size of its batch.
    pairs_per_row = queries if torch.compiler.is_exporting() else groups * queries
    overlaps = []
    for rows in chunks(queries, pairs_per_row):
        pairs = geometry.iou(corners[:, rows, None], corners[:, None, : rows.stop])
        overlaps.append(pairs.tril(rows.start - 1).amax(-1))
    return join(overlaps, 1)


def _best_tokens(logits: Tensor, memory: Levels, count: int) -> tuple[Tensor, Tensor | None]:
    """The best tokens by `logits` [P, S], local maxima first; and in an export, which of them exist."""
    levels = zip(logits.split(memory.lengths, 1), memory.shapes, strict=True)
    peaks = [F.max_pool2d(level.unflatten(1, shape)[:, None], 3, 1, 1).flatten(1) for level, shape in levels]
    ranking = logits - _OFF_PEAK_PENALTY * (logits < torch.cat(peaks, 1))
    if not torch.compiler.is_exporting():
        return ranking.topk(min(count, logits.shape[1])).indices, None
    # An exported graph has a fixed number of queries. Fillers stand in for the tokens that an image lacks.
    values, tokens = F.pad(ranking, (0, count), value=_FILLER).topk(count)
    exists = values > _FILLER
    return tokens * exists, exists


class Proposer(nn.Module):
    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        self.score = MLP(width, width)
        # Prompts of related names start close together; these vectors let classes differ from the first step.
        self.class_vectors = nn.Parameter(torch.zeros(classes, width))
        self.class_bias = nn.Parameter(torch.full((classes,), prior_logit(0.002)))
        keep_float32(self, "class_bias")
        self.box = MLP(width, width, 4).start_at()
        self.describe = MLP(2, width, width)

    def forward(self, memory: Levels, vectors: Tensor, classes: Tensor | None) -> Proposals:
        chosen = slice(None) if classes is None else classes
        weight = self.class_vectors[chosen] + vectors * (0.25 * vectors.shape[-1] ** -0.5)
        products = F.linear(self.score(memory.tokens).relu(), weight)
        if memory.visible is not None:
            products = products.masked_fill(~memory.visible[..., None], _UNSEEN)
        centres = memory.centres()
        cells = memory.cells()
        before, after = (2 * clamped(self.box(memory.tokens).float(), most=5).exp()).chunk(2, -1)
        box = torch.cat([centres + (after - before) / (2 * cells), (before + after) / cells], -1)
        return Proposals(products, self.class_bias[chosen], box, centres)

    def select(self, proposals: Proposals, memory: Levels, groups: Groups) -> Seeds:
        """Each group's best tokens, local maxima first."""
        assert groups.classes is not None
        products = proposals.products[groups.image, :, groups.classes]
        logits = (products.float() + proposals.bias[groups.classes, None]).detach()
        token, exists = _best_tokens(logits, memory, groups.queries)
        image = groups.image[:, None]
        logits, box = logits.gather(1, token).clamp(min=-12), proposals.box.detach()[image, token]
        overlap = _overlap_with_better(box)
        clues = torch.stack([logits.sigmoid(), overlap], -1).to(memory.tokens.dtype)
        prior = logits - _DUPLICATE_PENALTY * (overlap - _DUPLICATE_IOU).relu()
        # index_select's gradient is deterministic on a CPU; that of indexing is not.
        tokens = memory.tokens.flatten(0, 1).index_select(
            0, (image * memory.tokens.shape[1] + token).flatten()
        )
        return Seeds(tokens.unflatten(0, token.shape) + self.describe(clues), box, prior, exists)
