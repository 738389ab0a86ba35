"""What a new run will train: its recipe, its tasks and its first weights."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from torch import Tensor

from obj2seq.checkpoints import locate, presets, prompts, transfer
from obj2seq.checkpoints.format import Checkpoint, Config
from obj2seq.core.network import Network
from obj2seq.data.check import check_labels, open_problems
from obj2seq.data.dataset import refuse_fatal, summarise
from obj2seq.engine.processes import Processes
from obj2seq.engine.terminal import some
from obj2seq.tasks.errors import UserError, unknown
from obj2seq.tasks.registry import Registry
from obj2seq.tasks.resolve import labelled_classes, resolve
from obj2seq.tasks.settings import Settings
from obj2seq.tasks.spec import DEFAULT_TASKS, TaskSpec
from obj2seq.training import defaults
from obj2seq.training.capacity import with_room
from obj2seq.training.learner import NETWORK, seed_torch
from obj2seq.training.recipe import Overrides, Recipe
from obj2seq.training.sources import Sources


class Plan(Settings):
    """All that was decided when a run began. A resume decides nothing anew, and needs no other model."""

    recipe: Recipe
    checkpoint: Config
    frozen: list[str]
    """The parameters that are not trained."""
    inherited: list[str] = []
    """The parameters that come from a trained model."""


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


def _specs(recipe: Recipe, sources: Sources, registry: Registry) -> list[TaskSpec]:
    specs = [registry.spec(recipe.specs.get(name, name)) for name in recipe.tasks or DEFAULT_TASKS]
    if recipe.tasks:
        return specs
    if specs := [spec for spec in specs if labelled_classes(spec, sources.train, registry)]:
        return specs
    raise UserError(
        f"--data: it has no labels for any of {', '.join(DEFAULT_TASKS)}. Name a spec with --tasks."
    )


def _on_useful_images(recipe: Recipe, network: Network) -> Recipe:
    """Where one field is all that learns, an image that has no label for it teaches nothing."""
    field = transfer.only_trained_field(network)
    for name, (term, _) in network.schema.fields[field].terms.items() if field else ():
        if term.count is None:  # It counts the objects that have a label.
            augment = recipe.augment.model_copy(update={"at_least": {name: 1}})
            return recipe.model_copy(update={"augment": augment})
    return recipe


def make_plan(
    model: str,
    overrides: Overrides,
    sources: Sources,
    seed: int,
    registry: Registry,
    processes: Processes,
    note: Callable[[str], None],
) -> tuple[Plan, dict[str, Tensor]]:
    """The plan, and the first weights under the names that a saved state gives them."""
    seed_torch(processes.device, seed)
    preset, settings, base = _starting_point(model, registry)
    given = overrides.over(settings, preset)
    specs = _specs(Recipe.model_validate(given), sources, registry)
    schema = resolve(specs, sources.train, registry, base.network.schema if base else None)
    problems = [problem for dataset in sources.datasets for problem in open_problems(dataset, schema)]
    problems += [problem for table in sources.train + sources.val for problem in check_labels(table, schema)]
    refuse_fatal(problems)
    for line in summarise(dict.fromkeys(problems)):
        note(line)

    census = defaults.Census.of(sources.train, schema)
    given = with_room(given, sources.train, schema, overrides.values, base is not None, note)
    recipe = defaults.complete(given, census, processes.device, processes.count)
    if census.sided and "augment.flip" not in overrides.values:
        note(f"Images are not mirrored, to keep these classes true: {some(census.sided)}. See augment.flip.")
    if base:
        network = transfer.extend(base.network, schema, recipe.model, recipe.train.freeze)
        if "augment.at_least" not in overrides.values:
            recipe = _on_useful_images(recipe, network)
    elif recipe.train.freeze not in ("auto", "nothing"):
        raise UserError(
            f"train.freeze: applies to a trained model, and '{model}' is a preset. "
            "To keep a pretrained backbone's first stages as they are, set model.backbone.frozen_stages."
        )
    else:
        network = Network(recipe.model, schema, pretrained=True)
        prompts.initialise(network)
    trained_on = dict.fromkeys([*(base.trained_on if base else ()), *sources.fingerprints])
    plan = Plan(
        recipe=recipe.model_copy(update={"model": network.architecture}),
        checkpoint=Config.of(Checkpoint(network, recipe.input, preset, trained_on=list(trained_on))),
        frozen=[name for name, parameter in network.named_parameters() if not parameter.requires_grad],
        inherited=transfer.inherited(base.network, network) if base else [],
    )
    return plan, {NETWORK + name: tensor for name, tensor in network.state_dict().items()}
