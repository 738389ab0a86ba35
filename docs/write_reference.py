"""Writes reference.md from the signatures and docstrings of the public names.

    python docs/write_reference.py

A test fails if the page is out of date, or if a public member has no docstring.
"""

import ast
import inspect
import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, field
from importlib import import_module
from itertools import pairwise
from pathlib import Path

PAGE = Path(__file__).with_name("reference.md")
MODULES = {
    "obj2seq": "Training, prediction, evaluation and export.",
    "obj2seq.tasks.hooks": "The hooks. A plugin defines those that it needs, each with `@hookimpl`.",
    "obj2seq.tasks": "What a kind, a metric or a reader is made of. [Plugins](plugins.md) is the tutorial.",
    "obj2seq.core": "What a part of the network is made of. [Parts](parts.md) is the tutorial.",
}
FURTHER = {"obj2seq.tasks": ["objects.Batch", "objects.Images", "objects.Targets"]}
"""Classes that a plugin is handed, but need not import."""
INTRODUCTION = "# Reference\n\n`python docs/write_reference.py` writes this page from the code.\n"


@dataclass
class Entry:
    signature: str
    text: str
    members: list["Entry"] = field(default_factory=list)


def _signature(function: ast.FunctionDef) -> str:
    returns = f" -> {ast.unparse(function.returns)}" if function.returns else ""
    if any(ast.unparse(decorator).endswith("property") for decorator in function.decorator_list):
        return f"{function.name}{returns.replace(' ->', ':')}"
    arguments = re.sub(r"^(self|cls)(, )?", "", ast.unparse(function.args))
    return f"{function.name}({arguments}){returns}"


def _entries(body: list[ast.stmt], lines: list[str]) -> Iterator[tuple[str, Entry]]:
    """Functions, classes and attributes. An attribute is described by the string or the comment after it."""
    for node, following in pairwise([*body, ast.Pass()]):
        if isinstance(node, ast.FunctionDef):
            yield node.name, Entry(_signature(node), ast.get_docstring(node) or "")
        elif isinstance(node, ast.ClassDef):
            members = [entry for name, entry in _entries(node.body, lines) if _is_shown(name, entry)]
            yield node.name, Entry(f"class {node.name}", ast.get_docstring(node) or "", members)
        elif isinstance(node, ast.AnnAssign | ast.Assign):
            target = node.target if isinstance(node, ast.AnnAssign) else node.targets[0]
            has_string = isinstance(following, ast.Expr) and isinstance(following.value, ast.Constant)
            comment = lines[node.end_lineno - 1].partition("  # ")[2]
            text = inspect.cleandoc(following.value.value) if has_string else comment
            yield ast.unparse(target), Entry(re.sub(r" = field\(.*", "", ast.unparse(node)), text)


def _is_shown(name: str, entry: Entry) -> bool:
    if name.startswith("__") or entry.signature.startswith(f"{name} = "):
        return bool(entry.text)  # Without a text of its own, it only gives an inherited member its value.
    return not name.startswith("_")


def _find(module_name: str, name: str) -> Entry:
    """A name's definition, by following the imports that lead to it."""
    source = inspect.getsource(import_module(module_name))
    tree = ast.parse(source)
    if entry := dict(_entries(tree.body, source.splitlines())).get(name):
        return entry
    imports = (node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom))
    origin = next(node.module for node in imports if any(alias.name == name for alias in node.names))
    return _find(origin, name)


def public_entries() -> Iterator[tuple[str, str, Entry]]:
    for module_name in MODULES:
        module = import_module(module_name)
        hooks = [name for name in vars(module) if name.startswith("obj2seq_")]
        for name in getattr(module, "__all__", hooks):
            yield module_name, name, _find(module_name, name)
        for path in FURTHER.get(module_name, []):
            inner, name = path.split(".")
            yield module_name, name, _find(f"{module_name}.{inner}", name)


def _markdown(docstring: str) -> str:
    """Arguments become a list, and examples a block of code."""
    blocks = []
    for block in docstring.split("\n\n"):
        title, _, rest = block.partition("\n")
        if title in ("Args:", "Raises:"):
            items = re.split(r"\n(?! )", textwrap.dedent(rest))
            block = "\n".join(re.sub(r"^([\w, *]+):", r"- `\1`:", " ".join(item.split())) for item in items)
        elif title == "Returns:":
            block = "Returns: " + " ".join(rest.split())
        elif title.startswith(">>>"):
            block = "```python\n" + re.sub(r"(?m)^(>>>|\.\.\.) ?", "", block) + "\n```"
        blocks.append(block)
    return "\n\n".join(blocks)


def _member(entry: Entry) -> str:
    inner = "".join(f"\n\n{_member(member)}" for member in entry.members)
    return f"- `{entry.signature}`\n\n" + textwrap.indent(_markdown(entry.text) + inner, "  ")


def page() -> str:
    parts, section = [INTRODUCTION], None
    for module_name, name, entry in public_entries():
        if module_name != section:
            section = module_name
            parts.append(f"## `{module_name}`\n\n{MODULES[module_name]}\n")
        signature = "" if entry.signature.startswith("class ") else f"`{entry.signature}`\n\n"
        parts.append(f"### {name}\n\n{signature}{_markdown(entry.text)}\n")
        parts += [f"{_member(member)}\n" for member in entry.members]
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
