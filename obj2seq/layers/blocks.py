"""Small feed-forward and convolutional blocks."""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn

from obj2seq.layers.linear import Linear
from obj2seq.layers.precision import keep_float32


def prior_logit(probability: float) -> float:
    return math.log(probability / (1 - probability))


class MLP(nn.Module):
    """Linear layers of the given widths, with ReLU between them."""

    def __init__(self, *widths: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(Linear(before, after) for before, after in pairwise(widths))

    def start_at(self, *bias: float) -> "MLP":
        """Make the output constant until it is trained: `bias`, or zero."""
        last = self.layers[-1]
        assert isinstance(last, Linear)
        with torch.no_grad():
            last.weight.zero_()
            last.bias.copy_(torch.tensor(bias or 0.0))
        return self

    def forward(self, features: Tensor) -> Tensor:
        # As a matrix, so that the in-place ReLU writes to no view, which autograd would have to copy.
        rows = features.flatten(0, -2)
        for position, layer in enumerate(self.layers, 1):
            rows = layer(rows, relu=position < len(self.layers))
        return rows.view(*features.shape[:-1], rows.shape[1])


class Float32MLP(MLP):
    """An MLP that stays in float32 at any precision, as positions need more than 8 bits."""

    def __init__(self, *widths: int) -> None:
        super().__init__(*widths)
        keep_float32(self)

    def forward(self, features: Tensor) -> Tensor:
        with torch.autocast(features.device.type, enabled=False):
            return super().forward(features.float())


class AddNorm(nn.LayerNorm):
    """Adds a sublayer's output to its input, and normalises the sum."""

    def __init__(self, width: int, dropout: float = 0.0) -> None:
        super().__init__(width)
        self.dropout = nn.Dropout(dropout) if dropout else nn.Identity()

    def forward(self, features: Tensor, update: Tensor) -> Tensor:  # type: ignore[override]
        return super().forward(features + self.dropout(update))


class FeedForward(nn.Module):
    """A transformer's feed-forward sublayer, with its residual and norm."""

    def __init__(self, width: int, hidden: int, dropout: float = 0.0) -> None:
        super().__init__()
        self.expand = Linear(width, hidden)
        self.dropout = nn.Dropout(dropout) if dropout else nn.Identity()
        self.reduce = Linear(hidden, width)
        self.norm = AddNorm(width, dropout)
        nn.init.xavier_uniform_(self.expand.weight)
        nn.init.xavier_uniform_(self.reduce.weight)

    def forward(self, features: Tensor) -> Tensor:
        # As a matrix, for the same reason as in `MLP`.
        hidden = self.expand(features.flatten(0, -2), relu=True)
        return self.norm(features, self.reduce(self.dropout(hidden)).view_as(features))


class ConvNorm(nn.Sequential):
    """Convolution, batch norm and, if `active`, ReLU."""

    def __init__(
        self, before: int, after: int, kernel: int = 1, stride: int = 1, active: bool = True
    ) -> None:
        convolution = nn.Conv2d(before, after, kernel, stride, kernel // 2, bias=False)
        super().__init__(convolution, nn.BatchNorm2d(after), *([nn.ReLU(inplace=True)] if active else []))
