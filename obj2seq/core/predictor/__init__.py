"""The sequence predictor: the fields of chosen queries. It is a list of parts, each decoding some fields."""

from torch import nn

from obj2seq.core.config import Architecture
from obj2seq.core.detections import Detector
from obj2seq.core.predictor.part import Chosen, Decoded, Part, rehearsal
from obj2seq.core.predictor.serial import FieldMLPs, NumberSequence
from obj2seq.core.predictor.steps import FieldSteps
from obj2seq.tasks.objects import BOX
from obj2seq.tasks.schema import Schema

__all__ = ["Chosen", "Decoded", "NumberSequence", "Part", "build_predictor", "rehearsal"]


def build_predictor(architecture: Architecture, schema: Schema, detector: Detector) -> nn.ModuleDict:
    """The parts by name, in the order in which they run."""
    settings, count = architecture.predictor, architecture.decoder.layers
    remaining = {name: f for name, f in schema.fields.items() if name != BOX or architecture.box_in_sequence}
    serial = {name: field for name, field in remaining.items() if name in settings.serial}
    whole = {name: field for name, field in remaining.items() if name not in serial}
    parts = nn.ModuleDict()
    if serial:
        shared = not architecture.decoder.refine
        for index, layers in enumerate([range(count)] if shared else [range(n, n + 1) for n in range(count)]):
            style = NumberSequence if settings.serial_head == "sequence" else FieldMLPs
            parts[f"serial{index}"] = style(architecture, serial, layers)
    if whole:
        parts["steps"] = FieldSteps(settings, whole, range(count - 1, count), detector)
    return parts
