"""Giving a trained network more classes, fields and tasks."""

import math
from collections.abc import Iterable
from itertools import compress

import torch
from torch import Tensor

from obj2seq.checkpoints import prompts
from obj2seq.checkpoints.freezing import Additions, Freeze, freeze_parameters
from obj2seq.core.config import Architecture, IndicatorSettings
from obj2seq.core.foreign import ClassRows
from obj2seq.core.indicator.prompts import Indicator
from obj2seq.core.network import Network
from obj2seq.core.predictor.fields import module_key
from obj2seq.core.scoring import ClassScores
from obj2seq.tasks.errors import UserError
from obj2seq.tasks.kind import Kind
from obj2seq.tasks.schema import Schema

__all__ = ["Freeze", "extend", "inherited", "only_trained_field"]

_NEW_CLASS_SHARE = 0.01
_TAG_SHARE = 1e-12


def _architecture(base: Network, schema: Schema, architecture: Architecture, kept: set[str]) -> Architecture:
    """New fields are decoded in parallel, and a detector that is to label images gets an indicator."""
    outdated = set(base.architecture.predictor.serial) - kept if base.schema.fields else set()
    serial = [name for name in architecture.predictor.serial if name not in outdated]
    changes: dict[str, object] = {"predictor": architecture.predictor.model_copy(update={"serial": serial})}
    if architecture.indicator is None and any(not task.sequence for task in schema.tasks):
        changes["indicator"] = IndicatorSettings(evidence=True)
    return architecture.model_copy(update=changes)


def _belongs(tensor: str, fields: Iterable[str]) -> bool:
    return any(module_key(field) in tensor.split(".") for field in fields)


def _fits(old: Tensor, new: Tensor, growths: list[tuple[int, int]]) -> bool:
    return old.shape == new.shape or (old.shape[1:] == new.shape[1:] and (len(old), len(new)) in growths)


@torch.no_grad()
def _copy(base: Network, network: Network, tensors: dict[str, Tensor]) -> None:
    """Classes and queries are only ever appended, so a tensor with a row for each keeps its first rows."""
    own = network.state_dict()
    before, after = ((len(n.schema.names), n.architecture.decoder.most_queries) for n in (base, network))
    growths = [(old, new) for old, new in zip(before, after, strict=True) if new > old]
    for name, tensor in tensors.items():
        if name not in own or not _fits(tensor, own[name], growths):
            raise UserError(
                f"The model's tensor '{name}' has no place under these settings. Leave out the `model.` "
                "settings that change a trained model's shape, or start from a preset."
            )
        (own[name][: len(tensor)] if tensor.ndim else own[name]).copy_(tensor)


def inherited(base: Network, network: Network) -> list[str]:
    """The parameters that `extend` took over whole. They are trained more gently than new ones."""
    old = dict(base.named_parameters())
    return [name for name, own in network.named_parameters() if name in old and torch.equal(own, old[name])]


def only_trained_field(network: Network) -> str | None:
    """The field that has all the weights that are trained, if there is one."""
    trained = network.parameter_roles()
    return next((f for f in network.schema.fields if all(_belongs(name, [f]) for name in trained)), None)


@torch.no_grad()
def _split_background(scores: ClassScores, to_detect: Tensor, tags: Tensor) -> None:
    """Under a softmax new classes start as shares of "no object", so the old ones keep their scores."""
    assert scores.background is not None
    count = int(to_detect.sum())
    share = min(_NEW_CLASS_SHARE, 0.5 / max(count, 1))
    for rows, part in ((to_detect, share), (tags, _TAG_SHARE)):
        scores.classes.weight[rows] = scores.background.weight[-1]
        scores.classes.bias[rows] = scores.background.bias[-1] + math.log(part)
    scores.background.bias[-1] += math.log1p(-share * count)


@torch.no_grad()
def _start_below_the_mean(head: ClassRows, known: int) -> None:
    """New classes score less than some old one everywhere, so the same queries are chosen."""
    weight, bias = head.classes.weight, head.classes.bias
    weight[known:], bias[known:] = weight[:known].mean(0), bias[:known].mean() + math.log(0.1)


def _has_indicator(network: Network) -> bool:
    return any(isinstance(module, Indicator) for module in network.modules())


def _kept_fields(old: Schema, new: Schema) -> set[str]:
    """The fields whose weights still fit."""

    def layout(kind: Kind) -> tuple[object, ...]:
        return type(kind), kind.shape, kind.tokens

    shared = old.fields.keys() & new.fields.keys()
    return {name for name in shared if layout(old.fields[name].kind) == layout(new.fields[name].kind)}


def _start_new_classes(base: Network, network: Network, to_detect: Tensor) -> None:
    """Give new classes first weights that leave the old classes' scores as they were."""
    names, known = network.schema.names, len(base.schema.names)
    new_tags = (torch.arange(len(names)) >= known) & ~to_detect
    for module in network.modules():
        if isinstance(module, ClassScores) and module.background is not None and base.schema.fields:
            _split_background(module, to_detect, new_tags)
        elif isinstance(module, ClassRows):
            _start_below_the_mean(module, known)
    if _has_indicator(network):
        prompts.initialise(network, names[known:] if _has_indicator(base) else names)


def extend(
    base: Network, schema: Schema, architecture: Architecture | None = None, freeze: Freeze = "auto"
) -> Network:
    """A network for `schema`, which must come from `resolve(..., base=base.schema)`, with `base`'s weights.

    New prompts are filled from CLIP where the architecture asks for that, which may download it.
    """
    old, known = base.schema, len(base.schema.names)
    assert schema.names[:known] == old.names
    kept = _kept_fields(old, schema)
    network = Network(_architecture(base, schema, architecture or base.architecture, kept), schema)

    dropped = old.fields.keys() - kept
    tensors = {name: tensor for name, tensor in base.state_dict().items() if not _belongs(name, dropped)}
    _copy(base, network, tensors)

    had_boxes = torch.nn.functional.pad(old.has_boxes, (0, len(schema.names) - known))
    to_detect = schema.has_boxes & ~had_boxes
    _start_new_classes(base, network, to_detect)

    redefined = {name for name in kept if old.fields[name].kind.options != schema.fields[name].kind.options}
    additions = Additions(
        classes=schema.names[known:],
        classes_to_detect=list(compress(schema.names, to_detect.tolist())),
        fields=schema.fields.keys() - kept,
        settled=[name for name in tensors if not _belongs(name, redefined)],
    )
    freeze_parameters(network, freeze, additions)
    return network
