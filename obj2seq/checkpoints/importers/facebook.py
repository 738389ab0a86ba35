"""The `.pth` files released with DETR and with Deformable DETR, which grew from its code."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import Tensor

from obj2seq.checkpoints.format import Checkpoint
from obj2seq.checkpoints.importers import published
from obj2seq.checkpoints.importers.classes import unnamed_rows
from obj2seq.checkpoints.importers.published import BACKBONE, DECODER, NECK, Preprocessing
from obj2seq.checkpoints.importers.weights import Rule, SourceWeights, fused, share
from obj2seq.tasks.errors import UserError
from obj2seq.tasks.registry import Registry

SIGN = ("transformer.decoder.layers.", "detr.transformer.decoder.layers.")
"""Only these files have tensors whose names begin so."""

_COMMON = [
    Rule(rf"{BACKBONE}\.body", "backbone.0.body"),
    Rule(r"\.feedforward\.expand\.", ".linear1."),
    Rule(r"\.feedforward\.reduce\.", ".linear2."),
    Rule(rf"({NECK}\.layers\.\d+)\.norm\.", r"\1.norm1."),
    Rule(rf"({NECK}\.layers\.\d+)\.feedforward\.norm\.", r"\1.norm2."),
    Rule(r"\.feedforward\.norm\.", ".norm3."),
    Rule(rf"{NECK}\.layers", "transformer.encoder.layers"),
    Rule(rf"{DECODER}\.layers", "transformer.decoder.layers"),
    *fused("attention", "attention.in_proj_"),
    Rule(r"attention\.output\.", "attention.out_proj."),
    Rule(r"\.(self_)?attention\.", ".self_attn."),
]
_DENSE = [
    Rule(rf"{NECK}\.projections\.0\.0", "input_proj"),
    Rule(rf"{DECODER}\.position_embedding", "query_embed.weight"),
    Rule(rf"{DECODER}\.norm", "transformer.decoder.norm"),
    Rule(rf"{DECODER}\.scores\.0\.classes", "class_embed"),
    Rule(rf"{DECODER}\.boxes\.0", "bbox_embed"),
    Rule(r"\.self_norm\.", ".norm1."),
    Rule(r"\.cross_norm\.", ".norm2."),
    *_COMMON,
    Rule(r"\.cross_attention\.", ".multihead_attn."),
]
_DEFORMABLE = [
    Rule(rf"{NECK}\.projections", "input_proj"),
    Rule(rf"{NECK}\.level_embedding", "transformer.level_embed"),
    Rule(rf"{DECODER}\.position_embedding", "query_embed.weight", share(0, 2, 1)),
    Rule(rf"{DECODER}\.content_embedding", "query_embed.weight", share(1, 2, 1)),
    Rule(rf"{DECODER}\.reference\.layers\.0", "transformer.reference_points"),
    Rule(rf"{DECODER}\.scores\.(\d+)\.classes", r"class_embed.\1"),
    Rule(rf"{DECODER}\.boxes", "bbox_embed"),
    Rule(r"\.self_norm\.", ".norm2."),
    Rule(r"\.cross_norm\.", ".norm1."),
    *published.DEFORMABLE_RULES,
    *_COMMON,
    Rule(r"\.cross_attention\.", ".cross_attn."),
]


def read(
    path: Path, tensors: dict[str, Tensor], arguments: Mapping[str, Any], registry: Registry
) -> Checkpoint:
    if "transformer.enc_output.weight" in tensors:
        raise UserError(f"{path}: {published.NO_TWO_STAGE}")
    dense = not any("sampling_offsets" in name for name in tensors)
    refine = any(name.startswith("transformer.decoder.bbox_embed.") for name in tensors)
    aliases = [(r"^transformer\.decoder\.bbox_embed\.", "bbox_embed.") if refine else published.SHARED_HEADS]
    weights = SourceWeights(
        path, tensors, _DENSE if dense else _DEFORMABLE, [published.PANOPTIC_PREFIX, *aliases]
    )
    dilated = published.is_dilated(path, arguments.get("dilation"))
    changes = {
        "heads": arguments.get("nheads", 8),
        "backbone": published.resnet(weights) | {"dilated": dilated},
        "decoder": {"refine": refine},
    }
    rows = unnamed_rows(published.classifier_rows(weights) - dense, path)
    return published.import_detr(weights, changes, rows, Preprocessing(), registry)
