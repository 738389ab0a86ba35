"""Giving a trained network more classes, fields and tasks."""

import math
from collections.abc import Iterable
from typing import Literal

import torch
from torch import Tensor

from obj2seq.checkpoints import prompts
from obj2seq.core.config import Architecture, IndicatorSettings
from obj2seq.core.foreign import ClassRows
from obj2seq.core.indicator import Indicator
from obj2seq.core.network import Network
from obj2seq.core.predictor.part import module_key
from obj2seq.core.scoring import ClassScores
from obj2seq.tasks.errors import UserError
from obj2seq.tasks.schema import Schema

Freeze = Literal["auto", "nothing", "backbone", "detector", "old"]
"""What is not trained. `old` is all that the model had; `auto` is that if it has nothing new to detect
and something else to learn, and otherwise `nothing`."""

_NEW_CLASS_SHARE = 0.01
_TAG_SHARE = 1e-12


def _architecture(base: Network, schema: Schema, architecture: Architecture, kept: set[str]) -> Architecture:
    """New fields get field steps, and a detector that is to label images gets an indicator."""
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
    before, after = ((len(n.schema.names), n.architecture.decoder.queries) for n in (base, network))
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


def _indicator(network: Network) -> Indicator | None:
    return next((module for module in network.modules() if isinstance(module, Indicator)), None)


def extend(
    base: Network, schema: Schema, architecture: Architecture | None = None, freeze: Freeze = "auto"
) -> Network:
    """A network for `schema`, which must come from `resolve(..., base=base.schema)`, with `base`'s weights.

    New prompts are filled from CLIP where the architecture asks for that, which may download it.
    """
    old, known = base.schema, len(base.schema.names)
    assert schema.names[:known] == old.names
    kinds = {
        name: (field.kind, schema.fields[name].kind)
        for name, field in old.fields.items()
        if name in schema.fields
    }
    kept = {
        name for name, (a, b) in kinds.items() if (type(a), a.shape, a.tokens) == (type(b), b.shape, b.tokens)
    }
    redefined = {name for name in kept if kinds[name][0].options != kinds[name][1].options}
    network = Network(_architecture(base, schema, architecture or base.architecture, kept), schema)
    tensors = {name: t for name, t in base.state_dict().items() if not _belongs(name, set(old.fields) - kept)}
    _copy(base, network, tensors)

    is_new = torch.arange(len(schema.names)) >= known
    to_detect = network.boxed & ~torch.nn.functional.pad(base.boxed, (0, len(schema.names) - known))
    for module in network.modules():
        if isinstance(module, ClassScores) and module.background is not None and old.fields:
            _split_background(module, to_detect, is_new & ~to_detect)
        elif isinstance(module, ClassRows):
            _start_below_the_mean(module, known)
    if _indicator(network):
        prompts.initialise(network, schema.names[known:] if _indicator(base) else None)

    if freeze == "auto":
        adds = bool(set(schema.fields) - kept) or bool(is_new.any())
        freeze = "old" if adds and not to_detect.any() else "nothing"
    roles = network.parameter_roles()
    for name, parameter in network.named_parameters():
        path = name.split(".")
        frozen = {
            "nothing": False,
            "backbone": name in roles and roles[name].speed == "backbone",
            "detector": path[0] == "detector",
            # An added indicator repeats the detections' labels, which it could only lose on little data.
            "old": (name in tensors or (path[0] == "indicator" and not is_new.any()))
            and not _belongs(name, redefined)
            and not (path[-1] == "prompts" and is_new.any()),
        }
        if frozen[freeze]:
            parameter.requires_grad_(False)
    if not any(parameter.requires_grad for parameter in network.parameters()):
        raise UserError(f"train.freeze: '{freeze}' leaves nothing to train. Add a task, or freeze less.")
    if to_detect.any() and not any(parameter.requires_grad for parameter in network.detector.parameters()):
        raise UserError(
            f"train.freeze: '{freeze}' keeps the detector as it is, so it could not learn the new class "
            f"'{schema.names[int(to_detect.nonzero()[0])]}'. Choose 'backbone' or 'nothing'."
        )
    return network
