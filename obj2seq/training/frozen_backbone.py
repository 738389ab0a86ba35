"""Running a backbone that is not trained as fast as prediction does."""

import copy

import torch
from torch import Tensor

from obj2seq.core.encoder.backbone import TimmBackbone
from obj2seq.core.inference import prepare
from obj2seq.core.network import Network
from obj2seq.tasks.objects import Images


class _FusedForward:
    """Stands in for a backbone's `forward`, with a fused copy of its weights."""

    def __init__(self, backbone: TimmBackbone, dtype: torch.dtype) -> None:
        self._fused = copy.deepcopy(backbone)
        prepare(self._fused, dtype)

    def __call__(self, images: Images) -> list[Tensor]:
        with torch.inference_mode(), torch.autocast("cpu", enabled=False):
            stages = self._fused(images)
        return [stage.clone() for stage in stages]  # Autograd cannot save inference mode's own tensors.


def fuse_frozen_backbone(network: Network, dtype: torch.dtype) -> None:
    """On a CPU. The backbone's own weights stay, for checkpoints, and must not be changed afterwards."""
    for module in network.modules() if network.device.type == "cpu" else ():
        if isinstance(module, TimmBackbone) and not any(p.requires_grad for p in module.parameters()):
            module.forward = _FusedForward(module, dtype)  # type: ignore[method-assign]
