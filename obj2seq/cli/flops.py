"""Counting the arithmetic of one prediction."""

import math
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode

from obj2seq.core.branches import network_for
from obj2seq.core.config import Architecture
from obj2seq.core.fusing import prepare
from obj2seq.inference.batches import as_images
from obj2seq.tasks.schema import Schema


def _attention_flops(query: torch.Size, key: torch.Size, value: torch.Size, *_: Any, **__: Any) -> int:
    return 2 * math.prod(query[:-1]) * key[-2] * (query[-1] + value[-1])


def _retaining_all(architecture: Architecture) -> Architecture:
    indicator = architecture.indicator and architecture.indicator.model_copy(update={"threshold": 0.0})
    branches = [
        branch.model_copy(update={"architecture": _retaining_all(branch.architecture)})
        for branch in architecture.branches
    ]
    return architecture.model_copy(update={"indicator": indicator, "branches": branches})


def multiply_adds(architecture: Architecture, schema: Schema, size: tuple[int, int]) -> int:
    """Those of convolutions and matrix products for one image, with as many classes retained as can be."""
    network = network_for(_retaining_all(architecture), schema)
    prepare(network, torch.float32)
    images = as_images([torch.zeros(size[1], size[0], 3, dtype=torch.uint8)], torch.device("cpu"))
    # torch's counter knows only the GPU's fused attention.
    fused = {torch.ops.aten._scaled_dot_product_flash_attention_for_cpu: _attention_flops}
    with torch.no_grad(), FlopCounterMode(display=False, custom_mapping=fused) as counter:
        network.predict(images)
    return counter.get_total_flops() // 2
