"""Checking, before the first step, that the data can be trained on."""

from obj2seq.checkpoints.freezing import trained_classes
from obj2seq.core.network import Network
from obj2seq.data.label_checks import check_labels, open_problems
from obj2seq.data.problems import refuse_fatal, summarise
from obj2seq.data.split_checks import occurring_classes
from obj2seq.engine.terminal import note, some
from obj2seq.tasks.errors import UserError
from obj2seq.tasks.preflight import try_plugins
from obj2seq.tasks.schema import Schema
from obj2seq.training.job import Note
from obj2seq.training.setup import setup_of
from obj2seq.training.sources import Sources


def check_data(sources: Sources, schema: Schema, note: Note) -> None:
    """Raise what has to be fixed before training, and mention the rest."""
    try_plugins(schema, sources.train)
    problems = [problem for dataset in sources.datasets for problem in open_problems(dataset, schema)]
    problems += [problem for table in sources.train + sources.val for problem in check_labels(table, schema)]
    refuse_fatal(problems)
    for line in summarise(dict.fromkeys(problems)):
        note(line)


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
