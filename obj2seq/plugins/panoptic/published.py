"""What the published DETR calls the layers of its mask head."""

from obj2seq.plugins.panoptic.head import STAGES


def detr_names() -> dict[str, tuple[str, str]]:
    """For each layer of the published head, its names in transformers and in DETR's own files."""
    names = {
        "query": ("bbox_attention.q_proj", "bbox_attention.q_linear"),
        "key": ("bbox_attention.k_proj", "bbox_attention.k_linear"),
        "projection": ("detr.model.input_projection", "detr.input_proj"),
        "output": ("mask_head.output_conv", "mask_head.out_lay"),
    }
    blocks = {f"stem.{n}": f"conv{n + 1}" for n in range(2)}
    blocks |= {f"stages.{n}": f"fpn_stages.{n}.refine" for n in range(STAGES)}
    for number, (ours, theirs) in enumerate(blocks.items(), 1):
        names[f"{ours}.0"] = (f"mask_head.{theirs}.conv", f"mask_head.lay{number}")
        names[f"{ours}.1"] = (f"mask_head.{theirs}.norm", f"mask_head.gn{number}")
    for n in range(STAGES):
        names[f"adapters.{n}"] = (f"mask_head.fpn_stages.{n}.fpn_adapter", f"mask_head.adapter{n + 1}")
    return names
