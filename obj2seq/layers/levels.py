"""Feature maps of several sizes, flattened into one row of tokens."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import torch
from torch import Tensor


def sines(positions: Tensor, channels: int, temperature: float = 10_000) -> Tensor:
    """[...] in 0..1 to [..., channels], sine and cosine in turn at falling frequencies."""
    exponents = torch.arange(0, channels, 2, device=positions.device) / channels
    angles = positions[..., None] * (2 * math.pi) / temperature**exponents
    return torch.stack([angles.sin(), angles.cos()], -1).flatten(-2)


@dataclass(frozen=True)
class Levels:
    """L maps of B images, finest first."""

    tokens: Tensor
    """[B, S, width], each level row by row."""
    shapes: list[tuple[int, int]]
    """Each level's height and width."""
    ratios: Tensor
    """[B, L, 2] the share of each level's width and height that is not padding."""
    visible: Tensor | None
    """[B, S] bool, False on padding; None if there is none."""

    @classmethod
    def of(cls, maps: Sequence[Tensor], shares: Tensor | None = None) -> "Levels":
        """From maps [B, width, h, w] and, if padded, the images' shares of the canvas, [B, 2]."""
        tokens = [level.permute(0, 2, 3, 1).flatten(1, 2) for level in maps]
        joined = torch.cat(tokens, 1) if len(tokens) > 1 else tokens[0]
        shapes = [(level.shape[2], level.shape[3]) for level in maps]
        if shares is None:
            return cls(joined, shapes, torch.ones(joined.shape[0], len(maps), 2, device=joined.device), None)
        cells = torch.tensor([shape[::-1] for shape in shapes]).to(shares, non_blocking=True)
        # A cell counts if it begins inside the image; the margin absorbs rounding in `shares`.
        levels = cls(joined, shapes, (shares[:, None] * cells - 1e-4).ceil() / cells, None)
        return replace(levels, visible=(levels._centres() < 1).all(-1))

    def with_tokens(self, tokens: Tensor) -> "Levels":
        """The same levels with other tokens, [B, S, any width]."""
        return replace(self, tokens=tokens)

    @property
    def lengths(self) -> list[int]:
        """How many tokens each level has."""
        return [height * width for height, width in self.shapes]

    def maps(self) -> list[Tensor]:
        """Each level as [B, width, h, w]."""
        parts = zip(self.tokens.split(self.lengths, 1), self.shapes, strict=True)
        return [part.unflatten(1, shape).permute(0, 3, 1, 2) for part, shape in parts]

    def coarsest(self) -> "Levels":
        """The last level alone."""
        start = sum(self.lengths[:-1])
        visible = None if self.visible is None else self.visible[:, start:]
        return Levels(self.tokens[:, start:], self.shapes[-1:], self.ratios[:, -1:], visible)

    def _axes(self, level: int, shift: float) -> tuple[Tensor, Tensor]:
        """A level's x as [B, 1, w] and y as [B, h, 1], in units of the unpadded image."""
        height, width = self.shapes[level]
        x, y = ((torch.arange(n, device=self.ratios.device) + shift) / n for n in (width, height))
        ratio = self.ratios[:, level, :, None, None]
        return x / ratio[:, 0], y[:, None] / ratio[:, 1]

    def _remembered(self, compute: "Callable[[Levels], Tensor]") -> Tensor:
        """`compute(self)`. Without padding it depends on the shapes alone, so later batches reuse it."""
        if self.visible is not None or torch.compiler.is_compiling():
            return compute(self)
        tokens = self.tokens
        one = _of_one_image(compute, tuple(self.shapes), tokens.shape[-1], tokens.dtype, tokens.device)
        return one.expand(tokens.shape[0], -1, -1)

    def centres(self) -> Tensor:
        """Each token's x and y in units of the unpadded image, [B, S, 2]."""
        return self._remembered(Levels._centres)

    def _centres(self) -> Tensor:
        axes = (self._axes(level, 0.5) for level in range(len(self.shapes)))
        return torch.cat([torch.stack(torch.broadcast_tensors(x, y), -1).flatten(1, 2) for x, y in axes], 1)

    def cells(self) -> Tensor:
        """How many cells of each token's level span the unpadded image's width and height, [B, S, 2]."""
        return self._remembered(Levels._cells)

    def _cells(self) -> Tensor:
        levels = []
        for ratio, (height, width) in zip(self.ratios.unbind(1), self.shapes, strict=True):
            cells = torch.stack([ratio[:, 0] * width, ratio[:, 1] * height], -1)
            levels.append(cells[:, None].expand(-1, height * width, 2))
        return torch.cat(levels, 1)

    def coarsest_positions(self) -> Tensor:
        """The `sine_positions` of the last level, which is small enough to remember."""
        return self.coarsest()._remembered(Levels._first_positions)

    def _first_positions(self) -> Tensor:
        return self.sine_positions()[0]

    def sine_positions(self, shift: float = 0.5) -> list[Tensor]:
        """Per level [B, h * w, width], y before x. `shift` is where in its cell a token lies."""
        positions = []
        for level in range(len(self.shapes)):
            x, y = (sines(axis, self.tokens.shape[-1] // 2) for axis in self._axes(level, shift))
            both = torch.broadcast_tensors(y.to(self.tokens.dtype), x.to(self.tokens.dtype))
            positions.append(torch.cat(both, -1).flatten(1, 2))
        return positions


@lru_cache(maxsize=48)
@torch.inference_mode(False)  # Training may be the next to use the result.
def _of_one_image(
    compute: Callable[[Levels], Tensor],
    shapes: tuple[tuple[int, int], ...],
    width: int,
    dtype: torch.dtype,
    device: torch.device,
) -> Tensor:
    no_tokens = torch.empty(1, 0, width, dtype=dtype, device=device)
    return compute(Levels(no_tokens, list(shapes), torch.ones(1, len(shapes), 2, device=device), None))
