"""Our own parts, registered through the same hook as a plugin's."""

from obj2seq.core.decoder.transformer import PointDecoder, ProposalDecoder, SlotDecoder
from obj2seq.core.encoder.backbone import SharedBackbone, TimmBackbone
from obj2seq.core.encoder.necks import DeformableNeck, DenseNeck, LightNeck
from obj2seq.core.indicator.prompts import PromptIndicator
from obj2seq.core.matcher.assignment import HungarianMatcher
from obj2seq.core.part import Part
from obj2seq.core.predictor.sequence import SequencePredictor
from obj2seq.tasks.hooks import hookimpl


@hookimpl
def obj2seq_parts() -> list[type[Part]]:
    return [
        TimmBackbone,
        SharedBackbone,
        LightNeck,
        DeformableNeck,
        DenseNeck,
        PromptIndicator,
        ProposalDecoder,
        PointDecoder,
        SlotDecoder,
        SequencePredictor,
        HungarianMatcher,
    ]
