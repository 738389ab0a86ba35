"""Presets: named recipes, each a YAML file beside this one."""

from pathlib import Path
from typing import Any

from obj2seq.tasks.errors import UserError, unknown
from obj2seq.tasks.yaml_text import read_yaml

_FOLDER = Path(__file__).parent


def names() -> list[str]:
    return sorted(path.stem for path in _FOLDER.glob("*.yaml"))


def merge(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """`base` with `changes` laid over it, key by key at every depth."""
    merged = dict(base)
    if "kind" in base and changes.get("kind", base["kind"]) != base["kind"]:
        merged.pop("options", None)  # They were those of another part.
    for key, value in changes.items():
        both_nested = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = merge(base[key], value) if both_nested else value
    return merged


def read(name: str) -> dict[str, Any]:
    """A preset's settings, laid over those of the preset that it `extends`."""
    if name not in names():
        raise UserError(f"--model: {unknown('preset', name, names())}")
    settings = read_yaml(_FOLDER / f"{name}.yaml")
    parent = settings.pop("extends", None)
    return merge(read(parent), settings) if parent else settings
