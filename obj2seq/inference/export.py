"""Writing a model as one ONNX file."""

from collections.abc import Iterable
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path

import torch

from obj2seq.checkpoints import locate
from obj2seq.checkpoints.format import Checkpoint
from obj2seq.core.network import Network
from obj2seq.engine.outputs import ONNX_MODEL
from obj2seq.inference.model import Model, load
from obj2seq.inference.onnx_check import check, require_runtime
from obj2seq.inference.onnx_graph import Graph, trace
from obj2seq.tasks.errors import UserError
from obj2seq.tasks.registry import Registry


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
            f"Under onnxruntime, at the model's own size and at others, labels are within "
            f"{self.label_error:.0e} of the model's, and {self.agreeing} of {self.objects} objects agree."
        )


def _unrounded(model: Model) -> Network | None:
    """The float32 network that a model in 16 bits was rounded from, if its files still hold that one."""
    if model.dtype == torch.float32 or model.origin is None:
        return None
    try:
        network = Model(locate.load(model.origin, model.registry or Registry()), "cpu", "fp32").network
    except UserError:
        return None
    exact, rounded = network.state_dict(), model.network.state_dict()
    step = torch.finfo(model.dtype).eps
    is_same = exact.keys() == rounded.keys() and all(
        exact[name].shape == value.shape
        and torch.allclose(exact[name].float(), value.float().cpu(), step, 1e-6)
        for name, value in rounded.items()
    )
    return network if is_same and network.schema.names == model.classes else None


def _float32_copy(model: Model) -> Model:
    """The model on the CPU. The user's own stays as it is."""
    network = _unrounded(model) or deepcopy(model.network).cpu().float()
    return Model(Checkpoint(network, model.resize, thresholds=model.thresholds), "cpu", "fp32")


def export(
    model: str | Path | Model,
    file: str | Path,
    top: int | None = None,
    plugins: Iterable[str | Path | object] = (),
) -> Exported:
    """Write one float32 ONNX file for all of a model's tasks, for any batch and image size.

    The file is written only if onnxruntime reproduces the model with it, at the model's own size and at
    others.

    Args:
        model: A loaded model, on any device and in any precision, or anything that `load` takes.
        file: Its name ends in .onnx.
        top: How many objects to give for each image; by default the model's own limit. Fewer are faster.
        plugins: As for `load`.

    >>> print(obj2seq.export("runs/mine", "mine.onnx", top=20))
    """
    if Path(file).suffix.lower() != ".onnx":
        raise UserError(f"{file}: the name of an ONNX file ends in .onnx.")
    path = ONNX_MODEL.check(file)
    require_runtime()
    loaded = _float32_copy(model) if isinstance(model, Model) else load(model, "cpu", "fp32", plugins)
    graph = Graph(loaded.network, loaded.runner(top=top).request.top)
    content = trace(graph, loaded)
    try:
        agreement = check(content, graph, loaded)
    except UserError as error:
        own = loaded.network.plugins
        hint = f" Code of {', '.join(own)} may turn a size into a constant, with int() or torch.tensor()."
        raise UserError(f"{path}: not written, since {error}{hint if own else ''}") from error
    with ONNX_MODEL.writing(path) as partial:
        partial.write_bytes(content)
    return Exported(path, graph.names, *agreement)
