"""What is installed, what the plugins provide, and what a model is."""

import inspect
import math
import platform
from collections.abc import Iterable
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode

from obj2seq.checkpoints import locate, presets
from obj2seq.checkpoints.format import Checkpoint, blank_network
from obj2seq.core.branches import network_for
from obj2seq.core.config import Architecture
from obj2seq.core.inference import prepare
from obj2seq.core.part import SECTIONS
from obj2seq.engine.device import PRECISIONS, choose_device, choose_precision
from obj2seq.engine.terminal import some
from obj2seq.inference.batches import as_images
from obj2seq.inference.options import Size, resize_for
from obj2seq.layers.op import active_kernel
from obj2seq.tasks.errors import UserError, unknown
from obj2seq.tasks.objects import BOX
from obj2seq.tasks.registry import Registry
from obj2seq.tasks.resize import Resize
from obj2seq.tasks.schema import ModelClass, Schema
from obj2seq.tasks.settings import validate
from obj2seq.tasks.spec import FieldSpec, TaskSpec
from obj2seq.training.recipe import Recipe

_LIBRARIES = ("obj2seq", "torch", "torchvision", "timm", "accelerate", "transformers", "onnxruntime", "av")
_USUAL_INPUT = (1066, 800)
"""The width and height at which papers count a detector's arithmetic."""
_PRESET_CLASSES = 80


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


def _boxes_only(classes: int, registry: Registry, boxes: bool = True) -> Schema:
    numbered = [ModelClass(name=str(number), id=number) for number in range(classes)]
    sequence = [FieldSpec(field=BOX, kind=BOX)] if boxes else []
    spec = TaskSpec(name="boxes", classes=[entry.name for entry in numbered], sequence=sequence)
    return Schema(numbered, [spec], registry)


def _without_fields(schema: Schema) -> Schema:
    """The same classes, with boxes where they have any fields."""
    box = [FieldSpec(field=BOX, kind=BOX)]
    tasks = [
        TaskSpec(name=t.name, classes=t.classes, sequence=box if t.sequence else []) for t in schema.tasks
    ]
    return Schema(schema.classes, tasks, schema.registry)


def _attention_flops(query: torch.Size, key: torch.Size, value: torch.Size, *_: Any, **__: Any) -> int:
    return 2 * math.prod(query[:-1]) * key[-2] * (query[-1] + value[-1])


def _retaining_all(architecture: Architecture) -> Architecture:
    indicator = architecture.indicator and architecture.indicator.model_copy(update={"threshold": 0.0})
    branches = [
        branch.model_copy(update={"architecture": _retaining_all(branch.architecture)})
        for branch in architecture.branches
    ]
    return architecture.model_copy(update={"indicator": indicator, "branches": branches})


def multiply_adds(architecture: Architecture, schema: Schema, size: tuple[int, int]) -> int:
    """Those of convolutions and matrix products for one image, with as many classes retained as can be."""
    network = network_for(_retaining_all(architecture), schema)
    prepare(network, torch.float32)
    images = as_images([torch.zeros(size[1], size[0], 3, dtype=torch.uint8)], torch.device("cpu"))
    # torch's counter knows only the GPU's fused attention.
    fused = {torch.ops.aten._scaled_dot_product_flash_attention_for_cpu: _attention_flops}
    with torch.no_grad(), FlopCounterMode(display=False, custom_mapping=fused) as counter:
        network.predict(images)
    return counter.get_total_flops() // 2


def card(model: str, size: Size = None, plugins: Iterable[str | Path | object] = ()) -> dict[str, str]:
    """A model's or a preset's facts. A preset is counted as a detector of as many classes as COCO has."""
    registry = Registry(plugins)
    if model in presets.names():
        recipe = validate(Recipe, presets.read(model), model)
        schema = _boxes_only(_PRESET_CLASSES, registry)
        checkpoint = Checkpoint(blank_network(recipe.model, schema), recipe.input, model)
        facts = {"Preset": f"{model}, counted as a detector of {_PRESET_CLASSES} classes"}
    else:
        if Path(model).name == model and not Path(model).exists():
            raise UserError(
                f"{model}: no such file or folder, and an {unknown('preset', model, presets.names())}"
            )
        checkpoint = locate.load(model, registry)
        schema = checkpoint.network.schema
        facts = {"Model": model, "Preset": checkpoint.preset}
        facts["Classes"] = f"{len(schema.names):,}: {some(schema.names, 100)}"
        for spec in schema.tasks:
            scores = list(checkpoint.scores.get(spec.name, {}).items())[:1]
            fields = ", ".join(schema.kinds_of(spec)) or "image labels"
            facts[f"Task {spec.name}"] = fields + "".join(f"; {name} {value:.1f}" for name, value in scores)
        facts["Plugins"] = ", ".join(checkpoint.network.plugins) or "none"

    network, resize = checkpoint.network, checkpoint.resize
    rule = resize_for(Resize(size=None, max_size=10**5, multiple=resize.multiple), size)
    width, height = rule.target(*_USUAL_INPUT) if size else _USUAL_INPUT
    counted = _boxes_only(len(schema.names), registry, boxes=bool(schema.fields))
    if network.architecture.branches:  # They know their classes by name.
        counted = _without_fields(schema)
        facts["Branches"] = "; ".join(some(branch.classes) for branch in network.architecture.branches)
    gflops = multiply_adds(network.architecture, counted, (width, height)) / 1e9
    short = f"short side {resize.size}, long side at most {resize.max_size}"
    return facts | {
        "Backbone": network.architecture.backbone.title,
        "Input": short if resize.size else "the original size",
        "Parameters": f"{sum(parameter.numel() for parameter in network.parameters()) / 1e6:.2f} M",
        "GFLOPs": f"{gflops:.2f} (multiply-adds for labels and boxes at {height} x {width})",
    }
