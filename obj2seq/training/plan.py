"""All that is decided when a run begins, as its folder stores it."""

from collections.abc import Mapping
from pathlib import Path

from torch import Tensor

from obj2seq.checkpoints.blank import blank_network
from obj2seq.checkpoints.format import Config, load_weights
from obj2seq.core.network import Network
from obj2seq.tasks.registry import Registry
from obj2seq.tasks.settings import Settings
from obj2seq.training.recipe import Recipe
from obj2seq.training.setup import Setup, attach, setup_of


class Plan(Settings):
    """A run that continues decides nothing anew, and needs no other model."""

    recipe: Recipe
    checkpoint: Config
    frozen: list[str]
    """The parameters that are not trained."""
    inherited: list[str] = []
    """The parameters that come from a trained model."""
    familiar: list[str] = []
    """The classes that start from a trained model's."""

    @classmethod
    def of(cls, network: Network) -> "Plan":
        setup = setup_of(network)
        return cls(
            recipe=setup.recipe,
            checkpoint=Config.of(setup.checkpoint(network)),
            frozen=[name for name, parameter in network.named_parameters() if not parameter.requires_grad],
            inherited=setup.inherited,
            familiar=setup.familiar,
        )

    def network(
        self, weights: Mapping[str, Tensor], registry: Registry, place: Path, blank: Network | None = None
    ) -> Network:
        """The network to train. A new run builds it as a continued one does, so the two cannot differ.

        The weights go into `blank` if it is given. `place` is where they come from, for messages.
        """
        config = self.checkpoint
        network = blank or blank_network(config.architecture, config.build_schema(registry, place.parent))
        load_weights(network, weights, place)
        frozen = set(self.frozen)
        for name, parameter in network.named_parameters():
            parameter.requires_grad_(name not in frozen)
        history = config.trained_on, config.held_out, config.thresholds
        setup = Setup(config.preset, self.recipe, self.recipe.model_dump(), [], self.inherited, *history)
        setup.familiar = self.familiar
        return attach(network, setup)
