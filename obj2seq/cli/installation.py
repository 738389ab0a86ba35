"""What is installed: the libraries, the device and its kernel, and all that the plugins provide."""

import inspect
import platform
from collections.abc import Iterable
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import torch

from obj2seq.checkpoints import presets
from obj2seq.core.part import SECTIONS
from obj2seq.engine.device import PRECISIONS, choose_device, choose_precision
from obj2seq.layers.op import active_kernel
from obj2seq.tasks.registry import Registry
from obj2seq.tasks.spec import TaskSpec

_LIBRARIES = ("obj2seq", "torch", "torchvision", "timm", "accelerate", "transformers", "onnxruntime", "av")


def _version(package: str) -> str:
    try:
        return version(package)
    except PackageNotFoundError:
        return "not installed"


def installation(device: str | None = None) -> dict[str, str]:
    """Versions, and what would run a model here."""
    chosen = choose_device(device)
    on_gpu = chosen.type == "cuda"
    about = torch.cuda.get_device_name(chosen) if on_gpu else f"threads: {torch.get_num_threads()}"
    precision = {dtype: name for name, dtype in PRECISIONS.items()}[choose_precision("auto", chosen)]
    return {
        "Python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        **{package: _version(package) for package in _LIBRARIES},
        "Device": f"{chosen} ({about})",
        "Precision": precision,
        "Kernel": active_kernel(chosen),
        "Presets": ", ".join(presets.names()),
    }


def _first_line(thing: object) -> str:
    return inspect.cleandoc(thing.__doc__ or "").partition("\n")[0]


def _fields(path: Path) -> str:
    return ", ".join(entry.field for entry in TaskSpec.read(path).sequence) or "image labels"


def catalogue(plugins: Iterable[str | Path | object] = ()) -> dict[str, list[tuple[str, str, str]]]:
    """For each sort of thing that plugins provide: its items' names, plugins and descriptions."""
    registry = Registry(plugins)
    sorts: dict[str, Any] = {
        "Task": (registry.specs, _fields),
        "Kind": (registry.kinds, _first_line),
        "Metric": (registry.metrics, _first_line),
        "Reader": (registry.readers, _first_line),
        "Teacher": (registry.teachers, _first_line),
        **{sort.capitalize(): (registry.parts[sort], _first_line) for sort in SECTIONS},
    }
    return {
        title: [(name, found.plugins[name], describe(found.items[name])) for name in sorted(found.items)]
        for title, (found, describe) in sorts.items()
    }
