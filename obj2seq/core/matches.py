"""The matcher's result: pairs of a true object and a query."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from obj2seq.core.tensors import Rows, send, take


@dataclass(frozen=True)
class Matches:
    """M pairs of a true object and a query, for all the decoder's layers."""

    layer: Tensor
    """[M] int64."""
    object: Tensor
    """[M] int64, the position among the batch's objects."""
    query: Tensor
    """[M] int64, the query's number in `Detections`."""

    @staticmethod
    def join(parts: Sequence["Matches"]) -> "Matches":
        """Several sets of pairs on the host as one."""
        stacked = [torch.stack([part.layer, part.object, part.query]) for part in parts]
        return Matches(*torch.cat([torch.zeros(3, 0, dtype=torch.int64), *stacked], 1))

    def take(self, rows: Rows) -> "Matches":
        """Some of the pairs; all of them for None."""
        return Matches(take(self.layer, rows), take(self.object, rows), take(self.query, rows))

    def to(self, device: torch.device) -> "Matches":
        """The same on a device, without waiting for it."""
        return Matches(*send(torch.stack([self.layer, self.object, self.query]), device))
