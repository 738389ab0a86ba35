"""Which parameters of a network that starts from a trained one are trained."""

from collections.abc import Collection
from typing import Literal

from obj2seq.checkpoints.transfer import belongs, class_tensors
from obj2seq.core.network import Network
from obj2seq.tasks.errors import UserError

Freeze = Literal["auto", "nothing", "backbone", "queries", "detector", "old"]
"""What is not trained. `queries` is the detector but for the weights of its classes, and `old` is all that
the model had. With `auto`, the run chooses."""


def _frozen(network: Network, freeze: Freeze, old: Collection[str]) -> set[str]:
    roles = network.parameter_roles()
    if freeze == "backbone":
        return {name for name, role in roles.items() if role.speed == "backbone"}
    if freeze == "old":
        return roles.keys() & set(old)
    # The paper's models read their boxes from the serial predictor.
    parts = ("detector.", "predictor.serial.") if network.architecture.box_in_sequence else "detector."
    detector = {name for name in roles if name.startswith(parts)}
    if freeze == "queries":
        return detector - class_tensors(network)
    return detector if freeze == "detector" else set()


def freeze_parts(
    network: Network, freeze: Freeze, new_classes: Collection[str], old: Collection[str] = ()
) -> None:
    """Stop the gradients of a part, unless the network could then not learn to detect `new_classes`."""
    if freeze == "detector" and new_classes:
        raise UserError(
            "train.freeze: 'detector' keeps the detector as it is, so it could not learn the new class "
            f"'{next(iter(new_classes))}'. Choose 'backbone' or 'nothing', or give --keep."
        )
    for name in _frozen(network, freeze, old):
        network.get_parameter(name).requires_grad_(False)
    if not network.parameter_roles():
        raise UserError(f"train.freeze: '{freeze}' leaves nothing to train. Add a task, or freeze less.")


def _learns_classes(member: Network) -> bool:
    # Where the box is a step of the sequence, the serial predictor affects boxes and scores.
    of_fields = "predictor.parallel." if member.architecture.box_in_sequence else "predictor."
    return any(p.requires_grad and not name.startswith(of_fields) for name, p in member.named_parameters())


def trained_classes(network: Network) -> list[str]:
    """The classes whose scores or boxes training can change."""
    learning = {name for member in network.members if _learns_classes(member) for name in member.schema.names}
    return [name for name in network.schema.names if name in learning]


def fields_in_training(network: Network) -> list[str]:
    """The fields whose labels affect training, since they are trained or take part in matching."""
    used: set[str] = set()
    for member in network.members:
        trained = member.parameter_roles()
        for name, field in member.schema.fields.items() if trained else ():
            is_matched = any(weights.cost for _, weights in field.terms.values())
            if is_matched or _learns_classes(member) or any(belongs(own, [name]) for own in trained):
                used.add(name)
    return [name for name in network.schema.fields if name in used]


def only_trained_field(network: Network) -> str | None:
    """The field that has all the weights that are trained, if there is one."""
    trained = network.parameter_roles()
    return next((f for f in network.schema.fields if all(belongs(name, [f]) for name in trained)), None)
