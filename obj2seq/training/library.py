"""`create_model`, `create_loader` and `save`: with `create_optimizer`, the parts of a loop of one's own."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from torch import nn
from torch.utils.data import DataLoader

from obj2seq.checkpoints import format as checkpoints
from obj2seq.checkpoints.locate import RUN
from obj2seq.core.network import Network
from obj2seq.data.loaders import epoch_loader
from obj2seq.engine.device import choose_device
from obj2seq.engine.terminal import note, some
from obj2seq.tasks.errors import UserError
from obj2seq.tasks.registry import Registry
from obj2seq.training.building import build_network
from obj2seq.training.data_checks import fit_to_data
from obj2seq.training.derived_recipe import derive_recipe
from obj2seq.training.loadable import refuse_rebuilt
from obj2seq.training.overrides import gather_overrides, starting_model
from obj2seq.training.samples import training_data
from obj2seq.training.setup import find_network, setup_of
from obj2seq.training.sources import Data, data_list, open_sources
from obj2seq.training.workers import worker_count


def create_model(
    model: str | Path | None = None,
    data: Data | None = None,
    tasks: str | Iterable[str] | None = None,
    settings: Mapping[str, Any] | Iterable[str] | None = None,
    run_file: str | Path | None = None,
    plugins: Iterable[str | Path | object] = (),
    keep: bool = False,
) -> Network:
    """A plain `nn.Module` on the CPU, in training mode. Called on a batch, it gives its losses.

    New weights are drawn from torch's random numbers, so `torch.manual_seed` makes them repeatable. Settings
    that depend on the device are chosen for a GPU if there is one.

    Args:
        model: Whatever `--model` takes: a preset, by default "small", or a trained model.
        data: Where the classes and the fields are read from. A trained model needs none.
        tasks: Names of specs, or their files. By default the built-in ones that the data has labels for.
        settings: Changes to the recipe, as `{"model.width": 256}` or `["model.width=256"]`.
        run_file: A YAML file of settings, which `settings` override.
        plugins: As for `load`.
        keep: Freeze all that the trained model has, and add the data's classes and fields to it. Otherwise
            data with classes to detect gives a network of that data's classes and fields only.

    >>> network = obj2seq.create_model("small", data="my-data", tasks=["detection", "pose"])
    """
    named, overrides = gather_overrides(run_file, settings, tasks)
    registry = Registry(plugins)
    sources = None if data is None else open_sources(data_list(data), None, registry, note)
    name = starting_model(model or named)
    return build_network(name, overrides, sources, registry, choose_device(), 1, note, keep)


def create_loader(
    network: nn.Module, data: Data, batch_size: int | None = None, workers: int | None = None, seed: int = 0
) -> DataLoader[Any]:
    """A plain `DataLoader` of augmented training batches. Each pass over it is one epoch, in a new order.

    It leaves out the images that `train` would validate on, so `evaluate` gives an honest score afterwards.
    No trial is held here: images are mirrored or turned only if `augment.flip` or `augment.turn` is true.

    Args:
        network: From `create_model`. Its classes, its input size and its settings under `augment` apply.
        data: As for `train`.
        batch_size: The images of a batch in this process. By default `train.batch_size`.
        workers: Loader processes. By default they are chosen from the cores.
        seed: Seeds the order and the augmentation.

    >>> for batch in obj2seq.create_loader(network, "my-data", batch_size=8):
    ...     network(batch).total.backward()
    """
    inner, setup, device = find_network(network), setup_of(network), choose_device()
    sources = open_sources(data_list(data), None, inner.schema.registry, lambda remark: None)
    fit_to_data(inner, sources)
    sources = setup.record(sources).spelled_as(inner.schema.names)
    recipe = derive_recipe(inner, sources, device, 1)
    samples = training_data(inner, sources, recipe, seed)
    if workers is None:
        workers = worker_count(recipe.train.workers, device)
    return epoch_loader(samples, batch_size or recipe.train.batch_size, workers, pin=device.type == "cuda")


def save(network: nn.Module, folder: str | Path) -> None:
    """Write a checkpoint that `load`, `evaluate`, `export` and `--model` take.

    Args:
        network: From `create_model`, also inside DDP or an `AveragedModel`. Call this in one process only.
        folder: A new or empty folder, or an earlier checkpoint, which is replaced.

    >>> obj2seq.save(network, "runs/mine")
    """
    inner, path = find_network(network), Path(folder).expanduser()
    refuse_rebuilt(inner)
    own_files = (checkpoints.CONFIG, checkpoints.WEIGHTS, checkpoints.CARD, RUN)
    if (taken := [name for name in own_files if (path / name).exists()]) and not checkpoints.is_ours(path):
        raise UserError(f"{path}: holds {some(taken)}, and is no checkpoint of ours. Choose another folder.")
    checkpoints.save(setup_of(inner).checkpoint(inner), path)
