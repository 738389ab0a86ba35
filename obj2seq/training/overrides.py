"""What a user changes about a preset: a run file, the launcher's options, `--set` and the command's own."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel

from obj2seq.checkpoints.locate import folder_before_preset
from obj2seq.checkpoints.presets import merge
from obj2seq.core.config import Architecture
from obj2seq.tasks.errors import UserError, unknown
from obj2seq.tasks.names import split_names
from obj2seq.tasks.resize import Resize
from obj2seq.tasks.settings import validate
from obj2seq.tasks.yaml_text import parse_yaml, read_yaml
from obj2seq.training.recipe import ADJUSTABLE, Recipe, nest

DEFAULT_PRESET = "small"

_NO_LENGTH = {"train.epochs": None, "train.minutes": None}


def _keys(model: type[BaseModel], prefix: str = "") -> Iterator[tuple[str, bool]]:
    """Every dotted key, and whether it is a section of further keys."""
    for name, field in model.model_fields.items():
        if model is Architecture and name in ("imported", "branches"):
            continue  # Only importers and `--keep` set these.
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


def gather_overrides(
    run_file: str | Path | None,
    settings: Mapping[str, Any] | Iterable[str] | None,
    tasks: str | Iterable[str] | None,
    epochs: int | None = None,
    minutes: float | None = None,
    from_launcher: Mapping[str, Any] | None = None,
) -> tuple[str | None, Overrides]:
    """The model that the run file names, if it does, and all the changes. Later ones beat earlier ones."""
    named, from_file = read_run_file(Path(run_file).expanduser()) if run_file else (None, {})
    options = {"train.epochs": epochs, "train.minutes": minutes, "tasks": tasks and split_names(tasks)}
    layers = {
        str(run_file): from_file,
        "accelerate launch": from_launcher or {},
        "--set": settings if isinstance(settings, Mapping) else parse_settings(settings or ()),
        "the command": {key: value for key, value in options.items() if value is not None},
    }
    return named, Overrides.of(layers)


def starting_model(named: object, out: Path | None = None) -> str:
    """The preset or the trained model that the user has `named`, or else the default preset."""
    return folder_before_preset(str(named), out) if named else DEFAULT_PRESET
