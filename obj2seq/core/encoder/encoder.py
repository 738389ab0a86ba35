"""The encoder as a whole."""

from dataclasses import replace

from torch import nn

from obj2seq.core.detections import Features
from obj2seq.core.encoder.backbone import Backbone
from obj2seq.core.encoder.necks import Neck
from obj2seq.core.part import BuildContext, build_part
from obj2seq.tasks.errors import UserError
from obj2seq.tasks.objects import Images


class Encoder(nn.Module):
    """A backbone and a neck."""

    def __init__(self, context: BuildContext) -> None:
        super().__init__()
        self.backbone: Backbone = build_part("backbone", context)
        channels, architecture = tuple(self.backbone.channels), context.architecture
        if architecture.encoder.levels > len(channels):
            raise UserError(f"model.encoder.levels: the backbone has only {len(channels)} stages.")
        self.context = replace(
            context,
            backbone_channels=channels,
            finer_stages=len(channels) - architecture.encoder.levels,
            memory_levels=architecture.levels,
        )
        self.neck: Neck = build_part("neck", self.context)

    def forward(self, images: Images) -> Features:
        stages = self.backbone(images)
        memory, positions = self.neck(stages[self.context.finer_stages :], Features.shares(images))
        return Features(images, stages, memory, positions)
