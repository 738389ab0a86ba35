"""Reading format 1, whose settings and tensors have other names than today's.

Each function leaves what is already in the current format as it is.
"""

import copy
import re
from typing import Any

_RENAMED_TENSORS = [
    (r"detector\.decoder\.patterns$", "detector.decoder.content_embedding"),
    (r"detector\.decoder\.places$", "detector.decoder.position_embedding"),
    (r"detector\.decoder\.place_box\.", "detector.decoder.box_position."),
    (r"predictor\.serial(\d+)\.", r"predictor.serial.\1."),
    (r"(predictor\.serial\.\d+)\.steps\.", r"\1.readouts."),
    (r"predictor\.steps\.steps\.", "predictor.parallel.transformers."),
    (r"(predictor\.parallel\.transformers\.[^.]+\.passes\.\d+)\.place\.", r"\1.position."),
]


def upgrade_tensor_name(name: str) -> str:
    """Today's name of a network's tensor. A prefix, such as `average.` in a run's state, is kept."""
    for old, new in _RENAMED_TENSORS:
        name = re.sub(rf"(?<![^.]){old}", new, name)
    return name


def _move(source: Any, old: str, destination: Any, new: str) -> None:
    """A damaged file may lack a section. It is left as it is, for validation to name the fault."""
    if isinstance(source, dict) and isinstance(destination, dict) and old in source:
        destination[new] = source.pop(old)


def upgrade_architecture(architecture: dict[str, Any]) -> dict[str, Any]:
    """The `architecture` of a `config.json`, or the `model` of a run's recipe, with today's keys."""
    architecture = copy.deepcopy(architecture)
    decoder, imported = architecture.get("decoder"), architecture.setdefault("imported", {})
    _move(decoder, "source", decoder, "kind")
    _move(decoder, "norm_between", imported, "norm_between")
    _move(architecture.get("scoring"), "background", imported, "background_logits")
    _move(architecture, "foreign", imported, "foreign")
    return architecture


def upgrade_config(content: dict[str, Any]) -> dict[str, Any]:
    """The content of a `config.json` in format 2."""
    if content.get("format_version") != 1:
        return content
    content = content | {"format_version": 2}
    if isinstance(content.get("architecture"), dict):
        content["architecture"] = upgrade_architecture(content["architecture"])
    if isinstance(content.get("preprocessing"), dict):
        # Format 1 took a 16-bit image's whole range for black to white.
        content["preprocessing"] = {"pixel_range": "full"} | content["preprocessing"]
    return content
