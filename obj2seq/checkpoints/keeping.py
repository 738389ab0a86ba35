"""Adding classes and fields to a trained network while every weight that it has stays as it is."""

from collections.abc import Sequence

import torch

from obj2seq.checkpoints import prompts, transfer
from obj2seq.checkpoints.blank import blank_network
from obj2seq.core.branches import BranchedNetwork, member_schemas, network_for
from obj2seq.core.config import Architecture, BranchSettings
from obj2seq.core.network import Network
from obj2seq.core.part import part_class
from obj2seq.tasks.schema import Schema


def is_light(network: Network) -> bool:
    """Whether the parts after its backbone are those of the default recipe, which learn in minutes."""
    architecture = network.architecture
    decoder = part_class("decoder", architecture, network.schema.registry)
    return architecture.imported.foreign is None and decoder.from_proposals


def _member_architectures(
    base: Network, schemas: Sequence[Schema], for_fields: Sequence[Architecture] | None
) -> list[Architecture]:
    architectures = []
    for position, member in enumerate(base.members):
        schema = schemas[position]
        gains_field = schema.fields.keys() - member.schema.fields.keys()
        own = for_fields[position] if gains_field and for_fields else member.architecture
        architectures.append(transfer.with_new_fields_parallel(own, member, schema))
    return architectures


@torch.no_grad()
def _take_over(old: Network, new: Network) -> None:
    own = new.state_dict()
    for name, tensor in old.state_dict().items():
        if name not in own or own[name].shape != tensor.shape:
            raise transfer.no_place(name)
        own[name].copy_(tensor)
    for name, _ in old.named_parameters():
        new.get_parameter(name).requires_grad_(False)


def extend(
    base: Network,
    schema: Schema,
    branch: BranchSettings | None = None,
    for_fields: Sequence[Architecture] | None = None,
) -> Network:
    """A network for `schema`, which must come from `resolve(..., base=base.schema)`. Only new parts learn.

    New classes go into the `branch`. A member of `base` that gains a field gets a step for it, and takes
    its architecture from `for_fields` if that is given.
    """
    branches = [*base.architecture.branches, *([branch] if branch else [])]
    schemas = member_schemas(base.architecture.model_copy(update={"branches": branches}), schema)
    stem, *others = _member_architectures(base, schemas, for_fields)
    for position, own in enumerate(others):
        branches[position] = branches[position].model_copy(update={"architecture": own})
    network = network_for(stem.model_copy(update={"branches": branches}), schema)
    for old, new in zip(base.members, network.members, strict=False):
        _take_over(old, new)
    if isinstance(base, BranchedNetwork) and isinstance(network, BranchedNetwork):
        for old_examples, new_examples in zip(base.likenesses, network.likenesses, strict=False):
            new_examples.load_state_dict(old_examples.state_dict())
    if branch:
        if is_light(base.members[0]):
            transfer.copy_weights(base.members[0], network.members[-1], {}, strict=False)
        prompts.initialise(network.members[-1])
    return network


def standing_alone(network: Network, position: int) -> Network:
    """One branch as a network without branches, with a backbone of its own."""
    stem, branch = network.members[0], network.members[position]
    architecture = branch.architecture.model_copy(update={"backbone": stem.architecture.backbone})
    alone = blank_network(architecture, branch.schema)
    alone.load_state_dict(branch.state_dict() | backbone_weights(stem))
    return alone


def backbone_weights(network: Network) -> dict[str, torch.Tensor]:
    weights = network.state_dict()
    return {name: tensor for name, tensor in weights.items() if name.startswith("detector.encoder.backbone.")}
