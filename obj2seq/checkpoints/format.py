"""Our checkpoint: a folder with `config.json`, `model.safetensors` and a model card."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field
from torch import Tensor, nn

from obj2seq.checkpoints.blank import blank_network
from obj2seq.checkpoints.card import model_card
from obj2seq.checkpoints.files import write_files
from obj2seq.checkpoints.migrations import upgrade_config, upgrade_tensor_name
from obj2seq.checkpoints.tensors import encode_tensors, read_tensors
from obj2seq.core.config import Architecture
from obj2seq.core.network import Network
from obj2seq.core.part import with_checked_options
from obj2seq.tasks.errors import UserError
from obj2seq.tasks.registry import Registry
from obj2seq.tasks.resize import Resize
from obj2seq.tasks.schema import ModelClass, Schema
from obj2seq.tasks.settings import Settings, validate
from obj2seq.tasks.spec import TaskSpec

FORMAT = "obj2seq"
VERSION = 2
CONFIG = "config.json"
WEIGHTS = "model.safetensors"
CARD = "README.md"
LAST = "last"
"""The checkpoint that a run folder stands for."""

_REPLACE = "Copy or download the checkpoint again."

Scores = dict[str, dict[str, float]]
"""Figures by task, each task's headline first."""


@dataclass(frozen=True)
class Checkpoint:
    """A network, and what it takes to use it and to train it further."""

    network: Network
    resize: Resize
    preset: str = "small"  # whose augmentation and training settings suit further training
    scores: Scores = field(default_factory=dict)  # on the validation images of its run
    trained_on: Sequence[str] = ()  # fingerprints of the tables that it has learned from
    held_out: Sequence[str] = ()  # identities of the images that its runs set aside for validation
    thresholds: Mapping[str, float] = field(default_factory=dict)  # by class, chosen on validation images


class Config(Settings):
    """The content of `config.json`."""

    format: str = FORMAT
    format_version: int = VERSION
    preset: str
    architecture: Architecture
    preprocessing: Resize
    classes: list[ModelClass]
    tasks: list[TaskSpec]
    plugins: list[str]
    """The packages and files that provide its parts, kinds, terms and metrics. They are named, never run."""
    scores: Scores = {}
    trained_on: list[str] = []
    held_out: list[str] = []
    thresholds: dict[str, Annotated[float, Field(ge=0, le=1)]] = {}

    @classmethod
    def of(cls, checkpoint: Checkpoint) -> "Config":
        schema = checkpoint.network.schema
        return cls(
            preset=checkpoint.preset,
            architecture=checkpoint.network.architecture,
            preprocessing=checkpoint.resize,
            classes=schema.classes,
            tasks=schema.tasks,
            plugins=checkpoint.network.plugins,
            scores=checkpoint.scores,
            trained_on=list(checkpoint.trained_on),
            held_out=list(checkpoint.held_out),
            thresholds=dict(checkpoint.thresholds),
        )

    def with_network(self, network: Network) -> Checkpoint:
        return Checkpoint(
            network,
            self.preprocessing,
            self.preset,
            self.scores,
            self.trained_on,
            self.held_out,
            self.thresholds,
        )

    def build_schema(self, registry: Registry, place: Path) -> Schema:
        try:
            for own in (self.architecture, *(branch.architecture for branch in self.architecture.branches)):
                with_checked_options(own, registry)
            for metric in (metric for task in self.tasks for metric in task.metrics or []):
                registry.metrics.get(metric, str(place))
            return Schema(self.classes, self.tasks, registry)
        except UserError as error:
            fixes = [
                f"pass `--plugin {name}` (in Python, `plugins=[...]`)"
                if name.endswith(".py")
                else f"install the package '{name}'"
                for name in self.plugins
                if name not in registry.plugins
            ]
            if not fixes:
                raise
            raise UserError(f"{place}: this model needs a plugin: {', and '.join(fixes)}.") from error


def load_weights(module: nn.Module, weights: Mapping[str, Tensor], place: Path) -> None:
    try:
        module.load_state_dict(weights)
    except RuntimeError as error:
        reason = " ".join(str(error).split()[5:40])
        raise UserError(f"{place}: the weights do not fit the model: {reason} ... {_REPLACE}") from error


def checkpoint_files(checkpoint: Checkpoint, folder: Path) -> dict[Path, bytes]:
    """A checkpoint's files. The config comes last, since it is what makes a folder a checkpoint."""
    network = checkpoint.network
    return {
        folder / WEIGHTS: encode_tensors(network.state_dict()),
        folder / CARD: model_card(network, checkpoint.resize, checkpoint.scores).encode(),
        folder / CONFIG: Config.of(checkpoint).model_dump_json(indent=2).encode() + b"\n",
    }


def save(checkpoint: Checkpoint, folder: str | Path) -> None:
    """Write a checkpoint. A failure leaves the folder's earlier one whole."""
    write_files(checkpoint_files(checkpoint, Path(folder)))


def read_json(path: Path, advice: str = _REPLACE) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise UserError(f"{path}: unreadable or damaged ({error}). {advice}") from error
    if not isinstance(content, dict):
        raise UserError(f"{path}: damaged: it holds no JSON object. {advice}")
    return content


def is_ours(folder: Path) -> bool:
    return (folder / CONFIG).is_file() and read_json(folder / CONFIG).get("format") == FORMAT


def read_config(folder: Path) -> tuple[Config, int]:
    """A checkpoint's config in today's format, and the version that it is stored in."""
    content = read_json(folder / CONFIG)
    version: Any = content.get("format_version")
    if version not in range(1, VERSION + 1):
        raise UserError(
            f"{folder / CONFIG}: its format version is {version}, and this Obj2Seq reads up to {VERSION}. "
            "Upgrade Obj2Seq."
        )
    return validate(Config, upgrade_config(content), str(folder / CONFIG)), version


def read(folder: Path, registry: Registry) -> Checkpoint:
    """Read a checkpoint folder of ours. It runs no code from the folder and downloads nothing."""
    config, version = read_config(folder)
    schema = config.build_schema(registry, folder)
    weights, _ = read_tensors(folder / WEIGHTS, _REPLACE)
    if version == 1:
        weights = {upgrade_tensor_name(name): tensor for name, tensor in weights.items()}
    network = blank_network(config.architecture, schema)
    load_weights(network, weights, folder / WEIGHTS)
    return config.with_network(network.eval())
