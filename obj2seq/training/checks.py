"""Checking a network that is built already: that it suits some data, and that it can be loaded again."""

from obj2seq.checkpoints import format as checkpoints
from obj2seq.checkpoints.freezing import trained_classes
from obj2seq.core.network import Network
from obj2seq.data.split_checks import occurring_classes
from obj2seq.engine.terminal import note, some
from obj2seq.tasks.errors import UserError
from obj2seq.training.building import check_data
from obj2seq.training.setup import setup_of
from obj2seq.training.sources import Sources


def fit_to_data(network: Network, sources: Sources) -> None:
    """Refuse data whose classes a finished network has no place for, or that has faults."""
    sources = sources.spelled_as(network.schema.names, note)
    names = occurring_classes(sources.train)
    known, familiar = network.schema.index, setup_of(network).familiar
    categories = [category.name for table in sources.train for category in table.categories]
    if not any(name in known for name in categories):
        raise UserError(
            f"The data shares no class with the network, which has: {some(known)}. "
            "Give this data to create_model too."
        )
    if lacking := sorted({name for name in names if name not in known}):
        note(f"The network lacks these classes of the data, and does not learn them: {some(lacking)}.")
    if at_risk := [name for name in trained_classes(network) if name in familiar and name not in names]:
        note(
            f"The data has no example of these classes, so training will make them worse: {some(at_risk)}. "
            "Give this data to create_model, which drops them or, with keep=True, keeps them exactly."
        )
    check_data(sources, network.schema, note)


def refuse_rebuilt(network: Network) -> None:
    """A checkpoint holds settings and weights but no code, so modules that were exchanged would not load."""
    expected = checkpoints.blank_network(network.architecture, network.schema)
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
