"""Finding each of our tensors among another project's, by rules that rewrite its name."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn

from obj2seq.checkpoints.importers.weight_files import DOWNLOAD_AGAIN
from obj2seq.tasks.errors import UserError


class Rule(NamedTuple):
    """Rewrites part of a name of ours into theirs. `cut` picks our share of a tensor that holds several."""

    ours: str
    theirs: str
    cut: Callable[[Tensor], Tensor] | None = None


def share(position: int, parts: int, axis: int = 0) -> Callable[[Tensor], Tensor]:
    return lambda tensor: tensor.chunk(parts, axis)[position]


def fused(ours: str, theirs: str) -> list[Rule]:
    """Rules for an attention whose query, key and value are one matrix in the file."""
    roles = ("query", "key", "value")
    return [Rule(rf"{ours}\.{role}\.", theirs, share(position, 3)) for position, role in enumerate(roles)]


def quoted_names(names: Iterable[str]) -> str:
    names = list(names)
    return ", ".join(f"'{name}'" for name in names[:5]) + (f" and {len(names) - 5} more" if names[5:] else "")


class SourceWeights:
    """A file's tensors, asked for by our names. Every one of them must find its place."""

    def __init__(
        self,
        path: Path,
        tensors: Mapping[str, Tensor],
        rules: Sequence[Rule],
        aliases: Sequence[tuple[str, str]] = (),
    ) -> None:
        """`rules` apply in turn. `aliases` bring other spellings and shared tensors' copies to one name."""
        self.path, self.rules = path, rules
        self.tensors: dict[str, Tensor] = {}
        self.unused: dict[str, str] = {}  # each one's name in the file
        for written, tensor in tensors.items():
            name = written
            for pattern, replacement in aliases:
                name = re.sub(pattern, replacement, name)
            if name in self.tensors and not torch.equal(self.tensors[name], tensor):
                raise UserError(
                    f"{path}: '{written}' should be a copy of '{self.unused[name]}', but differs."
                )
            if not name.endswith("num_batches_tracked"):
                self.tensors[name] = tensor
                self.unused.setdefault(name, written)

    def translate(self, name: str) -> tuple[str, Callable[[Tensor], Tensor] | None]:
        cut = None
        for rule in self.rules:
            name, hits = re.subn(rule.ours, rule.theirs, name)
            cut = rule.cut if hits and rule.cut else cut
        return name, cut

    def take(self, theirs: str) -> Tensor:
        if theirs not in self.tensors:
            raise UserError(f"{self.path}: the tensor '{theirs}' is missing. {DOWNLOAD_AGAIN}")
        self.unused.pop(theirs, None)
        return self.tensors[theirs]

    def __getitem__(self, ours: str) -> Tensor:
        theirs, cut = self.translate(ours)
        return cut(self.take(theirs)) if cut else self.take(theirs)

    def has(self, prefix: str) -> bool:
        """Whether the file has any tensor of the module that we call `prefix`."""
        theirs = self.translate(prefix)[0]
        return any(name.startswith(theirs) for name in self.tensors)

    def length(self, prefix: str) -> int:
        """How many members the file has of a list of modules."""
        return next(position for position in count() if not self.has(f"{prefix}.{position}."))

    @torch.no_grad()
    def fill(self, module: nn.Module, ready: Mapping[str, Tensor]) -> None:
        """Set all of a module's tensors: from `ready` where it names them, else through the rules."""
        for name, own in module.state_dict().items():
            if name.endswith("num_batches_tracked"):
                continue
            tensor = ready[name] if name in ready else self[name]
            if tensor.shape != own.shape:
                raise UserError(
                    f"{self.path}: the tensor '{self.translate(name)[0]}' has the shape {list(tensor.shape)} "
                    f"where the rest of the model needs {list(own.shape)}."
                )
            own.copy_(tensor)
        if self.unused:
            raise UserError(
                f"{self.path}: left over, with no place in the model: {quoted_names(self.unused.values())}. "
                "It is a variant that Obj2Seq does not import."
            )
