"""Muon: momentum, orthogonalised, for weight matrices that start from scratch.

torch's own takes only 2-D parameters, one at a time. This one takes convolutions too, and all matrices of
one shape in a batch, without which the small models would spend most of a step here.
"""

import math
from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor

MOMENTUM = 0.9
_ITERATIONS = 5
_QUINTIC = (3.4445, -4.7750, 2.0315)  # Jordan et al., 2024
_ADAM_RMS = 0.2  # the typical size of AdamW's update, so that both take one learning rate (Liu et al., 2025)
_PADDED_ROWS = 128
_LEAST_RANK = 16  # Thinner matrices are read-outs, which AdamW suits better.


def _matrix_shape(weight: Tensor) -> tuple[int, int]:
    return len(weight), weight.numel() // len(weight)


def suits_muon(weight: Tensor) -> bool:
    return weight.ndim > 1 and min(_matrix_shape(weight)) >= _LEAST_RANK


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


def orthogonalise_together(stacks: Sequence[Tensor], dtype: torch.dtype) -> None:
    """`orthogonalise` stacks of several shapes in place, in few batches. On a GPU, calls cost the most.

    Rows and columns of zeros change no singular vector, so matrices are padded to a common shape.
    """
    batches = defaultdict(list)
    for stack in stacks:
        wide = stack.mT if stack.shape[1] > stack.shape[2] else stack
        batches[math.ceil(wide.shape[1] / _PADDED_ROWS)].append(wide)
    for members in batches.values():
        counts, rows, columns = zip(*(stack.shape for stack in members), strict=True)
        padded = members[0].new_zeros(sum(counts), max(rows), max(columns))
        for stack, room in zip(members, padded.split(counts), strict=True):
            room[:, : stack.shape[1], : stack.shape[2]].copy_(stack)
        for stack, room in zip(members, orthogonalise(padded, dtype).split(counts), strict=True):
            stack.copy_(room[:, : stack.shape[1], : stack.shape[2]])


class _FlatMatrices:
    """A copy of some matrices in one vector, so that a few large operations treat them all."""

    def __init__(self, matrices: Sequence[Tensor]) -> None:
        by_shape = defaultdict(list)
        for position, matrix in enumerate(matrices):
            by_shape[_matrix_shape(matrix)].append(position)
        self.vector = matrices[0].new_empty(sum(matrix.numel() for matrix in matrices))
        self.stacks: list[Tensor] = []  # [N, rows, columns] for each shape
        self.parts = list(matrices)  # each with the shape and the memory format of its original
        start = 0
        for (rows, columns), positions in by_shape.items():
            length = len(positions) * rows * columns
            self.stacks.append(self.vector[start : start + length].view(-1, rows, columns))
            for position in positions:
                # A channels-last convolution has its columns in another order, which Muon does not mind.
                original = matrices[position]
                self.parts[position] = self.vector.as_strided(original.shape, original.stride(), start)
                start += rows * columns
        torch._foreach_copy_(self.parts, list(matrices))


def muon_step(
    weights: list[Tensor],
    gradients: list[Tensor],
    momenta: list[Tensor],
    lr: float,
    weight_decay: float,
    taken: Tensor,
    grad_scale: Tensor | None,
    dtype: torch.dtype,
) -> None:
    """Update `weights` and `momenta` in place. Nothing changes unless `taken`, which the host never reads."""
    update, momentum = _FlatMatrices(gradients), _FlatMatrices(momenta)
    if grad_scale is not None:
        update.vector.div_(grad_scale)
    torch.where(taken, update.vector, momentum.vector, out=update.vector)
    momentum.vector.lerp_(update.vector, 1 - MOMENTUM)
    torch._foreach_copy_(momenta, momentum.parts)
    update.vector.lerp_(momentum.vector, MOMENTUM)  # Nesterov's form

    if update.vector.is_cpu:
        for stack in update.stacks:
            stack.copy_(orthogonalise(stack, dtype))
    else:
        orthogonalise_together(update.stacks, dtype)
    torch._foreach_mul_(update.stacks, [_ADAM_RMS * max(stack.shape[1:]) ** 0.5 for stack in update.stacks])
    rate = taken * lr
    update.vector.mul_(rate)
    torch._foreach_mul_(weights, 1 - rate * weight_decay)
    torch._foreach_sub_(weights, update.parts)
