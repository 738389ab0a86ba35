"""Starting a network for other classes and fields from a trained one's weights."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping

import torch
from torch import Tensor

from obj2seq.checkpoints import prompts
from obj2seq.checkpoints.blank import blank_network
from obj2seq.core.config import Architecture, IndicatorSettings
from obj2seq.core.foreign import ClassRows
from obj2seq.core.indicator.prompts import Indicator
from obj2seq.core.network import Network
from obj2seq.core.predictor.fields import module_key
from obj2seq.core.score_heads import ClassScores
from obj2seq.tasks.errors import UserError
from obj2seq.tasks.kind import Kind
from obj2seq.tasks.schema import ModelClass, Schema

Origins = Mapping[str, str]
"""By the name of a class, the trained network's class whose weights it starts from."""

_NEW_CLASS_SHARE = 0.01
_TAG_SHARE = 1e-12


def belongs(tensor: str, fields: Iterable[str]) -> bool:
    """Whether the tensor of this name is one of these fields' own."""
    return any(module_key(field) in tensor.split(".") for field in fields)


def fitting_fields(old: Schema, new: Schema) -> set[str]:
    """The fields whose weights still fit."""

    def layout(kind: Kind) -> tuple[object, ...]:
        return type(kind), kind.shape, kind.tokens

    shared = old.fields.keys() & new.fields.keys()
    return {name for name in shared if layout(old.fields[name].kind) == layout(new.fields[name].kind)}


def with_new_fields_parallel(architecture: Architecture, base: Network, schema: Schema) -> Architecture:
    """A serial predictor's fields share its weights, so a new field gets a step of its own."""
    if not base.schema.fields:
        return architecture
    outdated = set(base.architecture.predictor.serial) - fitting_fields(base.schema, schema)
    serial = [name for name in architecture.predictor.serial if name not in outdated or not schema.fields]
    return architecture.model_copy(
        update={"predictor": architecture.predictor.model_copy(update={"serial": serial})}
    )


def _adapted(architecture: Architecture, base: Network, schema: Schema, origins: Origins) -> Architecture:
    architecture = with_new_fields_parallel(architecture, base, schema)
    changes: dict[str, object] = {}
    if architecture.indicator is None and any(not task.sequence for task in schema.tasks):
        changes["indicator"] = IndicatorSettings(evidence=True)
    if architecture.scoring.kind == "softmax" and base.schema.fields:
        # The logits of dropped classes join the background's, so the other classes keep their scores.
        dropped = len(base.schema.names) - len(set(origins.values()))
        logits = base.architecture.imported.background_logits + dropped
        changes["imported"] = architecture.imported.model_copy(update={"background_logits": logits})
    return architecture.model_copy(update=changes)


def class_tensors(base: Network) -> set[str]:
    """The tensors that have a row for each class. They are looked for, since a plugin may have some."""
    schema = base.schema
    extra = ModelClass(name="".join(schema.names) + "+", id=0)
    larger = blank_network(base.architecture, Schema([*schema.classes, extra], schema.tasks, schema.registry))
    shapes = {name: tensor.shape for name, tensor in larger.state_dict().items()}
    return {name for name, tensor in base.state_dict().items() if tensor.shape != shapes[name]}


def no_place(tensor: str) -> UserError:
    return UserError(
        f"The model's tensor '{tensor}' has no place under these settings. Leave out the `model.` "
        "settings that change a trained model's shape, or start from a preset."
    )


@torch.no_grad()
def copy_weights(base: Network, network: Network, origins: Origins, strict: bool = True) -> list[str]:
    """Give `network` all of `base`'s weights that it has a place for. Returns those taken over whole.

    With `strict`, only the weights of fields that it lacks may be left over.
    """
    own, schema = network.state_dict(), network.schema
    lost_fields = base.schema.fields.keys() - fitting_fields(base.schema, schema)
    new_rows = [schema.index[name] for name in origins]
    old_rows = [base.schema.index[name] for name in origins.values()]
    by_class = class_tensors(base)
    old_queries, new_queries = (each.architecture.decoder.most_queries for each in (base, network))
    whole = []
    for name, tensor in base.state_dict().items():
        is_background = name.rpartition(".")[0].endswith(".background")  # `_fill_softmax` sets those.
        if is_background or belongs(name, lost_fields):
            continue
        target = own.get(name)
        fits_by_row = target is not None and target.shape[1:] == tensor.shape[1:]
        if fits_by_row and name in by_class:
            own[name][new_rows] = tensor[old_rows]
            if len(origins) == len(schema.names):
                whole.append(name)
        elif target is not None and target.shape == tensor.shape:
            target.copy_(tensor)
            whole.append(name)
        elif fits_by_row and len(tensor) == old_queries < new_queries == len(own[name]):
            own[name][:old_queries] = tensor  # The added queries keep their random start.
        elif strict and (target is not None or (schema.fields and not _is_lost_serial(name, lost_fields))):
            raise no_place(name)
    return whole


def _is_lost_serial(tensor: str, lost_fields: set[str]) -> bool:
    """Whether it is a weight that serial fields share, which is dropped when none of them is left."""
    return bool(lost_fields) and tensor.startswith("predictor.serial.")


@torch.no_grad()
def _fill_softmax(old: ClassScores, new: ClassScores, base: Schema, schema: Schema, origins: Origins) -> None:
    """Every class that has an origin starts with that one's probability, or with an equal share of it."""
    assert old.background is not None and new.background is not None
    heirs = Counter(origins.values())
    dropped = [row for row, name in enumerate(base.names) if name not in heirs]
    for tensor in ("weight", "bias"):
        rows = [getattr(old.classes, tensor)[dropped], getattr(old.background, tensor)]
        getattr(new.background, tensor).copy_(torch.cat(rows))
    for name, origin in origins.items():
        new.classes.bias[schema.index[name]] -= math.log(heirs[origin])

    # The others start as small shares of "no object".
    is_new = torch.tensor([name not in origins for name in schema.names])
    count = int((is_new & schema.has_boxes).sum())
    share = min(_NEW_CLASS_SHARE, 0.5 / max(count, 1))
    for mask, part in ((is_new & schema.has_boxes, share), (is_new & ~schema.has_boxes, _TAG_SHARE)):
        new.classes.weight[mask] = new.background.weight[-1]
        new.classes.bias[mask] = new.background.bias[-1] + math.log(part)
    new.background.bias[-1] += math.log1p(-share * count)


@torch.no_grad()
def _start_below_the_mean(old: ClassRows, new: ClassRows, is_new: Tensor) -> None:
    """New classes score less than some old one everywhere, so they do not choose queries at random."""
    new.classes.weight[is_new] = old.classes.weight.mean(0)
    new.classes.bias[is_new] = old.classes.bias.mean() + math.log(0.1)


def _start_class_heads(base: Network, network: Network, origins: Origins) -> list[str]:
    """Returns the names of the background's tensors, which are taken over too."""
    schema, old_modules, taken_over = network.schema, dict(base.named_modules()), []
    new = [name for name in schema.names if name not in origins]
    for path, module in network.named_modules():
        old = old_modules.get(path)
        if isinstance(module, ClassScores) and isinstance(old, ClassScores):
            if (module.background is None) != (old.background is None):
                raise no_place(f"{path}.classes.weight")
            if module.background is not None:
                _fill_softmax(old, module, base.schema, schema, origins)
                taken_over += [f"{path}.background.weight", f"{path}.background.bias"]
        elif isinstance(module, ClassRows) and isinstance(old, ClassRows):
            _start_below_the_mean(old, module, torch.tensor([name in new for name in schema.names]))
    had_prompts = any(isinstance(module, Indicator) for module in old_modules.values())
    if any(isinstance(module, Indicator) for module in network.modules()):
        prompts.initialise(network, new if had_prompts else schema.names)
    return taken_over


def adapt(
    base: Network, schema: Schema, origins: Origins, architecture: Architecture | None = None
) -> tuple[Network, list[str]]:
    """A network for `schema` alone that starts from `base`, and the tensors that it took over whole.

    New prompts are filled from CLIP where the architecture asks for that, which may download it.
    """
    network = Network(_adapted(architecture or base.architecture, base, schema, origins), schema)
    inherited = copy_weights(base, network, origins)
    return network, inherited + _start_class_heads(base, network, origins)
