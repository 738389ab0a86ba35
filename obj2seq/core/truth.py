"""A batch's labels as a training step uses them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from obj2seq.core.divisors import Divisors
from obj2seq.core.tensors import send
from obj2seq.tasks.head import Frame
from obj2seq.tasks.objects import BOX, Images, Targets
from obj2seq.tasks.schema import Schema

CONFIDENT = 0.4
"""From this probability on, a class that an image's set does not label is no longer presumed absent."""


@dataclass(frozen=True)
class BatchTruth:
    """The labels of a batch with N objects."""

    host: Targets
    """On the CPU, for whatever decides a shape: reading from a GPU would mean waiting for it."""
    targets: Targets
    """The same on the network's device."""
    frame: Frame | None
    """The objects' boxes and their images' sizes, on the device; None if the model only labels images."""
    divisors: Divisors
    """Those of the whole step, on the device."""
    loss_scales: dict[str, Tensor]
    """Each term's weight in the loss over its divisor."""
    cost_scales: dict[str, Tensor]
    """Each term's weight in matching over its divisor."""

    @classmethod
    def of(cls, schema: Schema, host: Targets, images: Images, divisors: Divisors) -> "BatchTruth":
        """Send labels to the device that `images` are on."""
        device = images.sizes.device
        targets = host.map(lambda tensor: send(tensor, device))
        objects, frame = targets.objects, None
        if BOX in objects.fields:
            frame = Frame(objects.box, images.sizes[targets.image], objects.classes)
        divisors, names = divisors.to(device), divisors.term_names
        weights = [
            [schema.weights[name].loss for name in names],
            [schema.weights[name].cost for name in names],
        ]
        scales = send(torch.tensor(weights), device) / divisors.at_least_one.term_counts
        loss_scales, cost_scales = (dict(zip(names, row, strict=True)) for row in scales)
        return cls(host, targets, frame, divisors, loss_scales, cost_scales)

    def in_view_of(self, labels: Sequence[Tensor]) -> "BatchTruth":
        """With each presumed absence turned into an unknown where the network sees the class after all.

        `labels` are the logits of `Detections.labels`.
        """
        targets = self.targets
        if targets.presumed is None or not labels:
            return self
        stands = ~(targets.presumed & (labels[-1].detach().sigmoid() >= CONFIDENT))
        revised = replace(targets, absent=targets.absent & stands, complete=targets.complete & stands)
        return replace(self, targets=revised)

    @property
    def device(self) -> torch.device:
        """The network's device."""
        return self.targets.image.device
