"""What any object decoder takes and gives."""

from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

import torch
from torch import Tensor

from obj2seq.core.detections import Features, Groups, Queries
from obj2seq.core.part import BuildContext, Part

SMALL_BOX = (0.0, 0.0, -2.0, -2.0)
"""The logits of a box at the reference point, about an eighth of the image wide and high."""

_EDGE = 1e-5


def reference_logits(reference: Tensor) -> Tensor:
    """What a box's four logits are added to: those of a reference box, or of a point and two zeros."""
    logits = reference.logit(_EDGE)
    return logits if reference.shape[-1] == 4 else torch.cat([logits, torch.zeros_like(logits)], -1)


@dataclass(frozen=True)
class Seeds:
    """The proposals from which the Q queries of P groups start."""

    features: Tensor
    """[P, Q, width]."""
    box: Tensor
    """[P, Q, 4], centred and in units of the image."""
    logits: Tensor
    """[P, Q], lowered where a better proposal covers the same place."""
    visible: Tensor | None = None
    """[P, Q] bool, False for the fillers in an exported graph, to which no query may attend."""


@dataclass(frozen=True)
class GroupPrompts:
    """What a decoder is told about the class of each of P groups."""

    feature: Tensor
    """[P, width], the indicator's feature of the class in the group's image."""
    seeds: Seeds | None
    """The class's best proposals, if the decoder asks for them with `from_proposals`."""


class SequenceHead(Protocol):
    """The first steps of the paper's sequence, as a head of one decoder layer."""

    def score(self, queries: Tensor, reference: Tensor, features: Features, groups: Groups) -> Tensor:
        """The objectness logits, [P, Q, 1], of queries [P, Q, width]."""

    def box(self, queries: Tensor, reference: Tensor, features: Features, groups: Groups) -> Tensor:
        """Their boxes, [P, Q, 4], without a gradient."""


class Decoder(Part):
    """Gives each group its queries, and each query a score and a box. `model.decoder.kind` chooses it.

    Groups must not see each other, so that a class's objects do not depend on which others are prompted.
    """

    sort = "decoder"
    from_proposals: ClassVar[bool] = False
    """Whether it starts from `GroupPrompts.seeds`. A trained model of that kind can be given more queries."""

    def __init__(self, context: BuildContext, options: Any) -> None:
        super().__init__(context, options)
        self.sequence_heads: list[SequenceHead] = []
        """If `predictor.serial` has the box: each layer's head. The predictor holds their weights."""

    def forward(
        self, features: Features, groups: Groups, prompts: GroupPrompts | None, every_layer: bool
    ) -> list[Queries]:
        """The answers of all `decoder.layers` layers or, unless `every_layer`, a list of the last one's.

        `prompts` is None if each image has one group for all classes.
        """
        raise NotImplementedError
