"""What passes between the sequence predictor and a kind: the contexts in, an estimate out."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor, nn


@dataclass(frozen=True)
class Estimate:
    """A field as predicted for some objects. All its tensors share the objects' leading dimensions."""

    value: Tensor
    """[..., *kind.shape], in the pixels of the network's input."""
    logits: Tensor | None = None
    """[..., tokens, width], what `decode` was given. A kind's own head may leave it out."""
    extras: tuple[Tensor | None, ...] = ()
    """Whatever else a kind's own head leaves for its terms, best as a `NamedTuple`. Empty after `decode`."""
    look_at: Tensor | None = None
    """[..., tokens, 2], the pixels at which each token samples the image before the head's next pass."""

    def map(self, function: Callable[[Tensor], Tensor]) -> "Estimate":
        """The estimate with `function` applied to each of its tensors, the extras included."""

        def apply(tensor: Tensor | None) -> Tensor | None:
            return None if tensor is None else function(tensor)

        extras = [apply(tensor) for tensor in self.extras]
        same_type = getattr(self.extras, "_make", tuple)  # A named tuple keeps its names.
        return Estimate(function(self.value), apply(self.logits), same_type(extras), apply(self.look_at))


@dataclass(frozen=True)
class Frame:
    """Where objects lie: their predicted boxes when decoding, their true ones for a term."""

    box: Tensor
    """[..., 4]: x0, y0, x1, y1 in the pixels of the network's input."""
    size: Tensor
    """[..., 2]: the width and height of each object's image, as the network sees it."""
    classes: Tensor
    """[...] int64: each object's position in the model's list of classes."""

    def map(self, function: Callable[[Tensor], Tensor]) -> "Frame":
        """The frame with `function` applied to each of its tensors."""
        return Frame(function(self.box), function(self.size), function(self.classes))


@dataclass(frozen=True)
class HeadSizes:
    """The sizes that a head is built for."""

    width: int
    """The channels of a token, and of what `View.sample` returns."""
    query_width: int
    """The channels of `View.query` and of each level of `View.memory`."""
    backbone: tuple[int, ...]
    """The channels of each level of `View.backbone`."""
    depth: int = 0
    """How many blocks the head may add, because the features may not have been trained for its field."""


@dataclass(frozen=True)
class View:
    """What a head may see of M objects in B images."""

    frame: Frame
    """The objects' predicted boxes, with the leading dimension M."""
    image: Tensor
    """[M] int64: the image that each object lies in."""
    query: Tensor
    """[M, query_width]: the decoder's output for each object."""
    sample: Callable[[Tensor], Tensor]
    """Takes pixels [M, N, 2] in each object's image, and gives the features there, [M, N, width]."""
    backbone: list[Tensor]
    """The backbone's levels, the finest first, each [B, channels, h, w]."""
    memory: list[Tensor]
    """The encoder's levels, the finest first, each [B, query_width, h, w]."""
    canvas: tuple[int, int]
    """The width and height of the padded batch in pixels. Every level spans all of it."""


class Head(nn.Module):
    """Turns a field's tokens into an estimate. A kind has its own if it needs the image, as a mask does.

    A head runs on a varying number of objects, so it must not use batch norm.
    """

    passes = 1
    """How many times the tokens attend and the head runs. Every pass is trained; the last is reported."""

    def forward(self, tokens: Tensor, view: View, previous: Estimate | None) -> Estimate:
        """`tokens` is [M, kind.tokens, width]. `previous` is the last pass's estimate, detached, or None."""
        raise NotImplementedError
