"""Muon: momentum, orthogonalised, for weight matrices that start from scratch.

torch's own takes only 2-D parameters, one at a time. This one takes convolutions too, and all matrices of
one shape in a batch, without which the small models would spend most of a step here.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

_MOMENTUM = 0.9
_ITERATIONS = 5
_QUINTIC = (3.4445, -4.7750, 2.0315)  # Jordan et al., 2024
_ADAM_RMS = 0.2  # the typical size of AdamW's update, so that both take one learning rate (Liu et al., 2025)
_LEAST_RANK = 16  # Thinner matrices are read-outs, which AdamW suits better.


def as_matrix(parameter: Tensor) -> tuple[int, ...]:
    """The rows and columns as which Muon updates a parameter; empty for one that it does not suit."""
    matrix = (len(parameter), parameter[0].numel()) if parameter.ndim > 1 else ()
    return matrix if min(matrix, default=0) >= _LEAST_RANK else ()


def orthogonalise(matrices: Tensor, dtype: torch.dtype) -> Tensor:
    """[N, rows, columns] with each matrix's singular values brought near 1, by Newton-Schulz steps."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise(matrices.mT, dtype).mT
    a, b, c = _QUINTIC
    x = (matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)).to(dtype)
    for _ in range(_ITERATIONS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


@dataclass(frozen=True)
class Matrices:
    """Weights of one shape and one rate. The tensors are views, [N, rows, columns]."""

    weights: Tensor
    gradient: Tensor
    momentum: Tensor
    factor: float  # of the learning rate
    decay: float

    def step(self, lr: float, taken: Tensor, dtype: torch.dtype) -> None:
        """Nothing changes unless `taken`, which is not read on the host."""
        gradient = torch.where(taken, self.gradient, self.momentum)
        self.momentum.lerp_(gradient, 1 - _MOMENTUM)
        update = orthogonalise(gradient.lerp_(self.momentum, _MOMENTUM), dtype)
        rate = taken * (lr * self.factor)
        self.weights.mul_(1 - rate * self.decay)
        self.weights.addcmul_(update, rate, value=-_ADAM_RMS * max(update.shape[1:]) ** 0.5)
