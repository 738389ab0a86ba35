"""Files that are replaced whole or not at all, and tensors that are checked when read."""

import os
import zlib
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

import safetensors
import safetensors.torch
import torch
from torch import Tensor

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


def _checksum(tensors: Mapping[str, Tensor]) -> str:
    checksum = 0
    for name in sorted(tensors):
        checksum = zlib.crc32(tensors[name].reshape(-1).view(torch.uint8).numpy().data, checksum)
    return f"{checksum:08x}"


def encode_tensors(tensors: Mapping[str, Tensor], notes: Mapping[str, str] | None = None) -> bytes:
    """The content of a safetensors file, with a checksum among its `notes`."""
    # Copies, since safetensors refuses tensors that share memory or are not contiguous.
    copies = {
        name: tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, tensor in tensors.items()
    }
    return safetensors.torch.save(copies, {"format": "pt", "crc32": _checksum(copies), **(notes or {})})


def read_tensors(path: Path, advice: str) -> tuple[dict[str, Tensor], dict[str, str]]:
    """A safetensors file's tensors and notes. `advice` says what to do if it is damaged."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            tensors = {name: file.get_tensor(name) for name in file.offset_keys()}
            notes = file.metadata() or {}
    except (safetensors.SafetensorError, OSError) as error:
        raise UserError(f"{path}: missing, cut short or damaged ({error}). {advice}") from error
    if "crc32" in notes and notes["crc32"] != _checksum(tensors):
        raise UserError(f"{path}: damaged: its content does not match its checksum. {advice}")
    return tensors, notes
