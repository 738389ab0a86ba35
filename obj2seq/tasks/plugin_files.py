"""Importing plugins that are given as files.

A file's module is named after the file's path, as a child of this module. Pickle stores a class as its module
and name, so any process can import a plugin's classes again, such as a loader's worker under `spawn`.
"""

import importlib.util
import os
import sys
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from obj2seq.tasks.errors import UserError

__path__: list[str] = []  # Python looks for the children of a module only if it has a path.


class _Finder:
    """Finds the file behind a module's name."""

    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        parent, _, encoded = name.rpartition(".")
        if parent != __name__:
            return None
        file = os.fsdecode(bytes.fromhex(encoded.removeprefix("file_")))
        return importlib.util.spec_from_file_location(name, file)


sys.meta_path.append(_Finder)

_sources: dict[Path, bytes] = {}
"""What each file held when it was last run."""


def import_file(path: Path) -> ModuleType:
    """A plugin file's module. It runs again only if the file has changed, so its classes stay the same."""
    name = f"{__name__}.file_{os.fsencode(path).hex()}"
    if not path.is_file() or _Finder.find_spec(name) is None:
        raise UserError(f"{path}: no such Python file. A plugin is a .py file or an installed package.")
    source = path.read_bytes()
    if _sources.setdefault(path, source) != source:
        _sources[path] = source
        sys.modules.pop(name, None)
    try:
        return importlib.import_module(name)
    except Exception as error:
        raise UserError(f"{path}: the plugin failed to load: {type(error).__name__}: {error}") from error
