"""Our predictor: some fields one number a step, as in the paper, and the others a whole field a step."""

from typing import Any

from torch import nn

from obj2seq.core.decoder.base import SequenceHead
from obj2seq.core.part import BuildContext
from obj2seq.core.predictor.base import Predictor
from obj2seq.core.predictor.parallel import ParallelPredictor
from obj2seq.core.predictor.serial import MLPPredictor, SerialPredictor


class SequencePredictor(Predictor):
    """Decodes the fields of `predictor.serial` one number a step, then the others a whole field a step."""

    name = "sequence"

    def __init__(self, context: BuildContext, options: Any) -> None:
        super().__init__(context, options)
        architecture, settings = context.architecture, context.architecture.predictor
        layers = range(architecture.decoder.layers)
        serial = [name for name in self.names if name in settings.serial]
        parallel = [name for name in self.names if name not in serial]

        # Serial fields are trained at every layer. With refinement each layer has weights of its own.
        spans = [layers[index : index + 1] for index in layers] if architecture.decoder.refine else [layers]
        style = SerialPredictor if settings.serial_head == "sequence" else MLPPredictor
        self.serial = nn.ModuleList(style(context, serial, span) for span in spans if serial)
        self.parallel = ParallelPredictor(context, parallel, layers[-1:]) if parallel else None

    def sequence_heads(self) -> list[SequenceHead]:
        return [own for own in self.serial if isinstance(own, SerialPredictor) for _ in own.layers]
