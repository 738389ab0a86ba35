"""Running weights at a lower precision, except those whose modules declare that they need float32."""

from collections.abc import Collection, Iterator

import torch
from torch import Tensor, nn

_DECLARED = "_float32_parameters"
_WHOLE_MODULE = ""


def keep_float32[AnyModule: nn.Module](module: AnyModule, *parameters: str) -> AnyModule:
    """Keep the module's own `parameters` or, without names, everything inside it in float32.

    Positions, and what is added to logits, need more than the 8 bits of bfloat16. Declare every layer that
    runs with autocast switched off. Returns `module`.
    """
    vars(module).setdefault(_DECLARED, set()).update(parameters or [_WHOLE_MODULE])
    return module


def float32_parameters(module: nn.Module) -> Collection[str]:
    """The names that `keep_float32` was given for this module."""
    return vars(module).get(_DECLARED, ())


def stays_float32(module: nn.Module) -> bool:
    """Whether everything inside the module is kept in float32."""
    return _WHOLE_MODULE in float32_parameters(module)


def autocast_once(features: Tensor) -> Tensor:
    """Features that several layers read, in autocast's type. Otherwise each of them casts its own copy."""
    if features.is_cuda and torch.is_autocast_enabled("cuda"):
        return features.to(torch.get_autocast_dtype("cuda"))
    return features


def _castable(module: nn.Module) -> Iterator[tuple[nn.Module, str]]:
    """Each parameter that need not stay in float32, as its module and its name there."""
    if stays_float32(module):
        return
    kept = float32_parameters(module)
    yield from ((module, name) for name, _ in module.named_parameters(recurse=False) if name not in kept)
    for child in module.children():
        yield from _castable(child)


def cast_parameters(root: nn.Module, dtype: torch.dtype) -> None:
    """Cast parameters for good, for prediction."""
    for module, name in list(_castable(root)):
        parameter = module.get_parameter(name)
        parameter.data = parameter.data.to(dtype)
        if isinstance(module, nn.BatchNorm2d):
            module.to(dtype)  # Its statistics must have the type of its weights.
