"""What all ways of starting a run share: the steps from a network's first weights to its `Setup`."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from obj2seq.checkpoints import presets, transfer
from obj2seq.checkpoints.format import Checkpoint
from obj2seq.checkpoints.freezing import trained_classes
from obj2seq.core.network import Network
from obj2seq.training.derived_recipe import derive_recipe
from obj2seq.training.job import Job
from obj2seq.training.recipe import Recipe
from obj2seq.training.setup import Setup, attach, setup_of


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


def with_recipe(draft: Draft, base: Checkpoint | None, job: Job) -> Network:
    """The draft's network, with every setting chosen."""
    network = with_setup(draft, base, job.typed)
    setup = setup_of(network)
    setup.recipe = derive_recipe(network, job.sources, job.device, job.processes)
    setup.given = setup.given | {"input": setup.recipe.input.model_dump()}  # It belongs to the network now.
    return network
