"""Kinds: the types of field that a sequence is made of, and their terms."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Protocol, get_args

import torch
from torch import Tensor

from obj2seq.tasks.geometry import Affine
from obj2seq.tasks.head import Estimate, Frame, Head, HeadSizes
from obj2seq.tasks.objects import Objects
from obj2seq.tasks.settings import Settings
from obj2seq.tasks.table import Annotation

Change = Literal["move", "scale", "flip", "turn", "colour"]
"""What augmentation may do: shift, crop and tile; zoom; mirror left to right; quarter turns; recolour."""

ALL_CHANGES: frozenset[Change] = frozenset(get_args(Change))

Distance = Callable[[Estimate, Tensor, Frame], Tensor]
Point = Sequence[float]


@dataclass(frozen=True)
class Term:
    """A distance between estimates and true values, with its divisor and its default weights."""

    distance: Distance
    """One number per object. It broadcasts: matching gives it estimates [N, Q, ...] and truth [N, 1, ...]."""
    loss: float = 1.0
    """The weight in the loss, where no spec gives one."""
    cost: float = 0.0
    """The weight in matching, where no spec gives one."""
    count: Callable[[Tensor], Tensor] | None = None
    """What each true value adds to the divisor, [N, ...] to [N]. By default 1 if it is known."""
    matching_distance: Distance | None = None
    """Replaces `distance` in matching."""
    over_all_objects: bool = False
    """Divide by the number of all objects of the field's classes, known or not."""


class Pen(Protocol):
    """Draws one object, in its colour, in the image's pixels."""

    def line(self, points: Sequence[Point], closed: bool = False, tint: int | None = None) -> None:
        """`tint` picks a stable colour in place of the object's."""

    def dot(self, point: Point, tint: int | None = None) -> None: ...

    def region(self, mask: Any, corner: Point | None = None) -> None:
        """Shade a boolean array of the image's height and width."""

    def caption(self, text: str) -> None:
        """Add to the object's label."""


class Kind:
    """One type of field. A subclass sets `name` and overrides what differs from a plain vector of numbers.

    True and predicted values share one layout, `shape`, and positions in them are pixels. Methods on
    values take any leading dimensions unless they say otherwise.
    """

    name: ClassVar[str]

    class Options(Settings):
        """The keys that a spec may give beside `field` and `kind`."""

        source: str | None = None
        """The annotation key to read; by default the field's name."""

    tokens: int = 1
    """How many tokens decode the field. Each can look at its own place in the image."""
    width: int = 1
    """How many logits a token emits."""
    survives: frozenset[Change] = frozenset()
    """The changes under which `transform` keeps the label true. Augmentation makes no others."""
    presumes: frozenset[Change] = frozenset()
    """Those of them that only usually do, depending on how the data was labelled. `auto` never makes them."""
    metric: ClassVar[str | None] = None
    """The metric of a task that has such a field and names none."""

    def __init__(self, field: str, options: Any) -> None:
        self.field = field
        self.options = options

    @classmethod
    def sources(cls, field: str, options: Any) -> list[str]:
        """The annotation keys that may hold the field; an object with any of them counts as labelled."""
        return [options.source or field]

    @classmethod
    def complete(cls, field: str, options: Any, labelled: Iterable[Annotation]) -> Any:
        """Fill in the options that a spec left to the data. `labelled` is lazy and can be walked once."""
        return options

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.tokens * self.width,)

    def find(self, annotation: Annotation) -> Any:
        """The field as the data has it, or None."""
        found = (annotation.get(key) for key in self.sources(self.field, self.options))
        return next((raw for raw in found if raw is not None), None)

    def read(self, annotation: Annotation) -> Tensor | None:
        """An object's true value, or None if unknown. Accepts what `write` gives; ValueError if malformed."""
        raw = self.find(annotation)
        return None if raw is None else torch.tensor(raw, dtype=torch.float32).reshape(self.shape)

    def write(self, value: Tensor, class_name: str, size: tuple[int, int]) -> Any:
        """One object's value as JSON, for an image of this width and height."""
        return value.tolist()

    def draw(self, pen: Pen, written: Any, class_name: str) -> None:
        """Draw what `write` gave."""
        pen.caption(f"{self.field}: {written}")

    def decode(self, logits: Tensor, frame: Frame) -> Tensor:
        """Logits [..., tokens, width] to values. Tensor operations only, so that it exports."""
        return logits.flatten(-2)

    def head(self, sizes: HeadSizes) -> Head | None:
        """A module of the kind's own, in place of one linear layer and `decode`."""
        return None

    def terms(self) -> dict[str, Term]:
        return {"l1": Term(lambda estimate, truth, frame: (estimate.value - truth).abs().sum(-1))}

    def transform(self, values: Tensor, affine: Affine) -> Tensor:
        """Follow an affine map of the image, mirroring included. `values` is [N, *shape]."""
        return values

    def crop(self, values: Tensor, window: Tensor) -> tuple[Tensor, Tensor]:
        """True values once only the box `window` is left of the image, and which are still known, [N]."""
        return values, torch.ones(len(values), dtype=torch.bool)

    def bounds(self, value: Tensor) -> Tensor | None:
        """The box around one value, for data that gives no box."""
        return None

    def finish(self, objects: Objects, size: tuple[int, int], names: list[str]) -> Objects:
        """Finish an image as a whole, in the original's pixels. `names` are the classes."""
        return objects
