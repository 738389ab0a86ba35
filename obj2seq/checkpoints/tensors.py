"""Safetensors files with a checksum, so that damage is noticed when they are read."""

import zlib
from collections.abc import Mapping
from pathlib import Path

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from obj2seq.tasks.errors import UserError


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
