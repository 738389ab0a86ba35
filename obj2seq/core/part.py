"""Parts: the pieces of a network that are chosen by name, and that a plugin can supply."""

from dataclasses import dataclass
from typing import Any, ClassVar

from torch import nn

from obj2seq.core.config import Architecture, PartSettings
from obj2seq.tasks.registry import Registry
from obj2seq.tasks.schema import Schema
from obj2seq.tasks.settings import Settings, validate

SECTIONS = {
    "backbone": "backbone",
    "neck": "encoder",
    "indicator": "indicator",
    "decoder": "decoder",
    "predictor": "predictor",
    "matcher": "matcher",
}
"""Each sort of part, and the section of the `model` settings that chooses it."""


@dataclass(frozen=True)
class BuildContext:
    """What a part is built for. The sizes are known once the backbone exists."""

    architecture: Architecture
    """The `model` settings. Queries and memory have `architecture.width` channels."""
    schema: Schema
    """The model's classes and fields."""
    pretrained: bool = False
    """Whether pretrained weights may be fetched. False when a checkpoint's weights are about to be loaded."""
    backbone_channels: tuple[int, ...] = ()
    """The channels of each of the backbone's stages, finest first."""
    finer_stages: int = 0
    """How many of the backbone's first stages the neck does not read."""
    memory_levels: int = 0
    """How many levels the memory has."""
    has_evidence: bool = False
    """Whether the indicator is told each class's best proposal or detection."""

    @property
    def neck_channels(self) -> tuple[int, ...]:
        """The channels of the stages that the neck reads, finest first."""
        return self.backbone_channels[self.finer_stages :]


class Part(nn.Module):
    """The base of backbones, necks, indicators, decoders, predictors and matchers."""

    name: ClassVar[str]
    """What chooses the part, as the `kind` of its section in the settings."""
    sort: ClassVar[str]
    """Which of the six it is. Its base class sets this."""

    class Options(Settings):
        """The keys that the part takes under `options`. Subclass it to add some."""

    def __init__(self, context: BuildContext, options: Any) -> None:
        """`options` is an instance of the part's `Options`, and is kept as `self.options`."""
        super().__init__()
        self.options = options

    def fold_norms(self) -> None:
        """Optional: bake norms into the float32 weights, when a model is loaded for prediction."""

    def fuse(self) -> None:
        """Optional: join layers into faster ones for prediction, once the weights have their final type."""


def _sections(architecture: Architecture) -> dict[str, PartSettings]:
    """The settings of each sort of part that an architecture has."""
    sections = {sort: getattr(architecture, section) for sort, section in SECTIONS.items()}
    return {sort: settings for sort, settings in sections.items() if settings is not None}


def part_class(sort: str, architecture: Architecture, registry: Registry) -> Any:
    """The class that an architecture chooses for one sort of part."""
    return registry.parts[sort].get(_sections(architecture)[sort].kind, f"model.{SECTIONS[sort]}.kind")


def _options(sort: str, architecture: Architecture, registry: Registry) -> Part.Options:
    given = _sections(architecture)[sort].options
    return validate(
        part_class(sort, architecture, registry).Options, given, f"model.{SECTIONS[sort]}.options"
    )


def build_part(sort: str, context: BuildContext) -> Any:
    architecture, registry = context.architecture, context.schema.registry
    return part_class(sort, architecture, registry)(context, _options(sort, architecture, registry))


def with_checked_options(architecture: Architecture, registry: Registry) -> Architecture:
    """An architecture with its parts' defaults written out, so that a later default cannot change a model."""
    sections = {}
    for sort, settings in _sections(architecture).items():
        options = _options(sort, architecture, registry).model_dump(mode="json")
        sections[SECTIONS[sort]] = settings.model_copy(update={"options": options})
    return architecture.model_copy(update=sections)


def part_providers(architecture: Architecture, registry: Registry) -> set[str]:
    """The plugins that supply an architecture's parts."""
    return {registry.parts[sort].plugins[settings.kind] for sort, settings in _sections(architecture).items()}
