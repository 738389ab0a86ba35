"""Multi-scale deformable attention, and plain sampling through the same op."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from obj2seq.layers.levels import Levels
from obj2seq.layers.linear import Linear
from obj2seq.layers.op import deformable_attention, sampling_positions
from obj2seq.layers.precision import autocast_once
from obj2seq.layers.roles import declare_role


def _attend(
    values: Levels, heads: int, reference: Tensor, offsets: Tensor, logits: Tensor, image: Tensor | None
) -> Tensor:
    # An exported graph always has as many rows for each image, and needs to know it.
    rows = None if torch.compiler.is_exporting() else image
    tokens = values.tokens.unflatten(-1, (heads, -1))
    return deformable_attention(tokens, values.shapes, values.ratios, reference, offsets, logits, rows)


def sample_points(values: Levels, heads: int, points: Tensor, image: Tensor) -> Tensor:
    """The mean over levels of the features at `points`, [R, N, 2] in units of the image."""
    shape = (*points.shape[:2], heads, len(values.shapes))
    zeros = values.tokens.new_zeros
    return _attend(values, heads, points, zeros(*shape, 1, 2), zeros(shape), image)


class DeformableAttention(nn.Module):
    """Each query reads a few points per head and level around its reference, a point or a box."""

    def __init__(self, width: int, heads: int, levels: int, points: int, project_values: bool = True) -> None:
        super().__init__()
        self.heads, self.levels, self.points = heads, levels, points
        self.offsets = declare_role(Linear(width, heads * levels * points * 2), speed="sampling")
        self.weights = Linear(width, heads * levels * points)
        self.value = Linear(width, width) if project_values else None
        self.output = Linear(width, width)
        with torch.no_grad():
            for layer in filter(None, (self.value, self.output)):
                nn.init.xavier_uniform_(layer.weight)
                layer.bias.zero_()
            for tensor in (self.offsets.weight, self.weights.weight, self.weights.bias):
                tensor.zero_()
            # Each head starts along its own ray, its points one cell apart.
            angles = torch.arange(heads) * (2 * math.pi / heads)
            rays = torch.stack([angles.cos(), angles.sin()], -1)
            rays = rays / rays.abs().amax(-1, keepdim=True)
            star = rays[:, None, None] * torch.arange(1, points + 1)[:, None]
            self.offsets.bias.copy_(star.expand(heads, levels, points, 2).flatten())

    def aim(self, query: Tensor) -> tuple[Tensor, Tensor]:
        query = autocast_once(query)
        offsets = self.offsets(query).unflatten(-1, (self.heads, self.levels, self.points, 2))
        return offsets, self.weights(query).unflatten(-1, (self.heads, -1))

    def forward(
        self, query: Tensor, reference: Tensor, memory: Levels, image: Tensor | None = None
    ) -> Tensor:
        """`query` is [R, Q, width], `reference` [R, Q, 2 or 4], and `image` each row's image.

        Without a value projection, `memory` must already be zero on padding.
        """
        if self.value is not None:
            memory = without_padding(memory.with_tokens(self.value(memory.tokens)))
        return self.output(_attend(memory, self.heads, reference, *self.aim(query), image))


def without_padding(memory: Levels) -> Levels:
    if memory.visible is None:
        return memory
    return memory.with_tokens(memory.tokens * memory.visible[..., None])


@contextmanager
def record_sampling(root: nn.Module) -> Iterator[list[tuple[str, Tensor, Tensor]]]:
    """Collect each call's module name, positions [R, Q, heads, levels, points, 2] and weights."""
    calls: list[tuple[str, Tensor, Tensor]] = []
    names = {module: name for name, module in root.named_modules() if isinstance(module, DeformableAttention)}

    def record(module: DeformableAttention, arguments: tuple) -> None:
        query, reference, memory = arguments[:3]
        image = arguments[3] if len(arguments) > 3 else None
        offsets, logits = module.aim(query)
        positions = sampling_positions(memory.shapes, memory.ratios, reference, offsets.float(), image)
        calls.append((names[module], positions, logits.float().softmax(-1).view(positions.shape[:-1])))

    hooks = [module.register_forward_pre_hook(record) for module in names]
    try:
        yield calls
    finally:
        for hook in hooks:
            hook.remove()
