"""A run's settings, and how they are put together: the preset, then the run file, then `--set`."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from pydantic import BaseModel, BeforeValidator, Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from obj2seq.checkpoints.presets import merge
from obj2seq.checkpoints.transfer import Freeze
from obj2seq.core.config import Architecture
from obj2seq.data.augment import Augment
from obj2seq.inference.options import split_names
from obj2seq.tasks.errors import UserError, unknown
from obj2seq.tasks.resize import Resize
from obj2seq.tasks.settings import Settings, parse_yaml, read_yaml, validate

Positive = Annotated[float, Field(gt=0)]
Share = Annotated[float, Field(ge=0, le=1)]
Decay = Annotated[float, Field(ge=0, lt=1)]
Names = Annotated[
    list[str], BeforeValidator(lambda typed: split_names(typed) if isinstance(typed, str) else typed)
]


class Training(Settings):
    """How long and how fast a network learns."""

    epochs: PositiveInt | None = None
    minutes: Positive | None = None
    """Train by the clock, in place of `epochs`. Validation and saving count."""
    batch_size: PositiveInt = 16
    """Images a step, over all processes and micro-batches."""
    optimiser: Literal["adamw", "muon"] = "adamw"
    """`muon` updates the matrices that start from scratch with Muon, and all else with AdamW."""
    lr: Positive = 2e-4
    backbone_lr_factor: NonNegativeFloat = 0.1
    sampling_lr_factor: NonNegativeFloat = 0.1
    """For the layers that choose where attention samples."""
    inherited_lr_factor: NonNegativeFloat = 1
    """For the weights that come from a trained model."""
    freeze: Freeze = "auto"
    """What of a trained model is not trained further."""
    weight_decay: NonNegativeFloat = 1e-4
    betas: tuple[Decay, Decay] = (0.9, 0.999)
    clip: NonNegativeFloat = 0.1
    """The greatest norm of the gradient; 0 turns clipping off."""
    warmup: Decay = 0.03
    """The share of the run over which the learning rate rises."""
    schedule: Literal["cosine", "linear", "step", "constant"] = "cosine"
    hold: Decay = 0.0
    """Schedules cosine and linear: the share of the run after which the rate starts to fall."""
    final_lr_factor: Share = 0.01
    """Schedules cosine and linear: where the rate ends."""
    drop_at: Share = 0.8
    """Schedule step: the share of the run after which the rate is a tenth."""
    ema: Decay = 0.9998
    """The decay that the weight average rises to; 0 turns averaging off."""
    late_share: Share = 0.1
    """The last share of the run, in which augmentation is milder."""

    accumulation: PositiveInt | None = None
    """Micro-batches a step in each process. Left out: Accelerate's setting."""
    workers: NonNegativeInt | None = None
    """Loader processes of each training process. Left out: chosen from the cores."""
    validation_share: Decay = 0.08
    """The most of the time that validating before the end may take; 0 turns it off."""
    save_minutes: NonNegativeFloat = 5
    """The longest time between two saves."""
    trackers: Names = []
    """Any of Accelerate's, such as tensorboard, wandb or mlflow."""


ADJUSTABLE = tuple(
    f"train.{key}" for key in ("accumulation", "workers", "validation_share", "save_minutes", "trackers")
)
"""The settings that say how a run is carried out rather than what it learns. A resume may change them."""


class Recipe(Settings):
    """All the settings of a run. Presets and run files have these keys."""

    model: Architecture
    input: Resize = Resize()
    augment: Augment = Augment()
    train: Training = Training()
    tasks: Names | None = None
    """Names of specs, or their files. Left out: the usual ones that the data has labels for."""
    specs: dict[str, str] = {}
    """Which spec a name in `tasks` stands for, where not the one of that name."""


def _keys(model: type[BaseModel], prefix: str = "") -> Iterator[tuple[str, bool]]:
    """Every dotted key, and whether it is a section of further keys."""
    for name, field in model.model_fields.items():
        choices = (field.annotation, *get_args(field.annotation))
        sections = [one for one in choices if isinstance(one, type) and issubclass(one, BaseModel)]
        yield prefix + name, bool(sections)
        for section in sections:
            yield from _keys(section, f"{prefix}{name}.")


def _unknown_key(key: str, keys: Mapping[str, bool]) -> str:
    """Also finds a key that was typed without its section, or in the wrong one."""
    section, _, name = key.rpartition(".")
    siblings = [other for other in keys if other.rpartition(".")[0] == section]
    namesakes = [other for other in keys if other.rpartition(".")[2] == name.replace("-", "_")]
    if namesakes or not siblings:
        nearest = get_close_matches(key, namesakes or list(keys), n=1, cutoff=0)[0]
        return f"unknown key '{key}'. Did you mean '{nearest}'?"
    return unknown("key", key, siblings)


def _flatten(content: Mapping[Any, Any], source: str, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Nested or dotted settings as the dotted keys of the recipe."""
    keys = dict(_keys(Recipe))
    for name, value in content.items():
        key = f"{prefix}{name}"
        if key == "model" and isinstance(value, str):
            raise UserError(f"{source}: choose the model with `--model {value}`.")
        if keys.get(key) and isinstance(value, Mapping) and value:
            yield from _flatten(value, source, f"{key}.")
        elif key in keys:
            yield key, value
        elif mapping := next(
            (k for k, section in keys.items() if not section and key.startswith(f"{k}.")), None
        ):
            yield mapping, {key.removeprefix(f"{mapping}."): value}
        else:
            raise UserError(f"{source}: {_unknown_key(key, keys)}")


def nest(dotted: Mapping[str, Any]) -> dict[str, Any]:
    nested: dict[str, Any] = {}
    for key, value in dotted.items():
        for step in reversed(key.split(".")):
            value = {step: value}
        nested = merge(nested, value)
    return nested


def parse_settings(settings: Iterable[str]) -> dict[str, Any]:
    """`key=value` texts, whose values are YAML."""
    parsed = {}
    for setting in [settings] if isinstance(settings, str) else settings:
        key, equals, value = setting.partition("=")
        if not equals or not value.strip():
            raise UserError(f"--set {setting}: expected KEY=VALUE without spaces, such as train.lr=1e-4.")
        parsed[key.strip()] = parse_yaml(value.encode(), f"--set {key}")
    return parsed


def read_run_file(path: Path) -> tuple[str | None, dict[str, Any]]:
    """The preset or model that a run file names, if it does, and its settings."""
    content = read_yaml(path)
    model = content.pop("model") if isinstance(content.get("model"), str) else None
    for key in {"data", "val", "out", "seed"} & content.keys():
        raise UserError(f"{path}: '{key}' is no setting. Give it in the command, as --{key}.")

    def beside(name: Any) -> Any:
        return str(path.parent / name) if isinstance(name, str) and (path.parent / name).is_file() else name

    if isinstance(tasks := content.get("tasks"), str | list):
        content["tasks"] = [beside(name) for name in split_names(tasks)]
    return model, content


@dataclass(frozen=True)
class Overrides:
    """What a user changes about a preset."""

    values: dict[str, Any]  # by dotted key
    source: str  # where they come from, for messages

    @classmethod
    def of(cls, layers: Mapping[str, Mapping[str, Any]]) -> "Overrides":
        """Each of `layers`, which are keyed by their source, overrides those before it."""
        values: dict[str, Any] = {}
        for source, layer in layers.items():
            given = list(_flatten(layer, source))
            lengths = {key: value for key, value in given if key in _NO_LENGTH and value is not None}
            if len(lengths) > 1:
                raise UserError(f"{source}: give either epochs or minutes, not both.")
            for key, value in [*(_NO_LENGTH.items() if lengths else ()), *given]:
                values = merge(values, {key: value})
        return cls(values, " or ".join(source for source, layer in layers.items() if layer))

    def over(self, preset: dict[str, Any], name: str) -> dict[str, Any]:
        """A preset with these changes. A new input size takes the long side's limit along."""
        merged = merge(preset, nest(self.values))
        recipe = validate(Recipe, merged, self.source or name)
        if "input.size" in self.values and "input.max_size" not in self.values:
            resize = Resize(**preset.get("input", {})).with_size(recipe.input.size)
            merged = merge(merged, {"input": {"max_size": resize.max_size}})
        return merged

    def adjust(self, stored: Recipe) -> Recipe:
        """A resumed run's recipe: the stored one, carried out as this command says."""
        changes = {key: value for key, value in self.values.items() if key in ADJUSTABLE}
        return validate(Recipe, merge(stored.model_dump(), nest(changes)), self.source)


_NO_LENGTH = {"train.epochs": None, "train.minutes": None}
