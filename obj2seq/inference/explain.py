"""Where each step of an object's sequence looked."""

from collections.abc import Iterator

import torch
from PIL import Image
from torch import Tensor

from obj2seq.core.detections import Search
from obj2seq.core.network import Network
from obj2seq.core.postprocess import Request
from obj2seq.core.predictor.fields import module_key
from obj2seq.core.predictor.serial import SerialPredictor
from obj2seq.inference.batches import as_images, input_pixels
from obj2seq.inference.result import Result
from obj2seq.inference.runner import Runner
from obj2seq.layers.deformable import DeformableAttention, record_sampling
from obj2seq.tasks.errors import UserError
from obj2seq.tasks.objects import Images
from obj2seq.viz.sampling import SampledPoints, draw_sampling

MOST_CLASSES = 3

_Call = tuple[str, Tensor, Tensor]
"""A title, positions [tokens, heads, levels, points, 2] in units of the image, and their weights."""


def check_explainable(runner: Runner) -> None:
    if runner.tile:
        raise UserError("--explain shows one look at a whole image: leave out --tile.")
    samples = any(isinstance(module, DeformableAttention) for module in runner.network.modules())
    if not samples or not runner.network.schema.fields:
        raise UserError("--explain draws the points that a model samples for an object; this one has none.")


def _decoder_calls(network: Network, images: Images, position: int) -> Iterator[_Call]:
    """Those of the query that scores the class best."""
    with record_sampling(network.detector) as calls:
        detections = network.detect(images, Search(classes=torch.tensor([position])))
    logits = detections.layers[-1].logits
    query = network.scoring.candidates(logits)[:, position if detections.classes is None else 0]
    layers = (call for call in calls if "decoder" in call[0].split("."))
    for number, (_, positions, weights) in enumerate(layers, 1):
        yield f"decoder layer {number}", positions[0, query.argmax(), None], weights[0, query.argmax(), None]


def _step_titles(network: Network, position: int) -> Iterator[str]:
    """A title for each call that the sequence predictor makes for one object of a class."""
    for predictor in network.predictor.field_predictors:
        if network.predictor.last_layer not in predictor.layers:
            continue
        is_serial = isinstance(predictor, SerialPredictor)
        if is_serial and predictor.objectness is not None:
            yield "objectness"
        for name, field in predictor.fields.items():
            if is_serial:
                steps = field.kind.tokens * field.kind.width
            else:
                own = (
                    module
                    for path, module in predictor.named_modules()
                    if module_key(name) in path.split(".")
                )
                steps = sum(isinstance(module, DeformableAttention) for module in own)
            if field.classes[position]:
                yield from (f"{name}, step {step} of {steps}" for step in range(1, steps + 1))


def _sequence_calls(network: Network, images: Images, position: int) -> Iterator[_Call]:
    with record_sampling(network.predictor) as calls:
        network.predict(images, Request(classes=[position], top=1))
    # The chosen object is decoded last; any calls before those scored or refined all queries.
    titles = list(_step_titles(network, position))
    for title, (_, positions, weights) in zip(titles, calls[len(calls) - len(titles) :], strict=True):
        yield title, positions[0], weights[0]


def explain(runner: Runner, result: Result) -> Iterator[Image.Image]:
    """For the best object of each of a result's best classes, a sheet with a panel for each step."""
    image = result.source.open()
    images = as_images([input_pixels(image, runner.resize)], runner.device)
    classes = result.objects.classes.tolist()
    for position in list(dict.fromkeys(classes))[:MOST_CLASSES]:
        with torch.inference_mode():
            view = runner.network.member_view(images, position)
            calls = [*_decoder_calls(*view), *_sequence_calls(*view)]
        if not calls:  # DETR's own classes, beside a branch that does sample
            continue
        steps = [
            SampledPoints(
                f"{result.schema.names[position]}: {title}",
                at.cpu().numpy() * image.size,
                weights.cpu().numpy(),
            )
            for title, at, weights in calls
        ]
        yield draw_sampling(image, steps, result.objects.box[classes.index(position)].tolist())
