"""What all parts of the sequence predictor share."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from urllib.parse import quote

import torch
from torch import Tensor, nn

from obj2seq.core.detections import Features
from obj2seq.tasks import geometry
from obj2seq.tasks.head import Estimate, Frame
from obj2seq.tasks.schema import Field

Rows = Tensor | None
"""Positions among the chosen queries; None for all of them."""


def take(tensor: Tensor, rows: Rows) -> Tensor:
    return tensor if rows is None else tensor.index_select(0, rows)


def spread(tensor: Tensor, rows: Rows, count: int) -> Tensor:
    """The inverse of `take`, with zeros in the other rows."""
    return tensor if rows is None else tensor.new_zeros(count, *tensor.shape[1:]).index_copy(0, rows, tensor)


def module_key(field: str) -> str:
    """Weights are stored under their field's name, which may be any text."""
    return "field_" + quote(field, safe="").replace(".", "%2E")


@dataclass(frozen=True)
class Chosen:
    """M (query, class) pairs to decode. Boxes are centred and in units of the image."""

    features: Tensor  # [M, width]
    reference: Tensor  # [M, 2 or 4]
    box: Tensor | None  # [M, 4], unless it is still to be decoded
    image: Tensor  # [M] int64
    classes: Tensor  # [M] int64

    def take(self, rows: Rows) -> "Chosen":
        box = None if self.box is None else take(self.box, rows)
        features, reference = take(self.features, rows), take(self.reference, rows)
        return Chosen(features, reference, box, take(self.image, rows), take(self.classes, rows))

    def frame(self, features: Features) -> Frame:
        assert self.box is not None
        size = features.images.sizes[self.image]
        return Frame(geometry.from_unit(self.box, size), size, self.classes)


@dataclass(frozen=True)
class Decoded:
    rows: Rows
    passes: list[Estimate]  # of those rows; the last is the answer

    def for_all(self, count: int) -> Estimate:
        return self.passes[-1].map(lambda tensor: spread(tensor, self.rows, count))


@contextmanager
def rehearsal() -> Iterator[None]:
    """For a pass without gradients through layers that are trained later in the same step."""
    with torch.no_grad():
        yield
    # Older torch would reuse the casts of this pass, and so lose the weights' gradients (pytorch#65766).
    torch.clear_autocast_cache()


class Part(nn.Module):
    """Decodes `fields` for the queries of the decoder's `layers`."""

    looks_from_box = False
    """Whether it reads the image inside a query's box, and so learns nothing where that box is wrong."""

    def __init__(self, fields: dict[str, Field], layers: range) -> None:
        super().__init__()
        self.fields = {name: replace(field, terms={}) for name, field in fields.items()}  # for pickle
        self.layers = layers

    def has(self, name: str, classes: Tensor) -> Tensor:
        return self.fields[name].classes.to(classes.device, non_blocking=True)[classes]

    def plan(self, classes: Tensor, wanted: dict[str, Tensor], device: torch.device) -> dict[str, Rows]:
        """The rows to decode of each field: those `wanted`, and those that a wanted later field builds on.

        `classes` and `wanted` are on the host, so the device is not waited for.
        """
        plan: dict[str, Rows] = {}
        needed = torch.zeros_like(classes, dtype=torch.bool)
        for name in reversed(self.fields):
            rows = needed & self.has(name, classes) | wanted.get(name, False)
            needed = needed | rows
            if rows.any():
                plan[name] = None if rows.all() else rows.nonzero()[:, 0].to(device, non_blocking=True)
        return dict(reversed(plan.items()))

    def forward(self, chosen: Chosen, features: Features, plan: dict[str, Rows]) -> dict[str, Decoded]:
        raise NotImplementedError
