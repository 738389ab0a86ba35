"""Which parameters of an extended network are trained."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

from obj2seq.core.network import Network
from obj2seq.tasks.errors import UserError

Freeze = Literal["auto", "nothing", "backbone", "detector", "old"]
"""What is not trained. `old` is all that the model had; `auto` is that if it has nothing new to detect
and something else to learn, and otherwise `nothing`."""


@dataclass(frozen=True)
class Additions:
    """What an extended network has to learn."""

    classes: list[str]  # that it did not know
    classes_to_detect: list[str]  # that it had no objects of, whether it knew them or not
    fields: set[str]  # that are new, or start anew since their shape changed
    settled: Collection[str]  # the tensors that it took over, and that still mean what they did


def _old_parameters(network: Network, additions: Additions) -> set[str]:
    old = set(additions.settled)
    if additions.classes:
        return {
            name for name in old if not name.endswith("indicator.prompts")
        }  # New classes have rows there.
    # An added indicator starts by repeating the detections' labels, and little data could only spoil that.
    return old | {name for name, _ in network.named_parameters() if name.startswith("indicator.")}


def _frozen_parameters(network: Network, freeze: Freeze, additions: Additions) -> set[str]:
    if freeze == "backbone":
        return {name for name, role in network.parameter_roles().items() if role.speed == "backbone"}
    if freeze == "detector":
        return {name for name, _ in network.detector.named_parameters("detector")}
    return _old_parameters(network, additions) if freeze == "old" else set()


def freeze_parameters(network: Network, freeze: Freeze, additions: Additions) -> None:
    """Stop the gradients of what `freeze` names, unless the network could then not learn its additions."""
    if freeze == "auto":
        learns_something_else = additions.fields or additions.classes
        freeze = "old" if learns_something_else and not additions.classes_to_detect else "nothing"
    frozen = _frozen_parameters(network, freeze, additions)
    for name, parameter in network.named_parameters():
        if name in frozen:
            parameter.requires_grad_(False)

    if not any(parameter.requires_grad for parameter in network.parameters()):
        raise UserError(f"train.freeze: '{freeze}' leaves nothing to train. Add a task, or freeze less.")
    detector_learns = any(parameter.requires_grad for parameter in network.detector.parameters())
    if additions.classes_to_detect and not detector_learns:
        raise UserError(
            f"train.freeze: '{freeze}' keeps the detector as it is, so it could not learn the new class "
            f"'{additions.classes_to_detect[0]}'. Choose 'backbone' or 'nothing'."
        )
