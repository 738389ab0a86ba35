"""Files that are replaced whole or not at all."""

import os
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

from obj2seq.engine.locks import sole_writer
from obj2seq.tasks.errors import UserError

PARTIAL = ".partial"
"""The ending of a file while it is being written."""

_PATIENCE = 600
"""Seconds to wait for another process that is saving the same files."""


def write_files(contents: Mapping[Path, bytes]) -> None:
    """Replace files, in their order, once all of them are on the disk. Two writers take turns."""
    partial = {path: path.with_name(path.name + PARTIAL) for path in contents}
    locked = []
    with ExitStack() as locks:
        try:
            for path in sorted(contents):  # One order for all writers, so that none waits for a waiting one.
                path.parent.mkdir(parents=True, exist_ok=True)
                locks.enter_context(sole_writer(path, _PATIENCE))
                locked.append(partial[path])
            for path, content in contents.items():
                with partial[path].open("wb") as file:
                    file.write(content)
                    file.flush()
                    os.fsync(file.fileno())
            for path in contents:
                partial[path].replace(path)
        except OSError as error:
            for leftover in filter(Path.is_file, locked):
                leftover.unlink()
            raise UserError(
                f"{path}: could not be written ({error.strerror}). What was saved before is whole. "
                "Make room on the disk or check the folder's permissions, then repeat the command."
            ) from error
