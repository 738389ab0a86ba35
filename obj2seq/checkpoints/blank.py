"""Building a network quickly, for weights that are about to be loaded."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import nn
from torch.overrides import TorchFunctionMode

from obj2seq.core.branches import network_for
from obj2seq.core.config import Architecture
from obj2seq.core.network import Network
from obj2seq.tasks.schema import Schema


class _SkipRandomFill(TorchFunctionMode):
    """Leaves weights unset. Unlike the meta device, it still computes the buffers that no file holds."""

    _FILLS = frozenset({"uniform_", "normal_", "kaiming_uniform_", "erfinv_"})

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if getattr(func, "__name__", None) in self._FILLS:
            tensor = args[0] if args else kwargs["tensor"]
            # Other tensors need their numbers: a truncated normal draws again until they are in range.
            if isinstance(tensor, nn.Parameter):
                return tensor
        return func(*args, **(kwargs or {}))


def blank_network(architecture: Architecture, schema: Schema) -> Network:
    """A network that is quick to build, since its weights mean nothing until all of them are loaded."""
    with _SkipRandomFill():
        return network_for(architecture, schema)
