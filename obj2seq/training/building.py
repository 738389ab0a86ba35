"""From a preset or a trained model, the data and the user's settings to a network that is ready to train."""

from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import torch

from obj2seq.checkpoints import locate, presets, prompts, transfer
from obj2seq.checkpoints.format import Checkpoint
from obj2seq.core.network import Network
from obj2seq.data.check import check_labels, open_problems
from obj2seq.data.images import find_range
from obj2seq.data.problems import refuse_fatal, summarise
from obj2seq.tasks.errors import UserError, unknown
from obj2seq.tasks.preflight import try_plugins
from obj2seq.tasks.registry import Registry
from obj2seq.tasks.resolve import resolve
from obj2seq.tasks.schema import Schema
from obj2seq.tasks.spec import DEFAULT_TASKS, TaskSpec
from obj2seq.training import defaults
from obj2seq.training.capacity import with_room
from obj2seq.training.labels import trainable_specs
from obj2seq.training.overrides import Overrides
from obj2seq.training.recipe import Recipe
from obj2seq.training.setup import Setup, attach, setup_of
from obj2seq.training.sources import Sources

Note = Callable[[str], None]


def _starting_point(model: str, registry: Registry) -> tuple[str, dict[str, Any], Checkpoint | None]:
    """The name and the settings of the preset, and the checkpoint if `model` is one."""
    if model in presets.names():
        return model, presets.read(model), None
    if Path(model).name == model and not Path(model).exists():
        raise UserError(
            f"--model: no such file or folder, and an {unknown('preset', model, presets.names())}"
        )
    base = locate.load(model, registry)
    own = {"model": base.network.architecture.model_dump(), "input": base.resize.model_dump()}
    return base.preset, presets.read(base.preset) | own, base


def _specs(recipe: Recipe, sources: Sources, registry: Registry, note: Note) -> list[TaskSpec]:
    specs = [registry.spec(recipe.specs.get(name, name)) for name in recipe.tasks or DEFAULT_TASKS]
    return trainable_specs(specs, bool(recipe.tasks), sources, registry, note)


def check_data(sources: Sources, schema: Schema, note: Note) -> None:
    """Raise what has to be fixed before training, and mention the rest."""
    try_plugins(schema, sources.train)
    problems = [problem for dataset in sources.datasets for problem in open_problems(dataset, schema)]
    problems += [problem for table in sources.train + sources.val for problem in check_labels(table, schema)]
    refuse_fatal(problems)
    for line in summarise(dict.fromkeys(problems)):
        note(line)


def _learns_classes(network: Network) -> bool:
    """False where only fields are trained, on a frozen detector."""
    in_predictor = set(network.predictor.parameters())
    return any(p.requires_grad and p not in in_predictor for p in network.parameters())


def _for_frozen_detector(network: Network, typed: Collection[str]) -> dict[str, Any]:
    """Changes to the augmentation where only fields are trained."""
    # No class can be mixed up, and each field's kind says whether it can be mirrored.
    changes: dict[str, Any] = {"flip": True}
    if field := transfer.only_trained_field(network):
        # An image without a label for the field teaches nothing. A term without `count` counts labels.
        terms = [name for name, (term, _) in network.schema.fields[field].terms.items() if term.count is None]
        changes |= {"at_least": {terms[0]: 1}} if terms else {}
    return {key: value for key, value in changes.items() if f"augment.{key}" not in typed}


def derive_recipe(network: Network, sources: Sources, device: torch.device, processes: int) -> Recipe:
    """The network's settings, with all that they leave out chosen for this data and these devices."""
    setup = setup_of(network)
    given = setup.given
    if not _learns_classes(network):
        given = presets.merge(given, {"augment": _for_frozen_detector(network, setup.typed)})
    statistics = defaults.DataStatistics.of(sources.train, network.schema)
    return defaults.complete(given, statistics, device, processes, setup.typed)


def _pixel_range(sources: Sources, note: Note) -> dict[str, Any]:
    found = find_range([table.paths[image] for table in sources.train for image in range(len(table))])
    if found is None:
        return {}
    scale = "each is scaled by its own range"
    if isinstance(found, tuple):
        scale = f"{found[0]:g} is taken as black and {found[1]:g} as white"
    note(f"The images have more than 8 bits, and {scale}. See input.pixel_range.")
    return {"pixel_range": found}


def _new_network(model: str, recipe: Recipe, schema: Schema) -> Network:
    if recipe.train.freeze not in ("auto", "nothing"):
        raise UserError(
            f"train.freeze: applies to a trained model, and '{model}' is a preset. "
            "To keep a pretrained backbone's first stages as they are, set model.backbone.frozen_stages."
        )
    network = Network(recipe.model, schema, pretrained=True)
    prompts.initialise(network)
    return network


def build_network(
    model: str,
    overrides: Overrides,
    sources: Sources | None,
    registry: Registry,
    device: torch.device,
    processes: int,
    note: Note,
) -> Network:
    """A network on the CPU, with its `Setup` for these devices. Only a trained model can do without data."""
    preset, settings, base = _starting_point(model, registry)
    given, typed = overrides.over(settings, preset), list(overrides.values)
    if sources is not None:
        sources = sources.after(base.trained_on, base.held_out, note) if base else sources
        specs = _specs(Recipe.model_validate(given), sources, registry, note)
        schema = resolve(specs, sources.train, registry, base.network.schema if base else None)
        check_data(sources, schema, note)
        given = with_room(given, sources.train, schema, typed, base is not None, note)
    elif base is not None and "tasks" not in typed:
        schema = base.network.schema
    else:
        raise UserError("Give `data`: the classes and the fields of a new model or task are read from it.")

    draft = Recipe.model_validate(given)
    if base is None:
        network = _new_network(model, draft, schema)
    else:
        network = transfer.extend(base.network, schema, draft.model, draft.train.freeze)
    learns_classes = _learns_classes(network)
    given |= {"model": network.architecture.model_dump()}
    if sources is not None and learns_classes and "input.pixel_range" not in typed:
        given = presets.merge(given, {"input": _pixel_range(sources, note)})

    setup = Setup(preset, Recipe.model_validate(given), given, typed)
    if base is not None:
        setup.inherited = transfer.inherited(base.network, network)
        setup.trained_on, setup.held_out = list(base.trained_on), list(base.held_out)
        setup.thresholds = {} if learns_classes else dict(base.thresholds)
    attach(network, setup)
    if sources is not None:
        setup.recipe = derive_recipe(network, sources, device, processes)
        setup.given = given | {"input": setup.recipe.input.model_dump()}  # It belongs to the network now.
    return network
