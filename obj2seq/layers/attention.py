"""Dense multi-head attention."""

from contextlib import nullcontext

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from obj2seq.layers.linear import Linear
from obj2seq.layers.precision import autocast_once

_ANY_SHAPE = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
"""Not cuDNN, which torch prefers on new GPUs: it builds a plan for each new shape, and ours keep changing."""


class Attention(nn.Module):
    def __init__(self, width: int, heads: int, dropout: float = 0.0) -> None:
        super().__init__()
        self.heads = heads
        self.dropout = dropout
        self.query, self.key, self.value, self.output = (Linear(width, width) for _ in range(4))
        for layer in (self.query, self.key, self.value, self.output):
            # The gain gives the spread of one fused matrix of three times the size.
            nn.init.xavier_uniform_(layer.weight, gain=1 if layer is self.output else 0.5**0.5)
            nn.init.zeros_(layer.bias)

    def split(self, features: Tensor) -> Tensor:
        """[B, N, width] to [B, heads, N, channels]."""
        return features.unflatten(-1, (self.heads, -1)).transpose(1, 2)

    def mix(self, query: Tensor, key: Tensor, value: Tensor, visible: Tensor | None = None) -> Tensor:
        """Attend with inputs that are already projected and split."""
        mask = None if visible is None else visible[:, None, None]
        dropout = self.dropout * self.training
        if query.is_cpu and query.requires_grad:
            # On a CPU the backward pass is several times slower in bfloat16 than in float32.
            with torch.autocast("cpu", enabled=False):
                mixed = F.scaled_dot_product_attention(
                    query.float(), key.float(), value.float(), mask, dropout
                )
        else:
            with sdpa_kernel(_ANY_SHAPE) if query.is_cuda else nullcontext():
                mixed = F.scaled_dot_product_attention(query, key, value, mask, dropout)
        return self.output(mixed.transpose(1, 2).flatten(2))

    def forward(self, query: Tensor, key: Tensor, value: Tensor, visible: Tensor | None = None) -> Tensor:
        """`query` is [B, N, width], `key` and `value` [B, S, width], `visible` [B, S] bool."""
        cast_key = autocast_once(key)
        query, value = (cast_key if features is key else features for features in (query, value))
        key = cast_key
        return self.mix(
            self.split(self.query(query)), self.split(self.key(key)), self.split(self.value(value)), visible
        )
