"""What a user asks of a new run, as the code that builds its network receives it."""

from collections.abc import Callable
from dataclasses import dataclass

import torch

from obj2seq.tasks.registry import Registry
from obj2seq.training.overrides import Overrides
from obj2seq.training.sources import Sources

Note = Callable[[str], None]


@dataclass(frozen=True)
class Job:
    """What a user asks for, and where it is to run."""

    overrides: Overrides
    sources: Sources
    registry: Registry
    device: torch.device
    processes: int
    note: Note

    @property
    def typed(self) -> list[str]:
        return list(self.overrides.values)
