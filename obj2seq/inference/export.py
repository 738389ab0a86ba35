"""Writing a model as one ONNX file, and checking the file against the model."""

import json
import logging
import math
import os
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from obj2seq.core.network import Network, Request
from obj2seq.engine.extras import require
from obj2seq.engine.outputs import ONNX_MODEL
from obj2seq.inference.model import Model, load
from obj2seq.inference.runner import as_images
from obj2seq.tasks import geometry
from obj2seq.tasks.errors import UserError
from obj2seq.tasks.objects import BOX, Images, Objects

OPSET = 18
_TRACED = (2, 352, 256)  # batch, width and height
_CHECKED = ((1, 213, 301), (3, 187, 131))
_QUERIES_AT_THESE_SIZES = 300  # An image needs a token for each query.
_SCORE_TOLERANCE = 1e-3
_VALUE_TOLERANCE = 0.05  # in pixels, or in a field's own units
_LEAST_AGREEMENT = 0.9  # Rounding may settle a near tie either way, and so change an object.


@dataclass(frozen=True)
class Exported:
    """An ONNX file, and how closely it followed the model at shapes that it was not exported with."""

    path: Path
    outputs: list[str]
    label_error: float
    agreeing: int
    objects: int

    def __str__(self) -> str:
        return (
            f"Wrote {self.path} ({self.path.stat().st_size / 1e6:.1f} MB): {', '.join(self.outputs)}.\n"
            f"Under onnxruntime at {len(_CHECKED)} other shapes, labels are within {self.label_error:.0e} "
            f"of the model's, and {self.agreeing} of {self.objects} objects agree."
        )


def _clipped(objects: Objects, size: Tensor) -> Objects:
    return objects.with_fields({BOX: geometry.clip(objects.box, F.pad(size, (2, 0)))})


class _Graph(nn.Module):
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
        objects = _clipped(objects, size).map(lambda tensor: tensor.unflatten(0, (batch, -1)))
        return labels, objects.classes, objects.score, *objects.fields.values()


def _test_pixels(batch: int, width: int, height: int, model: Model) -> Tensor:
    """Patches of colour with some grain, so that no two places tie."""
    scale = math.ceil(math.sqrt(model.network.architecture.decoder.queries / _QUERIES_AT_THESE_SIZES))
    width, height = model.resize.with_size(None).target(scale * width, scale * height)
    generator = torch.Generator().manual_seed(batch)
    patches = F.interpolate(torch.rand(batch, 3, 7, 7, generator=generator), (height, width))
    pixels = 215 * patches + 40 * torch.rand(patches.shape, generator=generator)
    return pixels.to(torch.uint8).permute(0, 2, 3, 1).contiguous()


def _metadata(model: Model) -> dict[str, str]:
    schema = model.schema
    content = {
        "classes": schema.names,
        "class_ids": [entry.id for entry in schema.classes],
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


def _trace(graph: _Graph, model: Model) -> bytes:
    optimizer = require("onnxscript.optimizer", "Export", "onnx")
    try:
        with _quietly(), torch.no_grad():
            program = torch.onnx.export(
                graph.eval(),
                (_test_pixels(*_TRACED, model),),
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


def _agreeing(expected: Objects, found: dict[str, Tensor]) -> int:
    """How many of the model's objects the file gives too, in any order."""
    same = expected.classes[:, None] == found["classes"]
    same &= (expected.score[:, None] - found["score"]).abs() <= _SCORE_TOLERANCE
    rows, columns = same.nonzero().T
    for name, values in expected.fields.items():
        close = torch.isclose(values[rows], found[name][columns], 1e-3, _VALUE_TOLERANCE)
        keep = close[..., None].flatten(1).all(1) | ~expected.known[name][rows]
        rows, columns = rows[keep], columns[keep]
    return len(rows.unique())


def _check(session: Any, graph: _Graph, model: Model, path: Path) -> Exported:
    errors, agreeing, objects = [], 0, 0
    for shape in _CHECKED:
        pixels = _test_pixels(*shape, model)
        images = as_images(list(pixels), model.device)
        with torch.inference_mode():
            expected = model.network.predict(images, Request(top=graph.top))
        labels, *outputs = map(torch.from_numpy, session.run(None, {"pixels": pixels.numpy()}))
        errors.append((labels - expected.labels).abs().max())
        for image, own in enumerate(expected.objects if outputs else []):
            names = (name.removeprefix("objects.") for name in graph.names[1:])
            found = {name: output[image] for name, output in zip(names, outputs, strict=True)}
            agreeing += _agreeing(_clipped(own, images.sizes[image]), found)
            objects += len(own)
    label_error = float(torch.stack(errors).max())
    if not (label_error <= _SCORE_TOLERANCE and agreeing >= _LEAST_AGREEMENT * objects):
        raise UserError(
            f"{path}: not written, since it differs from the model at another image size: labels by "
            f"{label_error:.1g}, and {objects - agreeing} of {objects} objects. A plugin's kind may turn a "
            "size into a constant, with int() or torch.tensor()."
        )
    return Exported(path, graph.names, label_error, agreeing, objects)


def export(
    model: str | Path, file: str | Path, top: int | None = None, plugins: Iterable[str | Path | object] = ()
) -> Exported:
    """Write one float32 ONNX file for all of a model's tasks, for any batch and image size.

    The file is written only if onnxruntime reproduces the model with it at shapes that it was not
    exported with.

    Args:
        model: Anything that `load` takes.
        file: Its name ends in .onnx.
        top: How many objects to give for each image; by default the model's own limit. Fewer are faster.
        plugins: As for `load`.

    >>> print(obj2seq.export("runs/mine", "mine.onnx", top=20))
    """
    if Path(file).suffix.lower() != ".onnx":
        raise UserError(f"{file}: the name of an ONNX file ends in .onnx.")
    path = ONNX_MODEL.check(file)
    loaded = load(model, "cpu", "fp32", plugins)
    graph = _Graph(loaded.network, loaded.runner(top=top).request.top)
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # Otherwise it reports its use to its makers.
    runtime = require("onnxruntime", "Export", "onnx")
    content = _trace(graph, loaded)
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 3
    exported = _check(
        runtime.InferenceSession(content, options, ["CPUExecutionProvider"]), graph, loaded, path
    )
    with ONNX_MODEL.writing(path) as partial:
        partial.write_bytes(content)
    return exported
