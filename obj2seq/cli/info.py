"""A model's or a preset's card, as `obj2seq info MODEL` shows it."""

from collections.abc import Iterable
from pathlib import Path

from obj2seq.checkpoints import locate, presets
from obj2seq.checkpoints.blank import blank_network
from obj2seq.checkpoints.format import Checkpoint
from obj2seq.cli.flops import multiply_adds
from obj2seq.engine.terminal import some
from obj2seq.inference.options import Size, resize_for
from obj2seq.tasks.errors import UserError, unknown
from obj2seq.tasks.objects import BOX
from obj2seq.tasks.registry import Registry
from obj2seq.tasks.resize import Resize
from obj2seq.tasks.schema import ModelClass, Schema
from obj2seq.tasks.settings import validate
from obj2seq.tasks.spec import FieldSpec, TaskSpec
from obj2seq.training.recipe import Recipe

_USUAL_INPUT = (1066, 800)
"""The width and height at which papers count a detector's arithmetic."""
_PRESET_CLASSES = 80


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


def card(model: str, size: Size = None, plugins: Iterable[str | Path | object] = ()) -> dict[str, str]:
    """A model's or a preset's facts. A preset is counted as a detector of as many classes as COCO has."""
    registry, model = Registry(plugins), locate.folder_before_preset(model)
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
