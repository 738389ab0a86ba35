"""Parsing YAML safely, and so that names stay as they were typed."""

from pathlib import Path
from typing import Any

import yaml

from obj2seq.tasks.errors import UserError

MAX_YAML_BYTES = 16 * 2**20
MAX_YAML_DEPTH = 32
MAX_YAML_NODES = 1_000_000

_NAME_KEYS = ("names", "classes", "kpt_names")
"""The keys whose lists and maps hold names, among which even `true` and `null` are text."""
_TEXT, _INTEGER, _FLOAT = (f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float"))


class _Spelled:
    """A number such as 010 or 1.10. Where a setting is text, pydantic takes its `str`: what was typed."""

    text: str

    def __str__(self) -> str:
        return self.text


class _SpelledInteger(_Spelled, int):
    pass


class _SpelledFloat(_Spelled, float):
    pass


def _mark_as_text(node: yaml.Node) -> None:
    if isinstance(node, yaml.ScalarNode):
        node.tag = _TEXT
    else:
        for item in node.value:
            _mark_as_text(item[1] if isinstance(node, yaml.MappingNode) else item)


class _Loader(yaml.CSafeLoader):
    """Refuses repeated keys, and leaves `no`, `on` and dates as the names that users mean by them."""

    yaml_implicit_resolvers = {
        first: [
            (tag, pattern)
            for tag, pattern in resolvers
            if not tag.endswith("timestamp") and not (tag.endswith("bool") and first not in set("tTfF"))
        ]
        for first, resolvers in yaml.CSafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_number(self, node: yaml.ScalarNode) -> int | float | str:
        text = node.value
        if ":" in text:  # YAML would read 1:30 as 90.
            return text
        number: int | float
        if node.tag == _FLOAT:
            number = self.construct_yaml_float(node)
        else:  # YAML would read 010 as 8.
            number = int(text) if text.lstrip("+-").isdecimal() else self.construct_yaml_int(node)
        if str(number) == text:
            return number
        spelled = _SpelledFloat(number) if node.tag == _FLOAT else _SpelledInteger(number)
        spelled.text = text
        return spelled

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                continue
            if key.value in seen:
                raise yaml.MarkedYAMLError(None, None, f"'{key.value}' is given twice", key.start_mark)
            seen.add(key.value)
            # As numbers, the keys 1.1 and 1.10 would be one.
            if key.tag in (_INTEGER, _FLOAT) and isinstance(self.construct_number(key), _Spelled):
                key.tag = _TEXT
            if key.value in _NAME_KEYS and not isinstance(value, yaml.ScalarNode):
                _mark_as_text(value)
        return super().construct_mapping(node, deep)


_Loader.add_constructor(_INTEGER, _Loader.construct_number)
_Loader.add_constructor(_FLOAT, _Loader.construct_number)


def _check_limits(content: bytes, source: str) -> None:
    """Walk the events, which needs no recursion, counting an alias as all that it stands for."""
    nodes = 0
    opened: list[tuple[str | None, int]] = []
    anchors: dict[str | None, int] = {}
    for event in yaml.parse(content, _Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, nodes))
            anchors[event.anchor] = MAX_YAML_NODES  # An alias to an open collection would never end.
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = opened.pop()
            anchors[anchor] = nodes - start
        nodes += anchors.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if len(opened) > MAX_YAML_DEPTH:
            raise UserError(f"{source}: nested deeper than the limit of {MAX_YAML_DEPTH} levels.")
        if nodes > MAX_YAML_NODES:
            raise UserError(f"{source}: holds more than the limit of {MAX_YAML_NODES:,} values.")


def parse_yaml(content: bytes, source: str) -> Any:
    """Parse YAML within the limits above. Tags run nothing."""
    try:
        _check_limits(content, source)
        return yaml.load(content, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise UserError(
            f"{source}{line}: not valid YAML: {error.problem}. "
            "Indent with spaces, and put text with backslashes or colons in single quotes."
        ) from error
    except (yaml.YAMLError, ValueError) as error:
        reason = " ".join(str(error).replace('in "<byte string>", position', "at byte").split())
        raise UserError(f"{source}: cannot be read as YAML ({reason}). Save it as UTF-8.") from error


def read_yaml(path: Path) -> dict[Any, Any]:
    """Read a YAML file that holds a mapping."""
    if not path.is_file():
        raise UserError(f"{path}: no such file.")
    if path.stat().st_size > MAX_YAML_BYTES:
        raise UserError(f"{path}: larger than the limit of {MAX_YAML_BYTES >> 20} MB for a YAML file.")
    content = parse_yaml(path.read_bytes(), str(path))
    if not isinstance(content, dict):
        raise UserError(f"{path}: expected lines of `key: value` at the top level.")
    return content
