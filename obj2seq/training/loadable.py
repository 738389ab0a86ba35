"""Checking that a checkpoint of a network could be loaded again."""

from obj2seq.checkpoints.blank import blank_network
from obj2seq.core.network import Network
from obj2seq.tasks.errors import UserError


def refuse_rebuilt(network: Network) -> None:
    """A checkpoint holds settings and weights but no code, so modules that were exchanged would not load."""
    expected = blank_network(network.architecture, network.schema)
    layouts = [
        {name: type(module).__qualname__ for name, module in each.named_modules()}
        | {name: tensor.shape for name, tensor in each.state_dict().items()}
        for each in (network, expected)
    ]
    changed = [name for name in layouts[0] | layouts[1] if layouts[0].get(name) != layouts[1].get(name)]
    if changed:
        raise UserError(
            f"The network's '{changed[0]}' is not what its settings build, so a checkpoint of it could not "
            "be loaded. Register the module as a part in a plugin, and choose it in the settings "
            "(see docs/parts.md)."
        )
