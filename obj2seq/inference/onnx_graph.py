"""A model as an ONNX graph that describes itself."""

import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from obj2seq.core.network import Network
from obj2seq.engine.extras import require
from obj2seq.inference.model import Model
from obj2seq.inference.options import DEFAULT_THRESHOLD
from obj2seq.tasks import geometry
from obj2seq.tasks.errors import UserError
from obj2seq.tasks.objects import BOX, Images, Objects

OPSET = 18


class InputShape(NamedTuple):
    batch: int
    width: int
    height: int


_TRACED = InputShape(2, 352, 256)


def clipped(objects: Objects, size: Tensor) -> Objects:
    """The objects with their boxes cut to an image's size [2]."""
    return objects.with_fields({BOX: geometry.clip(objects.box, F.pad(size, (2, 0)))})


class Graph(nn.Module):
    """Pixels [B, H, W, 3] to the outputs that `names` lists."""

    def __init__(self, network: Network, top: int | None) -> None:
        super().__init__()
        self.network, self.top = network, top
        parts = ["classes", "score", *network.schema.fields] if network.schema.fields else []
        self.names = ["labels", *(f"objects.{part}" for part in parts)]

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        batch, height, width = pixels.shape[:3]
        # One tensor a side, because torch.tensor would bake the traced size into the graph.
        size = torch.cat([torch.full((1,), side, dtype=torch.float32) for side in (width, height)])
        images = Images(pixels.permute(0, 3, 1, 2), size.expand(batch, 2))
        labels, objects = self.network.predict_dense(images, self.top)
        if objects is None:
            return (labels,)
        objects = clipped(objects, size).map(lambda tensor: tensor.unflatten(0, (batch, -1)))
        return labels, objects.classes, objects.score, *objects.fields.values()


def stretched(shape: InputShape, model: Model) -> InputShape:
    """`shape` with sides that are the model's `multiple`."""
    return InputShape(shape.batch, *model.resize.with_size(None).target(shape.width, shape.height))


def sample_pixels(shape: InputShape, seed: int = 0) -> Tensor:
    """Images [B, H, W, 3] of coloured patches with some grain, so that no two places are alike."""
    generator = torch.Generator().manual_seed(seed)
    colours = torch.rand(shape.batch, 3, 7, 7, generator=generator)
    patches = F.interpolate(colours, (shape.height, shape.width))
    pixels = 215 * patches + 40 * torch.rand(patches.shape, generator=generator)
    return pixels.to(torch.uint8).permute(0, 2, 3, 1).contiguous()


def _metadata(model: Model) -> dict[str, str]:
    schema = model.schema
    content = {
        "classes": schema.names,
        "class_ids": [entry.id for entry in schema.classes],
        "thresholds": [model.thresholds.get(name, DEFAULT_THRESHOLD) for name in schema.names],
        "preprocessing": {"colour": "RGB", "filter": "bilinear", **model.resize.model_dump()},
        "fields": {
            name: {
                "kind": field.kind.name,
                "classes": field.classes.nonzero()[:, 0].tolist(),
                "options": field.kind.options.model_dump(mode="json"),
            }
            for name, field in schema.fields.items()
        },
        "tasks": model.tasks,
    }
    return {key: json.dumps(value) for key, value in content.items()}


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter's warnings are about its own workings; the check says whether the file is right."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)


def trace(graph: Graph, model: Model) -> bytes:
    """The content of the ONNX file."""
    optimizer = require("onnxscript.optimizer", "Export", "onnx")
    try:
        with _quietly(), torch.no_grad():
            program = torch.onnx.export(
                graph.eval(),
                (sample_pixels(stretched(_TRACED, model)),),
                input_names=["pixels"],
                output_names=graph.names,
                dynamic_shapes=({0: "batch", 1: "height", 2: "width"},),
                opset_version=OPSET,
                optimize=False,
                verbose=False,
            )
            assert program is not None
            # Not the whole optimiser: its rewriting takes longer than tracing, and runtimes do their own.
            optimizer.fold_constants(program.model, onnx_shape_inference=True)
            optimizer.remove_unused_nodes(program.model)
    except torch.onnx.OnnxExporterError as error:
        reason = str(error.__cause__ or error).strip().splitlines()[0]
        raise UserError(
            f"The model cannot be exported: {reason}\nA kind's `decode` and `head` must be tensor operations "
            "that ONNX has, with no branch on a tensor's values."
        ) from error
    # The exporter notes the source lines of every node, which would give away the user's paths.
    program.model.graph.metadata_props.clear()
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()
    program.model.producer_name, program.model.producer_version = "obj2seq", version("obj2seq")
    program.model.metadata_props.update(_metadata(model))
    return program.model_proto.SerializeToString()
