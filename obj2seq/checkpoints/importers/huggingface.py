"""Folders in transformers' format. DETR and Deformable DETR become our own network, without transformers."""

from pathlib import Path
from typing import Any, Literal

from pydantic import PositiveInt

from obj2seq.checkpoints.format import CONFIG, WEIGHTS, Checkpoint
from obj2seq.checkpoints.hub import PICKLED_WEIGHTS, PREPROCESSOR
from obj2seq.checkpoints.importers import families, published
from obj2seq.checkpoints.importers.classes import ClassesByRow, named_rows
from obj2seq.checkpoints.importers.processor import ForeignKeys, read_preprocessing
from obj2seq.checkpoints.importers.published import BACKBONE, DECODER, NECK
from obj2seq.checkpoints.importers.weight_files import read_weights
from obj2seq.checkpoints.importers.weights import Rule, SourceWeights, share
from obj2seq.core.foreign_config import FAMILIES
from obj2seq.tasks.errors import UserError, unknown
from obj2seq.tasks.registry import Registry
from obj2seq.tasks.settings import validate

_STAGE = r"backbone\.model\.encoder\.stages\.{}\.layers\."
_ALIASES = [
    published.PANOPTIC_PREFIX,
    (r"\.conv_encoder\.", "."),
    (r"\.out_proj\.", ".o_proj."),
    (r"\.mlp\.fc", ".fc"),
    (r"^model\.decoder\.(bbox|class)_embed\.", r"\1_embed."),
    # transformers' own ResNet is timm's under other names.
    (r"embedder\.embedder\.convolution", "conv1"),
    (r"embedder\.embedder\.normalization", "bn1"),
    *((_STAGE.format(stage), f"backbone.model.layer{stage + 1}.") for stage in range(4)),
    *((rf"\.layer\.{layer}\.convolution", f".conv{layer + 1}") for layer in range(3)),
    *((rf"\.layer\.{layer}\.normalization", f".bn{layer + 1}") for layer in range(3)),
    (r"shortcut\.convolution", "downsample.0"),
    (r"shortcut\.normalization", "downsample.1"),
]

_COMMON = [
    Rule(rf"{BACKBONE}\.body", "model.backbone.model"),
    Rule(rf"{NECK}\.layers", "model.encoder.layers"),
    Rule(rf"{DECODER}\.layers", "model.decoder.layers"),
    Rule(r"\.(self_)?attention\.", ".self_attn."),
    Rule(r"\.cross_attention\.", ".encoder_attn."),
    Rule(r"\.feedforward\.expand\.", ".fc1."),
    Rule(r"\.feedforward\.reduce\.", ".fc2."),
    Rule(r"\.feedforward\.norm\.", ".final_layer_norm."),
    Rule(r"(model\.\w+coder\.layers\.\d+)\.(self_)?norm\.", r"\1.self_attn_layer_norm."),
    Rule(r"\.cross_norm\.", ".encoder_attn_layer_norm."),
    Rule(r"_attn\.(?=query\.|key\.|value\.|output\.)(\w)\w+\.", r"_attn.\1_proj."),
]
_RULES = {
    "detr": [
        Rule(rf"{NECK}\.projections\.0\.0", "model.input_projection"),
        Rule(rf"{DECODER}\.position_embedding", "model.query_position_embeddings.weight"),
        Rule(rf"{DECODER}\.norm", "model.decoder.layernorm"),
        Rule(rf"{DECODER}\.scores\.0\.classes", "class_labels_classifier"),
        Rule(rf"{DECODER}\.boxes\.0", "bbox_predictor"),
        *_COMMON,
    ],
    "deformable_detr": [
        Rule(rf"{NECK}\.projections", "model.input_proj"),
        Rule(rf"{NECK}\.level_embedding", "model.level_embed"),
        Rule(rf"{DECODER}\.position_embedding", "model.query_position_embeddings.weight", share(0, 2, 1)),
        Rule(rf"{DECODER}\.content_embedding", "model.query_position_embeddings.weight", share(1, 2, 1)),
        Rule(rf"{DECODER}\.reference\.layers\.0", "model.reference_points"),
        Rule(rf"{DECODER}\.scores\.(\d+)\.classes", r"class_embed.\1"),
        Rule(rf"{DECODER}\.boxes", "bbox_embed"),
        *published.DEFORMABLE_RULES,
        *_COMMON,
    ],
}


class _Backbone(ForeignKeys):
    model_type: Literal["timm_backbone", "resnet"]
    backbone: str | None = None
    output_stride: int | None = None
    hidden_act: Literal["relu"] = "relu"
    downsample_in_first_stage: bool = False
    downsample_in_bottleneck: bool = False


class _Labels(ForeignKeys):
    id2label: dict[int, str] = {}

    def rows(self, count: int) -> ClassesByRow:
        return named_rows([self.id2label.get(row, f"LABEL_{row}") for row in range(count)])


class _Detr(_Labels):
    backbone: str | None = None
    backbone_config: _Backbone | None = None
    dilation: bool | None = False
    encoder_attention_heads: PositiveInt = 8
    decoder_attention_heads: PositiveInt = 8
    dropout: float = 0.1
    eos_coefficient: float = 0.1
    activation_function: Literal["relu"] = "relu"
    position_embedding_type: Literal["sine"] = "sine"
    with_box_refine: bool = False
    two_stage: bool = False
    auxiliary_loss: bool = False


def _backbone(config: _Detr, weights: SourceWeights) -> dict[str, Any]:
    inner = config.backbone_config
    if inner is None:
        return {"name": config.backbone or "resnet50", "dilated": bool(config.dilation)}
    if inner.model_type == "timm_backbone":
        return {"name": inner.backbone, "dilated": inner.output_stride == 16}
    if inner.downsample_in_first_stage or inner.downsample_in_bottleneck:
        raise UserError(f"{weights.path}: its ResNet downsamples in other places than the usual one.")
    return published.resnet(weights)


def _untie_heads(weights: SourceWeights) -> None:
    """transformers ties later layers' heads to the first where the file has none of their own."""
    for head in ("class_embed", "bbox_embed"):
        first = {name: tensor for name, tensor in weights.tensors.items() if name.startswith(f"{head}.0.")}
        for layer in range(1, weights.length(f"{DECODER}.layers")):
            if not weights.has(f"{head}.{layer}."):
                weights.tensors |= {name.replace(".0.", f".{layer}.", 1): first[name] for name in first}


def read(folder: Path, content: dict[str, Any], registry: Registry) -> Checkpoint:
    """`content` is that of the folder's config."""
    family, place = str(content.get("model_type")), folder / CONFIG
    if family in FAMILIES:
        if not (folder / PREPROCESSOR).is_file():
            raise UserError(
                f"{folder}: has no {PREPROCESSOR}, which says how this model sees an image. "
                "Save or copy the model's image processor into the folder."
            )
        return families.read(folder, content, read_preprocessing(folder), registry)
    if family not in _RULES:
        raise UserError(
            f"{place}: Obj2Seq cannot import it: {unknown('model_type', family, [*_RULES, *FAMILIES])}"
        )
    config = validate(_Detr, content, str(place))
    if config.two_stage:
        raise UserError(f"{place}: {published.NO_TWO_STAGE}")
    if config.encoder_attention_heads != config.decoder_attention_heads:
        raise UserError(f"{place}: Obj2Seq needs as many attention heads in the encoder as in the decoder.")
    pickled = (folder / PICKLED_WEIGHTS).is_file() and not (folder / WEIGHTS).is_file()
    path = folder / (PICKLED_WEIGHTS if pickled else WEIGHTS)
    aliases = _ALIASES if config.with_box_refine else [*_ALIASES, published.SHARED_HEADS]
    weights = SourceWeights(path, read_weights(path)[0], _RULES[family], aliases)
    if config.with_box_refine:
        _untie_heads(weights)
    changes = {
        "heads": config.encoder_attention_heads,
        "dropout": config.dropout,
        "backbone": _backbone(config, weights),
        "decoder": {"refine": config.with_box_refine},
        "imported": {"norm_between": family == "detr" and config.auxiliary_loss},
        "scoring": {"background_weight": config.eos_coefficient},
    }
    rows = config.rows(published.classifier_rows(weights) - (family == "detr"))
    return published.import_detr(weights, changes, rows, read_preprocessing(folder), registry)
