"""What a trainable network carries beside its weights, so that the other parts can be made from it alone."""

from dataclasses import dataclass, field
from typing import Any

from torch import nn

from obj2seq.checkpoints.format import Checkpoint
from obj2seq.core.network import Network
from obj2seq.tasks.errors import UserError
from obj2seq.training.recipe import Recipe
from obj2seq.training.sources import Sources
from obj2seq.training.unused_parameters import reach_every_parameter


@dataclass
class Setup:
    """How a network is to be trained, and what it has been through. It is the attribute `network.setup`."""

    preset: str
    recipe: Recipe
    """Every setting, the derived ones included."""
    given: dict[str, Any]
    """The preset's and the user's settings alone, from which `train` derives the rest for its own data."""
    typed: list[str]
    """The dotted keys among those that the user gave."""
    inherited: list[str] = field(default_factory=list)
    """The parameters that come from a trained model."""
    trained_on: list[str] = field(default_factory=list)
    held_out: list[str] = field(default_factory=list)
    thresholds: dict[str, float] = field(default_factory=dict)
    """Those that hold for its weights: a frozen detector's, and what `train` has chosen."""
    familiar: list[str] = field(default_factory=list)
    """The classes that start from a trained model's."""
    seconds: float = 0.0
    """What choosing between two heads took. It counts as part of the run."""

    def record(self, sources: Sources) -> Sources:
        """Note that the network learns from this data. It is returned split as its history demands."""
        sources = sources.after(self.trained_on, self.held_out)
        self.trained_on, self.held_out = list(sources.trained_on), list(sources.held_out)
        return sources

    def checkpoint(self, network: Network) -> Checkpoint:
        resize = self.recipe.input
        return Checkpoint(network, resize, self.preset, {}, self.trained_on, self.held_out, self.thresholds)


def attach(network: Network, setup: Setup) -> Network:
    """Make a network ready to be trained."""
    if not hasattr(network, "setup"):
        network.register_forward_hook(reach_every_parameter)
    network.setup = setup  # type: ignore[assignment]
    return network.train()


def find_network(module: nn.Module) -> Network:
    """The network of `create_model`, also inside DDP, `torch.compile` or an `AveragedModel`."""
    for inner in module.modules() if isinstance(module, nn.Module) else ():
        if isinstance(inner, Network) and hasattr(inner, "setup"):
            return inner
    raise UserError(
        f"Expected a network from obj2seq.create_model, not this {type(module).__name__}. To train a saved "
        "model further, give its folder to create_model: `load` fuses a model for prediction."
    )


def setup_of(module: nn.Module) -> Setup:
    return find_network(module).setup  # type: ignore[return-value]
