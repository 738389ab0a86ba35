"""What all ways of starting a run share: the command, and the steps from a network to its `Setup`."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any

import torch

from obj2seq.checkpoints import presets, transfer
from obj2seq.checkpoints.format import Checkpoint
from obj2seq.checkpoints.freezing import trained_classes
from obj2seq.checkpoints.importers.published import FINE_TUNE
from obj2seq.checkpoints.keeping import is_light
from obj2seq.core.branches import MULTIPLE
from obj2seq.core.network import Network
from obj2seq.data.images import find_range
from obj2seq.data.loader import TrainingData
from obj2seq.data.unlabelled import Unlabelled, presences
from obj2seq.tasks.registry import Registry
from obj2seq.tasks.resize import PixelRange, Resize
from obj2seq.training import defaults
from obj2seq.training.frozen import is_detector_frozen
from obj2seq.training.overrides import Overrides
from obj2seq.training.recipe import Recipe, nest
from obj2seq.training.setup import Setup, attach, setup_of
from obj2seq.training.sources import Sources

Note = Callable[[str], None]

_REPEATS = 3
_FIELD_RATE = 2e-3  # The preset's own rate suits a detector that is trained too.


@dataclass(frozen=True)
class Job:
    """What a user asks for, and where it is to run."""

    overrides: Overrides
    sources: Sources
    registry: Registry
    device: torch.device
    processes: int
    note: Note

    @property
    def typed(self) -> list[str]:
        return list(self.overrides.values)


@dataclass(frozen=True)
class Draft:
    """A network with its first weights."""

    network: Network
    preset: str
    given: dict[str, Any]  # the preset's and the user's settings
    inherited: Collection[str] = ()  # the tensors that come from a trained model
    origins: transfer.Origins = field(default_factory=dict)


def own_settings(base: Checkpoint) -> dict[str, Any]:
    """The settings with which a trained model goes on."""
    own = {"model": base.network.architecture.model_dump(), "input": base.resize.model_dump()}
    return presets.read(base.preset) | own


def scaled_input(resize: Resize, scale: float) -> Resize:
    """The input as a branch with this `scale` sees it."""
    if scale == 1 or resize.size is None:
        return resize
    return resize.with_size(round(resize.size * scale)).model_copy(update={"multiple": MULTIPLE})


def _for_frozen_detector(network: Network, typed: Collection[str]) -> dict[str, Any]:
    """Changes to the augmentation where only fields are trained."""
    # No class can be mixed up, and each field's kind says whether it can be mirrored.
    changes: dict[str, Any] = {"flip": True}
    if name := transfer.only_trained_field(network):
        # An image without a label for the field teaches nothing. A term without `count` counts labels.
        terms = [own for own, (term, _) in network.schema.fields[name].terms.items() if term.count is None]
        changes |= {"at_least": {terms[0]: 1}} if terms else {}
    return {key: value for key, value in changes.items() if f"augment.{key}" not in typed}


def _for_large_frozen_detector(given: dict[str, Any], setup: Setup) -> dict[str, Any]:
    """On a CPU it takes most of a step's time, so a run by the clock gets more steps from each batch."""
    changes: dict[str, Any] = {}
    if given.get("train", {}).get("minutes") and setup.preset == FINE_TUNE:
        changes = {"train.repeats": _REPEATS, "train.lr": _FIELD_RATE}
    return {key: value for key, value in changes.items() if key not in setup.typed}


def derive_recipe(network: Network, sources: Sources, device: torch.device, processes: int) -> Recipe:
    """The network's settings, with all that they leave out chosen for this data and these devices."""
    setup = setup_of(network)
    given = setup.given
    if not trained_classes(network):
        given = presets.merge(given, {"augment": _for_frozen_detector(network, setup.typed)})
    if device.type == "cpu" and is_detector_frozen(network) and not is_light(network):
        given = presets.merge(given, nest(_for_large_frozen_detector(given, setup)))
    statistics = defaults.DataStatistics.of(sources.train, network.schema)
    recipe = defaults.complete(given, statistics, device, processes, setup.typed, network.training_scale)
    presences(recipe.train.unlabelled, network.schema.names)  # which refuses unknown names
    return recipe


def training_data(network: Network, sources: Sources, recipe: Recipe, seed: int) -> TrainingData:
    """The samples that a network learns from. `sources` must be spelled as its classes are."""
    schema, settings = network.schema, recipe.train
    familiar = setup_of(network).familiar
    unlabelled = Unlabelled.of(
        settings.unlabelled, sources.train, schema.names, familiar, settings.batch_size
    )
    resize = scaled_input(recipe.input, network.training_scale)
    return TrainingData(
        sources.train,
        sources.weights,
        schema,
        resize,
        recipe.augment,
        seed,
        unlabelled,
        settings.teacher_weight,
    )


def data_range(sources: Sources) -> PixelRange:
    """The values that are black and white in the training images, if those have more than 8 bits."""
    return find_range([table.paths[image] for table in sources.train for image in range(len(table))])


def describe_range(pixel_range: PixelRange) -> str:
    if isinstance(pixel_range, tuple):
        return f"{pixel_range[0]:g} is taken as black and {pixel_range[1]:g} as white"
    return (
        "the whole range of their type is used"
        if pixel_range == "full"
        else "each is scaled by its own range"
    )


def with_setup(draft: Draft, base: Checkpoint | None, typed: list[str]) -> Network:
    """The draft's network, with the settings that do not depend on data."""
    network = draft.network
    given = draft.given | {"model": network.architecture.model_dump()}
    setup = Setup(draft.preset, Recipe.model_validate(given), given, typed)
    if base is not None:
        inherited, trained = set(draft.inherited), set(trained_classes(network))
        setup.inherited = [name for name, _ in network.named_parameters() if name in inherited]
        setup.trained_on, setup.held_out = list(base.trained_on), list(base.held_out)
        setup.familiar = list(draft.origins)
        kept = {name: origin for name, origin in draft.origins.items() if name not in trained}
        setup.thresholds = {
            name: base.thresholds[old] for name, old in kept.items() if old in base.thresholds
        }
    return attach(network, setup)


def ready(draft: Draft, base: Checkpoint | None, job: Job) -> Network:
    """The draft's network, with every setting chosen."""
    network = with_setup(draft, base, job.typed)
    setup = setup_of(network)
    setup.recipe = derive_recipe(network, job.sources, job.device, job.processes)
    setup.given = setup.given | {"input": setup.recipe.input.model_dump()}  # It belongs to the network now.
    return network
