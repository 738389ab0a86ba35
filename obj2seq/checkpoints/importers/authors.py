"""The `.pth` files released by the paper's authors."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from obj2seq.checkpoints.format import Checkpoint
from obj2seq.checkpoints.importers import published
from obj2seq.checkpoints.importers.classes import COCO, unnamed_rows
from obj2seq.checkpoints.importers.published import BACKBONE, DECODER, NECK, Preprocessing
from obj2seq.checkpoints.importers.weights import Rule, SourceWeights, fused
from obj2seq.core.config import Architecture
from obj2seq.core.predictor.fields import module_key
from obj2seq.tasks.registry import Registry
from obj2seq.tasks.schema import Schema

SIGN = "transformer.object_decoder."
"""Only these files have tensors whose names begin so."""

_INDICATOR, _THEIR_INDICATOR = "detector.indicator", "transformer.prompt_indicator"
_HEAD = f"{SIGN}detect_head"

RULES = [
    Rule(rf"{BACKBONE}\.body", "backbone.body"),
    Rule(rf"{NECK}\.projections", "input_proj"),
    Rule(rf"{NECK}\.level_embedding", "transformer.level_embed"),
    Rule(rf"{NECK}\.layers", "transformer.encoder.encoder_layers"),
    Rule(rf"({_INDICATOR}\.blocks\.\d+)\.attention", r"\1.dense_attention"),
    Rule(rf"{_INDICATOR}\.prompts", f"{_THEIR_INDICATOR}.class_prompts"),
    Rule(rf"{_INDICATOR}\.project\.0", f"{_THEIR_INDICATOR}.convert_vector"),
    Rule(rf"{_INDICATOR}\.project\.1", f"{_THEIR_INDICATOR}.vector_ln"),
    Rule(rf"{_INDICATOR}\.blocks", f"{_THEIR_INDICATOR}.prompt_blocks"),
    Rule(rf"{_INDICATOR}\.score", f"{_THEIR_INDICATOR}.classifier_label.0"),
    Rule(rf"{DECODER}\.content_embedding", f"{SIGN}position_patterns.weight"),
    Rule(rf"{DECODER}\.position_embedding", f"{SIGN}position.weight"),
    Rule(rf"{DECODER}\.reference\.layers\.0", f"{SIGN}reference_points"),
    Rule(rf"{DECODER}\.layers", f"{SIGN}object_decoder_layers"),
    Rule(rf"{DECODER}\.scores\.(\d+)", rf"{_HEAD}.\1.classifier"),
    Rule(rf"{DECODER}\.boxes\.(\d+)", rf"{_HEAD}.\1.bbox_embed"),
    Rule(r"\.mlp\.layers\.", ".feature_linear."),
    Rule(r"\.hidden\.", ".feature_linear.0."),
    Rule(r"\.classes\.weight", ".W", lambda vector: vector.reshape(-1, vector.shape[-1])),
    Rule(r"(classifier|classifier_label\.0)(\.classes)?\.bias", r"\1.b"),
    *fused(r"(serial\.\d+)\.self_attention", r"\1.self_attn.qkv."),
    Rule(r"(serial\.\d+)\.self_attention\.output", r"\1.self_attn.proj"),
    Rule(r"\.mlps\.field_keypoints\.", ".output_layer."),
    # The keypoints' MLP has two outputs that nothing reads.
    Rule(r"(output_layer\.layers\.2\.)", r"\1", lambda last: last[2:]),
    Rule(r"predictor\.serial\.", f"{_HEAD}."),
    *published.DEFORMABLE_RULES,
    *fused("attention", "attention.in_proj_"),
    Rule(r"attention\.output\.", "attention.out_proj."),
    Rule(r"\.(self_)?attention\.", ".self_attn."),
    Rule(r"\.(cross|dense)_attention\.", ".cross_attn."),
    Rule(r"\.feedforward\.expand\.", ".ffn.linear1."),
    Rule(r"\.feedforward\.reduce\.", ".ffn.linear2."),
    Rule(r"\.feedforward\.norm\.", ".ffn.norm2."),
    Rule(r"\.self_norm\.", ".norm2."),
    Rule(r"\.(cross_)?norm\.", ".norm1."),
]
_ALIASES = [
    (r"classifier_label\.\d+\.", "classifier_label.0."),
    (r"\.class_embed\.", ".classifier."),
    (r"classifier\.classifier\.weight", "classifier.W"),
    (r"classifier\.classifier\.bias", "classifier.b"),
]
_SHARED_HEAD = (r"detect_head\.\d+\.", "detect_head.0.")


def _refines(tensors: Mapping[str, Tensor]) -> bool:
    """Without refinement the file holds the same head once for each layer."""
    first, second = f"{_HEAD}.0.", f"{_HEAD}.1."
    pairs = [(name, name.replace(second, first)) for name in tensors if name.startswith(second)]
    return not all(torch.equal(tensors[name], tensors[twin]) for name, twin in pairs if twin in tensors)


def _switch(arguments: Any, dotted: str) -> bool | None:
    """One of the authors' config that leaves no trace in the tensors. None if the file lacks it."""
    for key in ("MODEL", *dotted.split(".")):
        arguments = arguments.get(key) if isinstance(arguments, dict) else None
    return arguments if isinstance(arguments, bool) else None


def _prompts(weights: SourceWeights, arguments: Mapping[str, Any]) -> str:
    if not weights.has(f"{_INDICATOR}.project.0."):
        return "random"
    return "frozen-clip" if _switch(arguments, "PROMPT_INDICATOR.CLASS_PROMPTS.fix_class_prompts") else "clip"


def _steps(weights: SourceWeights, architecture: Architecture, schema: Schema) -> dict[str, Tensor]:
    """The file numbers its steps through the whole sequence; we keep them by field."""
    ready = {}
    for head in range(architecture.decoder.layers if architecture.decoder.refine else 1):
        start = 0
        for name, field in schema.fields.items():
            stop = start + field.kind.tokens * field.kind.width
            ours = f"predictor.serial.{head}.readouts.{module_key(name)}"
            ready[f"{ours}.embedding"] = weights.take(f"{_HEAD}.{head}.pos_emb.weight")[start:stop]
            for tensor in ("weight", "bias"):
                names = (
                    f"{_HEAD}.{head}.output_embeds.{step}.layers.0.{tensor}" for step in range(start, stop)
                )
                ready[f"{ours}.{tensor}"] = torch.cat([weights.take(name) for name in names])
            start = stop
    return ready


def read(
    path: Path, tensors: dict[str, Tensor], arguments: Mapping[str, Any], registry: Registry
) -> Checkpoint:
    refine = _refines(tensors)
    weights = SourceWeights(path, tensors, RULES, _ALIASES if refine else [*_ALIASES, _SHARED_HEAD])
    prompted, sequence = weights.has(f"{_THEIR_INDICATOR}."), weights.has(f"{_HEAD}.0.output_embeds.")
    posed = weights.has(f"{_HEAD}.0.output_embeds.4.") or weights.has(f"{_HEAD}.0.output_layer.")
    count = len(weights[f"{_INDICATOR}.prompts"]) if prompted else published.classifier_rows(weights)
    classes = COCO[:1] if posed and count == 1 else list(unnamed_rows(count, path).values())
    pose = [published.task(registry, "paper-pose", classes[:1])] if posed else []
    if posed and count == 1:
        schema = Schema(classes, pose, registry)
    else:
        schema = published.detection_schema(classes, registry, *pose)
    dilated = published.is_dilated(path, _switch(arguments, "BACKBONE.RESNET.dilation"))
    changes: dict[str, Any] = {
        "backbone": published.resnet(weights) | {"dilated": dilated},
        "prompts": _prompts(weights, arguments),
        "decoder": {"refine": refine},
        "predictor": {"serial": list(schema.fields), "serial_head": "sequence" if sequence else "mlp"},
    }
    if prompted:
        changes["indicator"] = {"blocks": weights.length(f"{_INDICATOR}.blocks")}
    else:
        changes["scoring"] = {"hidden_layer": weights.has(f"{DECODER}.scores.0.hidden.")}
    preset = "paper-r50" if prompted else "paper-pose" if posed else "deformable-detr-r50"
    if _switch(arguments, "OBJECT_DECODER.with_query_pos_embed"):
        changes["decoder"]["query_positions"] = True
    architecture = published.architecture_of(weights, preset, changes)
    ready = _steps(weights, architecture, schema) if sequence else {}
    return published.assemble(weights, architecture, schema, Preprocessing(), ready)
