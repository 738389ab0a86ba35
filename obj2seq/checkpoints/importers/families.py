"""The transformers families that stay transformers' code, inside `core.foreign`."""

from pathlib import Path
from typing import Any

import torch

from obj2seq.checkpoints.format import CONFIG, Checkpoint
from obj2seq.checkpoints.importers import published
from obj2seq.checkpoints.importers.classes import named_rows
from obj2seq.checkpoints.importers.published import Preprocessing
from obj2seq.checkpoints.importers.weight_files import DOWNLOAD_AGAIN
from obj2seq.checkpoints.importers.weights import quoted_names
from obj2seq.core.config import Architecture
from obj2seq.core.foreign_config import family_config, strides
from obj2seq.core.network import Network
from obj2seq.tasks.errors import UserError
from obj2seq.tasks.registry import Registry
from obj2seq.tasks.settings import validate

# Denoising and extra groups of queries serve only the families' own losses. Anchors follow the input's size.
_SIMPLIFIED = {"num_denoising": 0, "group_detr": 1, "anchor_image_size": None}
_PER_GROUP = ("reference_point_embed.weight", "query_feat.weight")


def _original(folder: Path, config: Any) -> dict[str, torch.Tensor]:
    """The folder's tensors under the names of the installed transformers, which knows the older ones."""
    from safetensors import SafetensorError
    from transformers import AutoModelForObjectDetection

    try:
        model, report = AutoModelForObjectDetection.from_pretrained(
            folder,
            config=config,
            dtype=torch.float32,
            local_files_only=True,
            trust_remote_code=False,
            ignore_mismatched_sizes=True,
            output_loading_info=True,
        )
    except (OSError, RuntimeError, ValueError, SafetensorError) as error:
        raise UserError(f"{folder}: transformers cannot load it: {error} {DOWNLOAD_AGAIN}") from error
    faults = {
        "missing": report["missing_keys"],
        "left over, with no place in the model": report["unexpected_keys"],
        "of the wrong shape": [name for name, *_ in report["mismatched_keys"]],
    }
    for fault, names in faults.items():
        if names := sorted(name for name in names if not name.endswith("num_batches_tracked")):
            raise UserError(f"{folder}: {fault}: {quoted_names(names)}. {DOWNLOAD_AGAIN}")
    return model.state_dict()


def read(
    folder: Path, content: dict[str, Any], preprocessing: Preprocessing, registry: Registry
) -> Checkpoint:
    config = family_config(content)
    if getattr(config, "eval_idx", -1) not in (-1, config.decoder_layers - 1):
        raise UserError(
            f"{folder / CONFIG}: eval_idx: only a model that answers at its last layer can be imported."
        )
    if not getattr(config, "use_focal_loss", True):
        raise UserError(
            f"{folder / CONFIG}: use_focal_loss: only a model with sigmoid scores can be imported."
        )
    rows = named_rows([config.id2label[row] for row in range(config.num_labels)])
    spare = [row for row in range(config.num_labels) if row not in rows]
    stored = {key: value for key, value in content.items() if key not in ("id2label", "label2id")}
    stored |= {key: value for key, value in _SIMPLIFIED.items() if hasattr(config, key)}
    settings = {
        "imported": {"foreign": {"config": stored, "spare_rows": len(spare)}},
        "width": config.d_model,
        "feedforward": 2 * config.d_model,
        "prompts": "random",
        "top": config.num_queries,
        "backbone": {"name": config.backbone_config.model_type},
        "indicator": None,
        "decoder": {"layers": config.decoder_layers + 1, "queries": config.num_queries, "kind": "points"},
        "scoring": {"kind": "sigmoid"},
        "predictor": {"width": min(config.d_model, 128), "depth": 4},
    }
    schema = published.detection_schema(list(rows.values()), registry)
    network = Network(validate(Architecture, settings, str(folder / CONFIG)), schema)
    original, tensors = _original(folder, config), preprocessing.buffers("detector")
    for name in network.state_dict().keys() - tensors.keys():
        *path, module, last = name.split(".")[1:]
        if module in ("classes", "spare"):
            tensors[name] = original[".".join([*path, last])][list(rows) if module == "classes" else spare]
        else:
            tensor = original[name.removeprefix("detector.")]
            tensors[name] = tensor[: config.num_queries] if name.endswith(_PER_GROUP) else tensor
    network.load_state_dict(tensors)
    resize = preprocessing.resize.model_copy(update={"multiple": strides(config)[1]})
    return Checkpoint(network.eval(), resize, published.FINE_TUNE)
