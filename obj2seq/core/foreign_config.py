"""The transformers detectors that we can run, and reading their configs without fetching anything."""

from typing import Any

from obj2seq.tasks.errors import UserError, unknown

SHARED_HEADS = ("lw_detr", "rf_detr")
"""These have one pair of heads for all layers, outside their decoder."""
FAMILIES = ("rt_detr", "rt_detr_v2", "d_fine", "deimv2", *SHARED_HEADS)
STAGE_CHANNELS = {
    "rt_detr_resnet": "hidden_sizes",
    "resnet": "hidden_sizes",
    "hgnet_v2": "stage_out_channels",
}
_BACKBONES = (*STAGE_CHANNELS, "dinov3_vit", "lw_detr_vit", "rf_detr_dinov2")
_FETCHING = {
    "backbone",
    "backbone_kwargs",
    "use_timm_backbone",
    "use_pretrained_backbone",
    "auto_map",
    "quantization_config",
}


def _inert(config: dict[str, Any]) -> dict[str, Any]:
    """A config without the keys through which transformers would fetch weights, kernels or code."""
    return {
        key: _inert(value) if isinstance(value, dict) else value
        for key, value in config.items()
        if not (key in _FETCHING or "implementation" in str(key))
    }


def family_config(content: dict[str, Any]) -> Any:
    """transformers' config for the content of a `config.json`."""
    family, backbone = content.get("model_type"), content.get("backbone_config")
    if family not in FAMILIES:
        raise UserError(f"model.foreign.config: {unknown('model_type', family, FAMILIES)}")
    if (name := backbone.get("model_type") if isinstance(backbone, dict) else None) not in _BACKBONES:
        raise UserError(f"This {family} model has an {unknown('backbone', name, _BACKBONES)}")
    try:
        from transformers import CONFIG_MAPPING
    except ImportError as error:
        raise UserError(
            f"A {family} model needs transformers. Run: pip install 'obj2seq[transformers]'"
        ) from error
    return CONFIG_MAPPING[family].from_dict(_inert(content))


def strides(config: Any) -> tuple[int, int]:
    """The stride of the finest memory, and the number that an input's sides must be multiples of."""
    vit = config.backbone_config
    if config.model_type == "rf_detr":
        return vit.patch_size, vit.patch_size * vit.num_windows
    if config.model_type == "lw_detr":
        finest = round(vit.patch_size / max(config.projector_scale_factors))
        return finest, vit.patch_size * vit.num_windows_side
    return min(config.feat_strides), max(config.feat_strides)
