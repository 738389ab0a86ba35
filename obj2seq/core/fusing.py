"""Turning a network into its fastest form for prediction. It gives the same, but can no longer be trained."""

import torch
from torch import nn

from obj2seq.core.foreign import ForeignDetector
from obj2seq.core.part import Part
from obj2seq.layers.blocks import ConvNorm
from obj2seq.layers.fused import fuse_layers, fuse_relus
from obj2seq.layers.norms import fold_norms
from obj2seq.layers.precision import cast_parameters


def prepare(network: nn.Module, dtype: torch.dtype) -> None:
    """In place. Afterwards call `predict` under inference mode, without autocast."""
    chains = [module for module in network.modules() if isinstance(module, ConvNorm)]
    parts = [module for module in network.modules() if isinstance(module, Part)]
    for chain in chains:
        fold_norms(chain)
    for part in parts:
        part.fold_norms()

    cast_parameters(network, dtype)
    for module in network.modules():
        if isinstance(module, ForeignDetector):
            module.precision = dtype

    fuse_layers(network)
    for chain in chains:
        fuse_relus(chain)
    for part in parts:
        part.fuse()
    network.requires_grad_(False).eval()
