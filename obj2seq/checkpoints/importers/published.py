"""What DETR, Deformable DETR and the paper's models share: their sizes follow from their tensors."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from obj2seq.checkpoints import presets
from obj2seq.checkpoints.blank import blank_network
from obj2seq.checkpoints.format import Checkpoint
from obj2seq.checkpoints.importers.classes import STUFF, ClassesByRow
from obj2seq.checkpoints.importers.weights import Rule, SourceWeights
from obj2seq.core.config import Architecture
from obj2seq.core.encoder.backbone import IMAGENET_MEAN, IMAGENET_STD
from obj2seq.core.network import Network
from obj2seq.core.predictor.fields import module_key
from obj2seq.engine.terminal import note
from obj2seq.tasks.errors import UserError
from obj2seq.tasks.registry import Registry
from obj2seq.tasks.resize import Resize
from obj2seq.tasks.schema import ModelClass, Schema
from obj2seq.tasks.settings import Settings, validate
from obj2seq.tasks.spec import FieldSpec, TaskSpec

FINE_TUNE = "fine-tune"
"""The preset for training an imported model further; its own would start from scratch."""

BACKBONE, NECK, DECODER = "detector.encoder.backbone", "detector.encoder.neck", "detector.decoder"

DEFORMABLE_RULES = [
    Rule(r"attention\.offsets\.", "attention.sampling_offsets."),
    Rule(r"attention\.weights\.", "attention.attention_weights."),
    Rule(r"(\.attention|cross_attention)\.(value|output)\.", r"\1.\2_proj."),
]

SHARED_HEADS = (r"^(bbox|class)_embed\.\d+\.", r"\1_embed.0.")
"""Without refinement, Deformable DETR stores the same heads once for each layer."""

PANOPTIC_PREFIX = (r"^detr\.", "")
"""A panoptic model holds the detector under this name."""

NO_TWO_STAGE = "Obj2Seq imports the plain and the box-refining Deformable DETR, but not the two-stage one."

_SEGMENT = "segment"

_RESNETS: dict[tuple[int, ...], str] = {
    (False, 2, 2, 2, 2): "resnet18",
    (False, 3, 4, 6, 3): "resnet34",
    (True, 3, 4, 6, 3): "resnet50",
    (True, 3, 4, 23, 3): "resnet101",
    (True, 3, 8, 36, 3): "resnet152",
}


class Preprocessing(Settings):
    """By default, that of all the published models."""

    resize: Resize = Resize(size=800, max_size=1333)
    mean: tuple[float, float, float] = IMAGENET_MEAN
    std: tuple[float, float, float] = IMAGENET_STD

    def buffers(self, module: str) -> dict[str, Tensor]:
        return {
            f"{module}.{name}": torch.tensor(getattr(self, name))[:, None, None] for name in ("mean", "std")
        }


def is_dilated(path: Path, stated: bool | None) -> bool:
    """Dilation leaves no trace in the tensors, and DETR's released files say it only in their names."""
    if stated is not None:
        return stated
    dilated = "dc5" in path.name.lower()
    note(
        f"{path} does not say whether its backbone is dilated (DC5). It is taken {'' if dilated else 'not '}"
        f"to be, since its name {'has' if dilated else 'lacks'} 'dc5'. Rename it if that is wrong."
    )
    return dilated


def resnet(weights: SourceWeights) -> dict[str, Any]:
    """The backbone settings of a file's plain ResNet."""
    stages = [f"{BACKBONE}.body.layer{stage}" for stage in (1, 2, 3, 4)]
    channels = [len(weights[f"{stage}.0.conv1.weight"]) for stage in stages]
    blocks, bottleneck = [weights.length(stage) for stage in stages], weights.has(f"{stages[0]}.0.conv3.")
    if channels == [64, 128, 256, 512] and (name := _RESNETS.get((bottleneck, *blocks))):
        return {"name": f"{name}.tv_in1k"}
    return {
        "name": "resnet50" if bottleneck else "resnet18",
        "options": {"layers": blocks, "channels": channels},
    }


def architecture_of(weights: SourceWeights, preset: str, changes: dict[str, Any]) -> Architecture:
    """A preset's architecture, at the sizes of the file's tensors, with what else the file says."""
    settings = presets.merge(presets.read(preset)["model"], changes)
    feedforward, width = weights[f"{DECODER}.layers.0.feedforward.expand.weight"].shape
    sizes: dict[str, Any] = {
        "width": width,
        "feedforward": feedforward,
        "encoder": {"layers": weights.length(f"{NECK}.layers")},
        "decoder": {
            "layers": weights.length(f"{DECODER}.layers"),
            "queries": len(weights[f"{DECODER}.position_embedding"]),
        },
    }
    if settings["encoder"]["kind"] == "deformable":
        if width % 64:
            raise UserError(f"{weights.path}: its width is {width}; only multiples of 64 can be imported.")
        levels = len(weights[f"{NECK}.level_embedding"])
        extra = weights[f"{NECK}.projections.{levels - 1}.0.weight"].shape[-1] == 3
        samples = len(weights[f"{DECODER}.layers.0.cross_attention.weights.bias"])
        sizes["points"] = samples // (levels * settings["heads"])
        sizes["encoder"] |= {"levels": levels - extra, "extra_level": extra}
    return validate(Architecture, presets.merge(settings, sizes), str(weights.path))


def task(registry: Registry, name: str, classes: Sequence[ModelClass]) -> TaskSpec:
    return registry.spec(name).model_copy(update={"classes": [entry.name for entry in classes]})


def detection_schema(classes: Sequence[ModelClass], registry: Registry, *further: TaskSpec) -> Schema:
    tasks = [task(registry, name, classes) for name in ("detection", "multilabel")]
    return Schema(classes, [*tasks, *further], registry)


def _panoptic_task(classes: Sequence[ModelClass], registry: Registry) -> TaskSpec:
    options = {"published": True, "resolution": 256, "threshold": 0.85}
    stuff = [entry.name for entry in classes if entry in STUFF]
    segment = FieldSpec.model_validate({"field": _SEGMENT, "kind": _SEGMENT, "stuff": stuff, **options})
    spec = task(registry, "panoptic", classes)
    return spec.model_copy(update={"sequence": [spec.sequence[0], segment]})


def _mask_head(weights: SourceWeights, network: Network) -> dict[str, Tensor]:
    """The tensors of the segment's step. DETR's head ignores the step's tokens, so their layers are zero."""
    step = f"predictor.parallel.transformers.{module_key(_SEGMENT)}."
    kind = network.schema.fields[_SEGMENT].kind
    spelled = {
        spelling: tensor for name, tensor in weights.tensors.items() for spelling in (name, f"detr.{name}")
    }
    head = kind.head_weights(spelled)  # type: ignore[attr-defined]
    for name, tensor in weights.tensors.items():
        if any(tensor is taken for taken in head.values()):
            weights.take(name)
    idle = {
        name: torch.zeros_like(tensor)
        for name, tensor in network.state_dict().items()
        if name.startswith(step) and not name.startswith(f"{step}head.")
    }
    return idle | {f"{step}head.{name}": tensor for name, tensor in head.items()}


def assemble(
    weights: SourceWeights,
    architecture: Architecture,
    schema: Schema,
    preprocessing: Preprocessing,
    ready: Mapping[str, Tensor],
) -> Checkpoint:
    """`ready` holds the tensors that the rules of `weights` cannot find."""
    network = blank_network(architecture, schema)
    if _SEGMENT in schema.fields:
        ready = {**ready, **_mask_head(weights, network)}
    weights.fill(network, {**preprocessing.buffers(BACKBONE), **ready})
    return Checkpoint(network.eval(), preprocessing.resize, FINE_TUNE)


def classifier_rows(weights: SourceWeights) -> int:
    return len(weights[f"{DECODER}.scores.0.classes.bias"])


def import_detr(
    weights: SourceWeights,
    changes: dict[str, Any],
    rows: ClassesByRow,
    preprocessing: Preprocessing,
    registry: Registry,
) -> Checkpoint:
    """DETR or Deformable DETR. Under a softmax, rows that stand for no class join the background."""
    softmax = not any("sampling_offsets" in name for name in weights.tensors)
    spare = [row for row in range(classifier_rows(weights)) if row not in rows]
    changes = presets.merge(
        changes, {"prompts": "random", "imported": {"background_logits": len(spare) if softmax else 1}}
    )
    architecture = architecture_of(weights, "detr-r50" if softmax else "deformable-detr-r50", changes)
    ready = {}
    for head in range(architecture.decoder.layers if architecture.decoder.refine else 1):
        for tensor in ("weight", "bias"):
            whole = weights[f"{DECODER}.scores.{head}.classes.{tensor}"]
            ready[f"{DECODER}.scores.{head}.classes.{tensor}"] = whole[list(rows)]
            ready[f"{DECODER}.scores.{head}.background.{tensor}"] = whole[spare]
    classes = list(rows.values())
    panoptic = [_panoptic_task(classes, registry)] if weights.has("mask_head.") else []
    schema = detection_schema(classes, registry, *panoptic)
    return assemble(weights, architecture, schema, preprocessing, ready)
