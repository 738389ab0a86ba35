"""Reading the run folders of format 1. Each function leaves what is in the current format as it is."""

from typing import Any

from torch import Tensor

from obj2seq.checkpoints.migrations import upgrade_architecture, upgrade_config, upgrade_tensor_name
from obj2seq.training.symmetry import TURNS


def upgrade_run(content: dict[str, Any]) -> dict[str, Any]:
    """The content of `run.json`. A damaged one is left as it is, for validation to name the fault."""
    try:
        plan = content["plan"]
        if plan["checkpoint"]["format_version"] != 1:
            return content
        checkpoint, recipe = upgrade_config(plan["checkpoint"]), plan["recipe"]
        model = upgrade_architecture(recipe["model"])
        upgraded = {
            "recipe": recipe | {"model": model, "input": checkpoint["preprocessing"]},
            "checkpoint": checkpoint,
            "frozen": list(map(upgrade_tensor_name, plan["frozen"])),
            "inherited": list(map(upgrade_tensor_name, plan.get("inherited", []))),
        }
        command = {key.replace("decoder.source", "decoder.kind"): v for key, v in content["command"].items()}
    except (KeyError, TypeError, AttributeError):
        return content
    return content | {"plan": upgraded, "command": command}


def upgrade_state(
    tensors: dict[str, Tensor], progress: dict[str, Any]
) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The content of `state.safetensors`. Only format 1 keeps the verdict on turns beside the step."""
    if "turns" not in progress:
        return tensors, progress
    tensors = {upgrade_tensor_name(name): tensor for name, tensor in tensors.items()}
    for name, squares in tensors.items():
        # Some embeddings went from Muon to AdamW, whose first steps would be huge without a second moment.
        if name.startswith("exp_avg_sq.") and not squares.any():
            tensors[name] = tensors[name.replace("exp_avg_sq.", "exp_avg.", 1)].square()
    rest = {key: value for key, value in progress.items() if key != "turns"}
    return tensors, rest | {"callbacks": {TURNS: progress["turns"]}}
