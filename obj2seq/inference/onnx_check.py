"""Checking under onnxruntime that an ONNX graph gives what its model gives."""

import os
from typing import Any, NamedTuple

import torch
from torch import Tensor

from obj2seq.core.postprocess import Request
from obj2seq.engine.extras import require
from obj2seq.inference.batches import as_images
from obj2seq.inference.model import Model
from obj2seq.inference.onnx_graph import Graph, InputShape, clipped, sample_pixels, stretched
from obj2seq.tasks.errors import UserError
from obj2seq.tasks.objects import Objects

_ODD_SHAPES = (InputShape(1, 213, 301), InputShape(3, 187, 131))
_PHOTO = (640, 480)
_SCORE_TOLERANCE = 1e-3
_VALUE_TOLERANCE = 0.05  # in pixels, or in a field's own units
_LEAST_AGREEMENT = 0.9
_RUNNERS_UP = 300  # objects past the model's `top` with which the file's last ones may be tied
_TRIES = 4


class Agreement(NamedTuple):
    """How closely a file followed its model."""

    label_error: float
    agreeing: int
    objects: int

    @property
    def is_close(self) -> bool:
        return self.label_error <= _SCORE_TOLERANCE and self.agreeing >= _LEAST_AGREEMENT * self.objects


def require_runtime() -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # Otherwise it reports its use to its makers.
    return require("onnxruntime", "Export", "onnx")


def checked_shapes(model: Model) -> list[InputShape]:
    """The sizes at which the model sees a photo and a square, and two odd ones. None is the traced one."""
    own = {model.resize.target(*_PHOTO), model.resize.target(_PHOTO[1], _PHOTO[1])}
    return [
        *(InputShape(1, *size) for size in sorted(own)),
        *(stretched(shape, model) for shape in _ODD_SHAPES),
    ]


def count_agreeing(expected: Objects, found: Objects) -> int:
    """How many of the file's objects the model gives too. `expected` goes on past the file's last.

    Rounding may put nearly tied objects in either order, and either of them in the last place. So an
    object agrees if the model has it anywhere, and has about the same score in its place.
    """
    count = min(len(expected), len(found))
    in_place = (expected.score[:count] - found.score[:count]).abs() <= _SCORE_TOLERANCE
    agreeing = 0
    unclaimed = torch.ones(len(expected), dtype=torch.bool)
    for row in in_place.nonzero()[:, 0].tolist():
        is_near = (expected.score - found.score[row]).abs() <= _SCORE_TOLERANCE
        same = (unclaimed & is_near & (expected.classes == found.classes[row])).nonzero()[:, 0]
        for name, values in expected.fields.items():
            close = torch.isclose(values[same], found.fields[name][row], 1e-3, _VALUE_TOLERANCE)
            same = same[close[..., None].flatten(1).all(1) | ~expected.known[name][same]]
        unclaimed[same[:1]] = False
        agreeing += len(same[:1])
    return agreeing


def _compare(session: Any, graph: Graph, model: Model, pixels: Tensor) -> Agreement:
    top = graph.top or model.network.top
    images = as_images(list(pixels), model.device)
    with torch.inference_mode():
        expected = model.network.predict(images, Request(top=top + _RUNNERS_UP))
    try:
        labels, *outputs = map(torch.from_numpy, session.run(None, {"pixels": pixels.numpy()}))
    except Exception as error:  # onnxruntime's errors have no base class of their own.
        height, width = pixels.shape[1:3]
        raise UserError(f"onnxruntime cannot run it at {width} x {height} pixels: {error}") from error
    agreeing = objects = 0
    for image, own in enumerate(expected.objects if outputs else []):
        classes, score, *values = (output[image] for output in outputs)
        found = Objects(classes, score, dict(zip(model.schema.fields, values, strict=True)), {})
        agreeing += count_agreeing(clipped(own, images.sizes[image]), found)
        objects += min(len(own), top)
    return Agreement(float((labels - expected.labels).abs().max()), agreeing, objects)


def _check_shape(session: Any, graph: Graph, model: Model, shape: InputShape) -> Agreement:
    """A near tie within the network can change all of one image's objects. A fault shows on every image."""
    for seed in range(_TRIES):
        agreement = _compare(session, graph, model, sample_pixels(shape, seed))
        if agreement.is_close:
            return agreement
    raise UserError(
        f"at {shape.width} x {shape.height} pixels it differs from the model on each of {_TRIES} tries: "
        f"labels by {agreement.label_error:.1g}, and {agreement.objects - agreement.agreeing} of "
        f"{agreement.objects} objects."
    )


def check(content: bytes, graph: Graph, model: Model) -> Agreement:
    """The agreement over all of `checked_shapes`. Raises `UserError` if the file fails at one."""
    runtime = require_runtime()
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 4
    session = runtime.InferenceSession(content, options, ["CPUExecutionProvider"])
    parts = [_check_shape(session, graph, model, shape) for shape in checked_shapes(model)]
    errors, agreeing, objects = zip(*parts, strict=True)
    return Agreement(max(errors), sum(agreeing), sum(objects))
