"""A model's fields for objects whose classes and boxes are known."""

from dataclasses import replace

import torch
from PIL import Image
from torch import Tensor

from obj2seq.core.detections import Detections, Search
from obj2seq.core.network import Network
from obj2seq.inference.batches import as_images, input_pixels
from obj2seq.inference.model import Model
from obj2seq.tasks import Affine, geometry
from obj2seq.tasks.matching import LEAST_OVERLAP
from obj2seq.tasks.objects import BOX, Objects
from obj2seq.tasks.schema import Schema

_SCORE_WEIGHT = 0.25
"""Among queries that fit a box about equally well, prefer the one with the highest score."""


def _describe(network: Network, detections: Detections, class_position: int, boxes: Tensor) -> Objects:
    """The objects of one class with `boxes` [N, 4], in the pixels of the input and on the device."""
    every = torch.arange(len(detections.image), device=boxes.device)
    queries = every if detections.classes is None else every[detections.classes == class_position]
    classes = torch.full_like(queries, class_position)
    column = class_position if detections.classes is None else 0
    scores = network.scoring.probabilities(detections.layers[-1].logits[queries])[:, column]
    candidates = detections.choose(range(1), torch.zeros_like(queries), queries, classes)
    features, decodes_box = detections.features, network.architecture.box_in_sequence
    if decodes_box:
        own_boxes = network.predictor.describe(candidates, scores, features, None).box
    else:
        own_boxes = candidates.frame(features).box

    overlaps = geometry.iou(boxes[:, None], own_boxes)
    best = (overlaps + _SCORE_WEIGHT * scores * (overlaps > 0)).argmax(1)
    overlap = overlaps.gather(1, best[:, None])[:, 0]
    chosen = candidates.take(best)
    if not decodes_box:
        chosen = chosen.with_box(geometry.to_unit(boxes, features.images.sizes[0]))
    objects = network.predictor.describe(chosen, scores[best] * overlap, features, None)
    # A sequence that decodes its own box cannot be pointed at another object.
    is_that_object = (overlap >= LEAST_OVERLAP) | (not decodes_box)
    known = {name: own & is_that_object for name, own in objects.known.items()}
    return Objects(objects.classes, objects.score, objects.fields | {BOX: boxes}, known)


def _in_original(objects: Objects, network: Network, schema: Schema, back: Affine) -> Objects:
    """A member's objects on the host, with all the fields of the whole model's `schema`."""
    objects = network.schema.transform(objects.map(Tensor.cpu), back)
    fields = {name: torch.zeros(len(objects), *field.kind.shape) for name, field in schema.fields.items()}
    known = dict.fromkeys(fields, torch.zeros(len(objects), dtype=torch.bool))
    return replace(objects, fields=fields | objects.fields, known=known | objects.known)


def describe_boxes(model: Model, image: Image.Image, classes: Tensor, boxes: Tensor) -> Objects:
    """The objects of `classes` [N] and `boxes` [N, 4] with their other fields, in the pixels of `image`.

    Each is decoded from the query that fits it best. Its score is that query's, times the IoU of their boxes.
    """
    images = as_images([input_pixels(image, model.resize)], model.device)
    rows, parts = [], []
    with torch.inference_mode():
        views = {
            position: model.network.member_view(images, position) for position in classes.unique().tolist()
        }
        for network, seen in {network: seen for network, seen, _ in views.values()}.items():
            own_positions = {position: own for position, (other, _, own) in views.items() if other is network}
            detections = network.detect(seen, Search(classes=torch.tensor(sorted(own_positions.values()))))
            width, height = seen.sizes[0].tolist()
            to_input = Affine.scaling(width / image.width, height / image.height)
            for position, own in own_positions.items():
                rows.append((classes == position).nonzero()[:, 0])
                input_boxes = to_input(boxes[rows[-1]].view(-1, 2, 2)).flatten(1).to(model.device)
                described = _describe(network, detections, own, input_boxes)
                parts.append(_in_original(described, network, model.schema, to_input.inverse()))
    objects = replace(Objects.join(parts)[torch.cat(rows).argsort()], classes=classes)
    for field in model.schema.fields.values():
        objects = field.kind.finish(objects, image.size, model.schema.names)
    return objects
