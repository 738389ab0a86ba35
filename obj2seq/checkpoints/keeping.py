"""Adding classes and fields to a trained network while every weight that it has stays as it is."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import compress, count

import torch

from obj2seq.checkpoints import prompts, transfer
from obj2seq.checkpoints.format import blank_network
from obj2seq.core.branches import BranchedNetwork, member_schemas, network_for
from obj2seq.core.config import Architecture, BranchSettings
from obj2seq.core.network import Network
from obj2seq.core.part import part_class
from obj2seq.tasks.objects import BOX
from obj2seq.tasks.schema import Schema
from obj2seq.tasks.spec import FieldSpec, TaskSpec


def classes_with(schema: Schema, field: str) -> list[str]:
    return (
        list(compress(schema.names, schema.fields[field].classes.tolist())) if field in schema.fields else []
    )


@dataclass(frozen=True)
class Additions:
    """How the schema of some data goes beyond a model's."""

    to_detect: list[str]  # classes that the model has no objects of, whether it knows them or not
    tags: list[str]  # its other new classes
    fields: list[str]  # that the model lacks
    clashing: list[str]  # fields that the model has, but with other options or not for these of its classes

    @classmethod
    def of(cls, old: Schema, new: Schema) -> "Additions":
        detected = set(classes_with(old, BOX))
        to_detect = [name for name in classes_with(new, BOX) if name not in detected]
        tags = [name for name in new.names if name not in old.index and name not in to_detect]
        fields, clashing = [], []
        for name, field in new.fields.items():
            if name == BOX:
                continue
            if name not in old.fields:
                fields.append(name)
                continue
            kind = old.fields[name].kind
            gains_it = detected.intersection(classes_with(new, name)).difference(classes_with(old, name))
            if type(kind) is not type(field.kind) or kind.options != field.kind.options or gains_it:
                clashing.append(name)
        return cls(to_detect, tags, fields, clashing)


def _free_name(name: str, taken: Collection[str]) -> str:
    return next(own for number in count(2) if (own := f"{name}_{number}") not in taken)


def _renamed_field(entry: FieldSpec, name: str, schema: Schema, keys: Collection[str]) -> FieldSpec:
    """The field under another name, still read from those of the data's `keys` that it was."""
    kind = schema.fields[entry.field].kind
    sources = kind.sources(entry.field, kind.options)
    present = [key for key in sources if key in keys]

    def finds_all(source: str) -> bool:
        return set(present) <= set(kind.sources(name, kind.options.model_copy(update={"source": source})))

    source = next(filter(finds_all, sources), (present or sources)[0])
    return FieldSpec(field=name, kind=entry.kind, **entry.options | {"source": source})


def apart_from(old: Schema, new: Schema, keys: Collection[str]) -> tuple[list[TaskSpec], dict[str, str]]:
    """The tasks of `new`, with other names for whatever clashes with `old`; and the fields' new names.

    `keys` are those of the data's annotations.
    """
    names = {name: _free_name(name, old.fields | new.fields) for name in Additions.of(old, new).clashing}
    old_fields = {spec.name: [entry.field for entry in spec.sequence] for spec in old.tasks}

    def renamed_terms(weights: dict[str, float]) -> dict[str, float]:
        parts = {key: key.rpartition(".") for key in weights}
        return {f"{names.get(field, field)}.{term}": weights[key] for key, (field, _, term) in parts.items()}

    specs = []
    for spec in new.tasks:
        sequence = [
            _renamed_field(entry, names[entry.field], new, keys) if entry.field in names else entry
            for entry in spec.sequence
        ]
        fields, name = [entry.field for entry in sequence], spec.name
        if old_fields.get(name, fields) != fields:
            name = _free_name(name, [own.name for own in (*old.tasks, *new.tasks)])
        weights = {"matching": renamed_terms(spec.matching), "losses": renamed_terms(spec.losses)}
        specs.append(spec.model_copy(update={"name": name, "sequence": sequence, **weights}))
    return specs, names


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
