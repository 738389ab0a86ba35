"""`obj2seq.train`: from a command to the run that it starts or continues."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from obj2seq.checkpoints import presets
from obj2seq.checkpoints.format import Scores, blank_network, load_weights
from obj2seq.checkpoints.locate import is_hub_id
from obj2seq.core.network import Network
from obj2seq.data.loader import TrainingData
from obj2seq.data.splits import fingerprint
from obj2seq.engine.allocator import keep_freed_memory
from obj2seq.engine.processes import Processes, joined
from obj2seq.inference.options import split_names
from obj2seq.tasks.hooks import PROJECT
from obj2seq.tasks.registry import Registry
from obj2seq.training.display import Display
from obj2seq.training.folder import STATE, RunFolder, Start
from obj2seq.training.learner import NETWORK, Learner
from obj2seq.training.loop import Loop
from obj2seq.training.plan import make_plan
from obj2seq.training.recipe import ADJUSTABLE, Overrides, parse_settings, read_run_file
from obj2seq.training.schedule import Progress
from obj2seq.training.sources import Sources, open_sources
from obj2seq.training.validation import Validator

DEFAULT_PRESET = "small"


def _identity(
    model: str, overrides: Overrides, sources: Sources, seed: int, registry: Registry
) -> dict[str, Any]:
    """What makes two commands the same run. Data and specs count by their content, wherever they lie."""
    settings = {key: value for key, value in overrides.values.items() if key not in ADJUSTABLE}

    def content(name: str) -> Any:
        is_users = Path(name).expanduser().is_file() or registry.specs.plugins.get(name, PROJECT) != PROJECT
        return registry.spec(name).model_dump(exclude_defaults=True) if is_users else name

    if isinstance(tasks := settings.get("tasks"), str | list):
        settings["tasks"] = list(map(content, split_names(tasks)))
    if isinstance(specs := settings.get("specs"), dict):
        settings["specs"] = {task: content(str(name)) for task, name in specs.items()}
    # A run goes on without the model that it started from, which may have been deleted since.
    path = Path(model).expanduser()
    is_local = model not in presets.names() and not is_hub_id(path)
    return {
        "model": str(path.resolve()) if is_local else model,
        "data": sources.fingerprints,
        "weights of the data": sources.weights,
        "validation data": list(map(fingerprint, sources.val)),
        "seed": seed,
        **{key: value for key, value in settings.items() if value is not None or "train." not in key},
    }


def _network(start: Start, registry: Registry, out: Path) -> Network:
    """A new run builds its network as a resumed one does, so that the two cannot differ."""
    config = start.plan.checkpoint
    network = blank_network(config.architecture, config.build_schema(registry, out))
    weights = {
        name.removeprefix(NETWORK): value for name, value in start.state.items() if name.startswith(NETWORK)
    }
    load_weights(network, weights, out / STATE)
    frozen = set(start.plan.frozen)
    for name, parameter in network.named_parameters():
        parameter.requires_grad_(name not in frozen)
    return network


def _loop(
    start: Start,
    sources: Sources,
    seed: int,
    registry: Registry,
    processes: Processes,
    folder: RunFolder,
    display: Display,
) -> Loop:
    recipe, progress = start.plan.recipe, start.progress
    network = _network(start, registry, folder.path)
    schema = network.schema
    learner = Learner(network, recipe.train, processes, seed, start.plan.inherited)
    if progress.step:
        learner.restore(start.state, progress.loss_scale)
        display.note(f"Continuing the run in {folder.path} from step {progress.step:,}.")
    start.state.clear()  # It is as large as four networks.
    data = TrainingData(sources.train, sources.weights, schema, recipe.input, recipe.augment, seed)
    length = f"{recipe.train.epochs} epochs" if recipe.train.epochs else f"{recipe.train.minutes:g} minutes"
    display.status(
        f"Training {', '.join(task.name for task in schema.tasks)} on {len(data):,} images of "
        f"{len(schema.names):,} classes for {length}: size {recipe.input.size or 'original'}, "
        f"batch {recipe.train.batch_size}, {str(processes.dtype).removeprefix('torch.')} "
        f"on {processes.device.type}, {processes.count} process{'es' * (processes.count > 1)}."
    )
    if start.plan.inherited and start.plan.frozen:
        sizes = [
            sum(p.numel() for p in network.parameters() if p.requires_grad is on) for on in (True, False)
        ]
        display.status(f"{sizes[0]:,} weights are trained; {sizes[1]:,} stay as they are (see train.freeze).")
    validator = Validator(sources.val, schema, registry, processes)
    return Loop(start.plan, progress, learner, data, validator, folder, display)


def train(
    data: str | Path | Sequence[str | Path] | None,
    out: str | Path,
    model: str | Path | None = None,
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
) -> Scores:
    """Train a model, and return its last checkpoint's scores. The same call again continues its run.

    Args:
        data: A folder, an annotation file or "scenes", or several of them, each perhaps as "DATA:WEIGHT".
        out: The run folder.
        model: A preset, by default "small", or anything that `load` takes, to train it further.
        val: Data to validate on, in place of the data's own split.
        tasks: Names of specs, or their files. By default the built-in ones that the data has labels for.
        epochs: How long to train. By default it depends on the data.
        minutes: Train by the clock instead. Validation and saving count.
        seed: Seeds the weights, the order and the augmentation.
        settings: Changes to the recipe, as `{"train.lr": 1e-4}` or `["train.lr=1e-4"]`.
        run_file: A YAML file of settings, which `settings` override.
        device, precision, plugins: As for `load`.
        progress: Whether to show progress on stderr.

    >>> obj2seq.train(data="my-data", model="small", out="runs/mine")["detection"]["AP"]
    """
    named, from_file = read_run_file(Path(run_file).expanduser()) if run_file else (None, {})
    origin = str(model or named or DEFAULT_PRESET)
    options = {"train.epochs": epochs, "train.minutes": minutes, "tasks": tasks and split_names(tasks)}
    overrides = Overrides.of(
        {
            str(run_file): from_file,
            "--set": settings if isinstance(settings, Mapping) else parse_settings(settings or ()),
            "the command": {key: value for key, value in options.items() if value is not None},
        }
    )
    listed = [data] if isinstance(data, str | Path) else data or []
    registry = Registry(plugins)
    keep_freed_memory()

    with joined(device, precision, training=True) as processes:
        display = Display(processes.is_main, progress)
        sources = processes.main_first(lambda: open_sources(listed, val, registry, display.note))
        folder = RunFolder(Path(out).expanduser(), _identity(origin, overrides, sources, seed, registry))

        def begin() -> Start | Scores:
            if (found := folder.claim()) is not None:
                return found
            plan, weights = make_plan(origin, overrides, sources, seed, registry, processes, display.note)
            folder.begin(plan)
            return Start(plan, weights, Progress())

        with closing(folder):
            start = processes.from_main(begin)
            if not isinstance(start, Start):
                display.note(
                    f"The run in {folder.path} is already finished. Choose another --out to train anew."
                )
                return start
            plan = start.plan.model_copy(update={"recipe": overrides.adjust(start.plan.recipe)})
            return _loop(replace(start, plan=plan), sources, seed, registry, processes, folder, display).run()
