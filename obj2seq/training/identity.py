"""What makes two commands the same run, so that the second continues the first."""

import json
import zlib
from pathlib import Path
from typing import Any

import torch

from obj2seq.checkpoints import presets
from obj2seq.checkpoints.locate import is_hub_id
from obj2seq.core.network import Network
from obj2seq.data.history import fingerprint
from obj2seq.tasks.hooks import PROJECT
from obj2seq.tasks.names import split_names
from obj2seq.tasks.registry import Registry
from obj2seq.training.overrides import Overrides
from obj2seq.training.recipe import ADJUSTABLE
from obj2seq.training.setup import setup_of
from obj2seq.training.sources import Sources


def _model_identity(model: str | Network) -> str:
    if isinstance(model, Network):
        trained = [parameter.requires_grad for parameter in model.parameters()]
        checksum = zlib.crc32(json.dumps([setup_of(model).given, trained], default=str).encode())
        for tensor in model.state_dict().values():
            checksum = zlib.crc32(tensor.cpu().contiguous().view(-1).view(torch.uint8).numpy().data, checksum)
        return f"a module with the checksum {checksum:08x}"
    # A run goes on without the model that it started from, which may have been deleted since.
    path = Path(model).expanduser()
    is_local = model not in presets.names() and not is_hub_id(path)
    return str(path.resolve()) if is_local else model


def run_identity(
    model: str | Network, overrides: Overrides, sources: Sources, seed: int, keep: bool, registry: Registry
) -> dict[str, Any]:
    """Data and specs count by their content, wherever they lie."""
    settings = {key: value for key, value in overrides.values.items() if key not in ADJUSTABLE}

    def content(name: str) -> Any:
        is_users = Path(name).expanduser().is_file() or registry.specs.plugins.get(name, PROJECT) != PROJECT
        return registry.spec(name).model_dump(exclude_defaults=True) if is_users else name

    if isinstance(tasks := settings.get("tasks"), str | list):
        settings["tasks"] = list(map(content, split_names(tasks)))
    if isinstance(specs := settings.get("specs"), dict):
        settings["specs"] = {task: content(str(name)) for task, name in specs.items()}
    return {
        "model": _model_identity(model),
        "data": sources.fingerprints,
        "weights of the data": sources.weights,
        "validation data": list(map(fingerprint, sources.val)),
        "seed": seed,
        **({"keep": True} if keep else {}),
        **{key: value for key, value in settings.items() if value is not None or "train." not in key},
    }
