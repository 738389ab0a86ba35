"""What passes between the sequence predictor and a kind: the contexts in, an estimate out."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor, nn


@dataclass(frozen=True)
class Estimate:
    """A field as predicted for some objects. All its tensors share the objects' leading dimensions."""

    value: Tensor  # [..., *kind.shape], in the pixels of the network's input
    logits: Tensor | None = None  # [..., tokens, width]
    extras: tuple[Tensor, ...] = ()  # whatever else a kind's own head leaves for its terms
    look_at: Tensor | None = None  # [..., tokens, 2] pixels at which each token samples in the next pass

    def map(self, function: Callable[[Tensor], Tensor]) -> "Estimate":
        return Estimate(
            function(self.value),
            None if self.logits is None else function(self.logits),
            tuple(map(function, self.extras)),
            None if self.look_at is None else function(self.look_at),
        )


@dataclass(frozen=True)
class Frame:
    """Where objects lie: their predicted boxes when decoding, their true ones for a term."""

    box: Tensor  # [..., 4] x0, y0, x1, y1 in pixels
    size: Tensor  # [..., 2] width and height of each object's image
    classes: Tensor  # [...] int64

    def map(self, function: Callable[[Tensor], Tensor]) -> "Frame":
        return Frame(function(self.box), function(self.size), function(self.classes))


@dataclass(frozen=True)
class HeadSizes:
    """The sizes that a head is built for."""

    width: int  # of tokens, and of what `View.sample` returns
    query_width: int  # of `View.query` and `View.memory`
    backbone: tuple[int, ...]  # of each of `View.backbone`
    depth: int = 0  # blocks that it may add, since the features may not have been trained for its field


@dataclass(frozen=True)
class View:
    """What a head may see of M objects in B images."""

    frame: Frame
    image: Tensor  # [M] int64, each object's image
    query: Tensor  # [M, query_width], the decoder's output
    sample: Callable[[Tensor], Tensor]  # pixels [M, N, 2] to the features there, of all levels, [M, N, width]
    backbone: list[Tensor]  # [B, channels, h, w] per level, finest first
    memory: list[Tensor]  # [B, query_width, h, w] per level, finest first
    canvas: tuple[int, int]  # width and height of the padded batch, which every level spans


class Head(nn.Module):
    """Turns a field's tokens into an estimate. A kind has its own if it needs the image, as a mask does.

    A head runs on a varying number of objects, so it must not use batch norm.
    """

    passes = 1
    """How many times the tokens attend and the head runs. Every pass is trained; the last is reported."""

    def forward(self, tokens: Tensor, view: View, previous: Estimate | None) -> Estimate:
        """`tokens` is [M, kind.tokens, width]; `previous` is the last pass's estimate, detached."""
        raise NotImplementedError
