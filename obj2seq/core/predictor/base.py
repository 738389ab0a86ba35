"""Running a predictor: on the matched queries in training, and on the best ones in prediction."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from obj2seq.core.decoder.base import SequenceHead
from obj2seq.core.detections import Chosen, Detections, Features
from obj2seq.core.matches import Matches
from obj2seq.core.part import BuildContext, Part
from obj2seq.core.predictor.fields import FieldPredictor
from obj2seq.core.tensors import join, rows_where, send, take
from obj2seq.core.truth import BatchTruth
from obj2seq.tasks import geometry
from obj2seq.tasks.errors import UserError
from obj2seq.tasks.head import Estimate
from obj2seq.tasks.objects import BOX, Objects

_GOOD_ENOUGH_IOU = 0.6
"""A field predictor that would look from a worse box than this is trained from the true box."""


@dataclass(frozen=True)
class FieldEstimate:
    """One field as estimated for some matched pairs."""

    field: str
    passes: list[Estimate]
    pairs: Matches  # on the device


@dataclass(frozen=True)
class Estimates:
    """All that was estimated for M matched pairs."""

    fields: list[FieldEstimate]  # a field appears once for each field predictor
    iou: Tensor  # [M], of each query's box with its object's


class Predictor(Part):
    """Decodes the fields of chosen queries. `model.predictor.kind` chooses it.

    A subclass builds `FieldPredictor` modules. Together they must decode every field but the box for the
    decoder's last layer. They run in the order in which they were made attributes.
    """

    sort = "predictor"

    def __init__(self, context: BuildContext, options: Any) -> None:
        super().__init__(context, options)
        architecture = context.architecture
        self.schema, self.last_layer = context.schema, architecture.decoder.layers - 1
        self.names = [name for name in self.schema.fields if name != BOX or architecture.box_in_sequence]
        """The fields that it has to decode, in the sequence's order."""

    @property
    def field_predictors(self) -> list[FieldPredictor]:
        """Those that it is made of."""
        return [module for module in self.modules() if isinstance(module, FieldPredictor)]

    def sequence_heads(self) -> list[SequenceHead]:
        """If `predictor.serial` has the box: the head that each decoder layer shares with the predictor."""
        raise UserError(f"model.predictor.serial: the predictor '{self.name}' cannot decode the box.")

    def check(self) -> None:
        """Refuse a predictor that leaves a field out, since its values would silently be zeros."""
        decoded = {
            name for own in self.field_predictors if self.last_layer in own.layers for name in own.names
        }
        if missing := [name for name in self.names if name not in decoded]:
            raise UserError(f"model.predictor.kind: '{self.name}' does not decode the field '{missing[0]}'.")

    def forward(self, detections: Detections, matches: Matches, truth: BatchTruth) -> Estimates:
        """Decode each matched query's fields, as far as its object has labels for them."""
        device = truth.device
        if truth.frame is None or not detections.buckets:
            return Estimates([], torch.zeros(0, device=device))
        pairs = matches.to(device)
        frame = truth.frame.map(lambda tensor: take(tensor, pairs.object))

        estimates = []
        if BOX in self.names:
            box = pixels = frame.box.new_zeros(frame.box.shape)  # The field predictors fill them in.
        else:
            every_box = join([layer.box for layer in detections.layers if layer.box is not None])
            box = take(every_box, pairs.layer * len(detections.image) + pairs.query)
            pixels = geometry.from_unit(box, frame.size)
            estimates.append(FieldEstimate(BOX, [Estimate(pixels)], pairs))
        iou = geometry.iou(pixels.detach(), frame.box)

        for field_predictor in self.field_predictors:
            layers = field_predictor.layers
            is_own = (matches.layer >= layers.start) & (matches.layer < layers.stop)
            objects = truth.host.objects[matches.object[is_own]]
            plan = field_predictor.plan(objects.classes, objects.known, device)
            if not plan:
                continue
            start = box
            if field_predictor.looks_from_box:
                true_box = geometry.to_unit(frame.box, frame.size)
                start = torch.where(iou[:, None] > _GOOD_ENOUGH_IOU, box.detach(), true_box)
            rows = rows_where(is_own, device)
            own = pairs.take(rows)
            chosen = detections.choose(layers, own.layer, own.query, take(frame.classes, rows))
            decoded = field_predictor(chosen.with_box(take(start, rows)), detections.features, plan)
            for name, field in decoded.items():
                estimates.append(FieldEstimate(name, field.passes, own.take(field.rows)))
            if BOX in decoded:
                found = decoded[BOX].for_all(len(objects)).value.detach()
                pixels = found if rows is None else pixels.index_copy(0, rows, found)
                box, iou = geometry.to_unit(pixels, frame.size), geometry.iou(pixels, frame.box)
        return Estimates(estimates, iou)

    def describe(self, chosen: Chosen, scores: Tensor, features: Features, classes: Tensor | None) -> Objects:
        """The objects that chosen queries of the last layer stand for, with all their fields.

        `classes` are the queries' classes on the host. Without them, as in an export, every field is decoded
        for every query.
        """
        count, device, fields = scores.shape[0], scores.device, self.schema.fields
        known = {name: send(field.classes, device)[chosen.classes] for name, field in fields.items()}
        values = {name: scores.new_zeros(count, *field.kind.shape) for name, field in fields.items()}
        if chosen.box is not None:
            values[BOX] = chosen.frame(features).box
        for field_predictor in self.field_predictors:
            if self.last_layer not in field_predictor.layers:
                continue
            plan = dict.fromkeys(field_predictor.names)
            if classes is not None:
                wanted = {name: field_predictor.has(name, classes) for name in field_predictor.names}
                plan = field_predictor.plan(classes, wanted, device)
            if not plan:
                continue
            for name, decoded in field_predictor(chosen, features, plan).items():
                values[name] = decoded.for_all(count).value.float()
            chosen = chosen.with_box(geometry.to_unit(values[BOX], features.images.sizes[chosen.image]))
        return Objects(chosen.classes, scores, values, known)
