"""`obj2seq.train`: from a command to the run that it starts or continues."""

import copy
from collections.abc import Iterable, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from torch import nn

from obj2seq.checkpoints.format import LAST, WEIGHTS, Scores, read_config
from obj2seq.checkpoints.freezing import trained_classes
from obj2seq.checkpoints.tensors import read_tensors
from obj2seq.core.network import Network
from obj2seq.engine.allocator import keep_freed_memory
from obj2seq.engine.processes import Processes, joined
from obj2seq.tasks.errors import UserError
from obj2seq.tasks.registry import Registry
from obj2seq.training.building import build_network
from obj2seq.training.callbacks.base import Callback
from obj2seq.training.callbacks.display import ProgressDisplay
from obj2seq.training.callbacks.trackers import Trackers
from obj2seq.training.callbacks.trial import SymmetryTrial
from obj2seq.training.data_checks import fit_to_data
from obj2seq.training.derived_recipe import derive_recipe
from obj2seq.training.folder import STATE, RunFolder, Start
from obj2seq.training.frozen import cache_frozen_detector, fuse_frozen_backbone
from obj2seq.training.identity import run_identity
from obj2seq.training.loadable import refuse_rebuilt
from obj2seq.training.loop import Loop
from obj2seq.training.overrides import Overrides, gather_overrides, starting_model
from obj2seq.training.plan import Plan
from obj2seq.training.run import Run
from obj2seq.training.samples import training_data
from obj2seq.training.schedule import Progress, Schedule
from obj2seq.training.setup import find_network, setup_of
from obj2seq.training.sources import Data, Sources, data_list, open_sources
from obj2seq.training.state import NETWORK, network_weights, restore_state
from obj2seq.training.trainer import Trainer, seed_torch
from obj2seq.training.validation import Validator

_FOR_BUILDING = ("model.", "tasks", "specs", "train.freeze", "train.head", "train.likeness")
"""How the keys begin of the settings that a network is built from."""


def _launcher_settings(processes: Processes) -> dict[str, Any]:
    launch, from_environment = processes.launch, processes.accelerator.gradient_accumulation_steps
    accumulation = launch.accumulation or (from_environment if from_environment > 1 else None)
    settings = {"train.accumulation": accumulation, "train.clip": launch.clip}
    return {key: value for key, value in settings.items() if value is not None}


def _adopt(module: Network, overrides: Overrides, sources: Sources, processes: Processes) -> Network:
    """A copy of the user's network, set up for this run."""
    for key in overrides.values:
        if key.startswith(_FOR_BUILDING):
            raise UserError(f"{key}: the network is built already. Give this to create_model.")
        if key.startswith("input") and len(module.members) > 1:
            raise UserError(f"{key}: would change what the network's kept classes give. Leave it out.")
    refuse_rebuilt(module)
    fit_to_data(module, sources)
    network = copy.deepcopy(module).cpu()
    setup = setup_of(network)
    setup.given = overrides.over(setup.given, setup.preset)
    setup.typed += overrides.values
    trained = set(trained_classes(network))
    setup.thresholds = {name: value for name, value in setup.thresholds.items() if name not in trained}
    sources = sources.after(setup.trained_on, setup.held_out, processes.note).spelled_as(network.schema.names)
    setup.recipe = derive_recipe(network, sources, processes.device, processes.count)
    return network


def _hand_back(module: Network, last: Path, processes: Processes) -> None:
    """Give the user's network the trained weights, with the input and the thresholds that belong to them."""
    module.load_state_dict(processes.from_main(lambda: read_tensors(last / WEIGHTS, "")[0]))
    config, setup = processes.from_main(lambda: read_config(last)[0]), setup_of(module)
    setup.thresholds = dict(config.thresholds)
    setup.recipe = setup.recipe.model_copy(update={"input": config.preprocessing})
    setup.given = setup.given | {"input": config.preprocessing.model_dump()}


def _new_start(
    model: str | Network,
    overrides: Overrides,
    sources: Sources,
    registry: Registry,
    processes: Processes,
    keep: bool,
) -> Start:
    if isinstance(model, Network):
        network = _adopt(model, overrides, sources, processes)
    else:
        device, count = processes.device, processes.count
        network = build_network(model, overrides, sources, registry, device, count, processes.note, keep)
    setup_of(network).record(sources)
    weights = {NETWORK + name: tensor for name, tensor in network.state_dict().items()}
    return Start(Plan.of(network), weights, Progress(seconds=setup_of(network).seconds))


def _restored_network(
    start: Start, overrides: Overrides, registry: Registry, folder: RunFolder, module: Network | None
) -> Network:
    """The plan's network with the start's weights. A copy of the user's `module` keeps their hooks."""
    plan = start.plan.model_copy(update={"recipe": overrides.adjust(start.plan.recipe)})
    return plan.network(network_weights(start.state), registry, folder.path / STATE, copy.deepcopy(module))


def _loop(
    network: Network,
    start: Start,
    sources: Sources,
    seed: int,
    processes: Processes,
    folder: RunFolder,
    callbacks: list[Callback],
) -> Loop:
    recipe, progress = setup_of(network).recipe, start.progress
    trainer = Trainer(network, processes, seed)
    fuse_frozen_backbone(network, processes.dtype)
    if recipe.train.repeats > 1:
        cache_frozen_detector(network, processes.count)
    if progress.step:
        restore_state(trainer, start.state, progress.loss_scale)
        processes.note(f"Continuing the run in {folder.path} from step {progress.step:,}.")
    start.state.clear()  # It is as large as four networks.

    history = start.plan.checkpoint
    sources = sources.after(history.trained_on, history.held_out).spelled_as(network.schema.names)
    data = training_data(network, sources, recipe, seed)
    data.repeat(recipe.train.repeats, recipe.train.batch_size)
    schedule = Schedule(recipe.train, len(data) * recipe.train.repeats, saved_at=progress.seconds)
    run = Run(folder.path, progress, data, processes, trainer, schedule)
    return Loop(run, Validator.of(network, sources, processes), folder, callbacks)


def _users_callbacks(given: Callback | Iterable[Callback], registry: Registry) -> list[Callback]:
    callbacks = [*registry.callbacks(), *(given if isinstance(given, Iterable) else [given])]
    for callback in callbacks:
        if not isinstance(callback, Callback):
            raise UserError(f"callbacks: {callback!r} is no instance of a subclass of obj2seq.Callback.")
    return callbacks


def train(
    data: Data | None,
    out: str | Path,
    model: str | Path | nn.Module | None = None,
    val: str | Path | None = None,
    tasks: str | Iterable[str] | None = None,
    epochs: int | None = None,
    minutes: float | None = None,
    seed: int = 0,
    settings: Mapping[str, Any] | Iterable[str] | None = None,
    run_file: str | Path | None = None,
    device: str | None = None,
    precision: str = "auto",
    plugins: Iterable[str | Path | object] = (),
    progress: bool = True,
    callbacks: Callback | Iterable[Callback] = (),
    keep: bool = False,
) -> Scores:
    """Train a model, and return its last checkpoint's scores. The same call again continues its run.

    Args:
        data: A folder, an annotation file or "scenes", or several of them, each perhaps as "DATA:WEIGHT".
        out: The run folder.
        model: A preset, by default "small"; anything that `load` takes, to train it further; or a network
            from `create_model`. Of that a copy is trained, and the network gets the weights at the end.
        val: Data to validate on, in place of the data's own split.
        tasks: Names of specs, or their files. By default the built-in ones that the data has labels for.
        epochs: How long to train. By default it depends on the data.
        minutes: Train by the clock instead. Validation and saving count.
        seed: Seeds the weights, the order and the augmentation.
        settings: Changes to the recipe, as `{"train.lr": 1e-4}` or `["train.lr=1e-4"]`.
        run_file: A YAML file of settings, which `settings` override.
        device, precision, plugins: As for `load`.
        progress: Whether to show progress on stderr.
        callbacks: Instances of `Callback`, besides those that plugins give.
        keep: Keep every class and field of a trained `model` exactly as it is, and add the data's. Otherwise
            data with classes to detect gives a model of that data's classes and fields only.

    >>> obj2seq.train(data="my-data", model="small", out="runs/mine")["detection"]["AP"]
    """
    module = None if model is None or isinstance(model, str | Path) else find_network(model)
    if module and (plugins or keep):
        raise UserError(
            f"{'keep' if keep else 'plugins'}: the network is built already. Give this to create_model."
        )
    registry = module.schema.registry if module else Registry(plugins)
    own_callbacks = _users_callbacks(callbacks, registry)
    keep_freed_memory()

    with joined(device, precision, training=True) as processes:
        from_launcher = _launcher_settings(processes)
        named, overrides = gather_overrides(run_file, settings, tasks, epochs, minutes, from_launcher)
        for key in (key for key, value in from_launcher.items() if overrides.values[key] != value):
            processes.note(f"--set {key} takes the place of the launcher's option for it.")
        out = Path(out).expanduser()
        origin = module or starting_model(model or named, out)
        sources = processes.main_first(lambda: open_sources(data_list(data), val, registry, processes.note))
        identity = run_identity(origin, overrides, sources, seed, keep, registry)
        folder = RunFolder(out, identity)

        def identity_under(plan: Plan) -> dict[str, Any]:
            as_then = sources.after(plan.checkpoint.trained_on, plan.checkpoint.held_out)
            return run_identity(origin, overrides, as_then, seed, keep, registry)

        def begin() -> Start | Scores:
            if (found := folder.claim(identity_under)) is not None:
                return found
            seed_torch(processes.device, seed)
            start = _new_start(origin, overrides, sources, registry, processes, keep)
            folder.begin(start.plan)
            return start

        with closing(folder):
            start = processes.from_main(begin)
            if isinstance(start, Start):
                network = _restored_network(start, overrides, registry, folder, module)
                display = [ProgressDisplay()] if progress and processes.is_main else []
                every_callback = [SymmetryTrial(), Trackers(), *display, *own_callbacks]
                scores = _loop(network, start, sources, seed, processes, folder, every_callback).to_the_end()
            else:
                processes.note(
                    f"The run in {folder.path} is already finished. Choose another --out to train anew."
                )
                scores = start
            if module:
                _hand_back(module, folder.path / LAST, processes)
                setup_of(module).record(sources)
            return scores
