"""Paying less for the parts of a network that are not trained."""

import copy
import hashlib
from collections.abc import Callable

import torch
from torch import Tensor

from obj2seq.core.detections import Detections, Search
from obj2seq.core.encoder.backbone import TimmBackbone
from obj2seq.core.fusing import prepare
from obj2seq.core.network import Network
from obj2seq.tasks.objects import Images

CACHE_BYTES = 2**30
"""The most that all processes together keep of a frozen detector's features."""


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
        if not isinstance(module, TimmBackbone) or module._compiled_call_impl is not None:
            continue  # One that is compiled is fused by the compiler.
        if not any(parameter.requires_grad for parameter in module.parameters()):
            module.forward = _FusedForward(module, dtype)  # type: ignore[method-assign]


def _content_key(images: Images, search: Search) -> bytes:
    """All that a detector's answer depends on. So a kept answer is never one for another augmentation."""
    assert search.targets is not None
    targets, digest = search.targets, hashlib.blake2b(repr(images.pixels.shape).encode())
    labels = targets.image, targets.objects.classes, targets.present, targets.complete
    for tensor in (images.pixels.permute(0, 2, 3, 1), images.sizes, *labels):
        digest.update(tensor.contiguous().numpy().tobytes())
    return digest.digest()


class _CachedForward:
    """Stands in for a detector's `forward`, and remembers its latest answers."""

    def __init__(self, forward: Callable[[Images, Search], Detections], room: int) -> None:
        self._forward, self._room = forward, room
        self._answers: dict[bytes, tuple[Detections, int]] = {}

    def __call__(self, images: Images, search: Search) -> Detections:
        if search.targets is None:
            return self._forward(images, search)
        key = _content_key(images, search)
        if key in self._answers:
            return self._answers[key][0]
        answer = self._forward(images, search)
        features = answer.features
        tensors = [images.pixels, features.memory.tokens, *features.backbone]
        tensors += [tensor for layer in answer.layers for tensor in (layer.features, layer.logits)]
        self._answers[key] = answer, sum(tensor.nbytes for tensor in tensors)
        while sum(size for _, size in self._answers.values()) > self._room:
            del self._answers[next(iter(self._answers))]
        return answer


def is_detector_frozen(network: Network) -> bool:
    """Whether it is one network of which only what follows the detector is trained."""
    return len(network.members) == 1 and not any(p.requires_grad for p in network.detector.parameters())


def cache_frozen_detector(network: Network, processes: int) -> None:
    """On a CPU. A batch that comes again then costs only its fields, and gives the same to the last bit."""
    if network.device.type == "cpu" and is_detector_frozen(network):
        cached = _CachedForward(network.detector.forward, CACHE_BYTES // processes)
        network.detector.forward = cached  # type: ignore[method-assign]
