"""How many loader processes a training process gets."""

import os
import sys
from pathlib import Path

import torch

from obj2seq.data.loaders import start_method

_CORES_PER_WORKER = 6  # where the CPU also runs the network
_MOST_WORKERS = 12


def _may_start_workers() -> bool:
    """Without fork, a worker runs the main script again. Ours allows that; a user's may not."""
    script = Path(sys.argv[0])
    program = script.parent.name if script.stem == "__main__" else script.stem
    return start_method() == "fork" or program == "obj2seq"


def worker_count(chosen: int | None, device: torch.device) -> int:
    """The number that was `chosen`, or the default. A small CPU is better spent on the network."""
    if chosen is not None:
        return chosen
    if not _may_start_workers():
        return 0
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    cores //= int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    return min(cores // _CORES_PER_WORKER if device.type == "cpu" else max(cores - 1, 0), _MOST_WORKERS)
