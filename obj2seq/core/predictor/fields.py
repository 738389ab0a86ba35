"""Field predictors: the modules, each for some of the fields, that a predictor is made of."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar
from urllib.parse import quote

import torch
from torch import Tensor, nn

from obj2seq.core.detections import Chosen, Features
from obj2seq.core.tensors import Rows, rows_where, send, spread
from obj2seq.tasks.head import Estimate
from obj2seq.tasks.schema import Field, Schema


def module_key(field: str) -> str:
    """The name under which to keep a field's weights, so that they are found when a model is extended."""
    return "field_" + quote(field, safe="").replace(".", "%2E")


@dataclass(frozen=True)
class Decoded:
    """One field, decoded for some of the chosen queries."""

    rows: Rows
    """Their positions among the chosen queries, int64; None for all."""
    passes: list[Estimate]
    """The estimates for those rows. Each is trained, and the last is reported."""

    def for_all(self, count: int) -> Estimate:
        """The last estimate for all `count` chosen queries, with zeros where it was not decoded."""
        return self.passes[-1].map(lambda tensor: spread(tensor, self.rows, count))


class FieldPredictor(nn.Module):
    """Decodes some fields, in order, for the queries of some of the decoder's layers."""

    looks_from_box: ClassVar[bool] = False
    """Whether it reads the image inside a query's box. Training then gives it the true box for a poor one."""

    def __init__(self, schema: Schema, names: Sequence[str], layers: range) -> None:
        """It decodes the fields `names` of the schema for the decoder's `layers`, kept as `self.layers`."""
        super().__init__()
        self.schema, self.names, self.layers = schema, list(names), layers

    @property
    def fields(self) -> dict[str, Field]:
        """Its fields by name. Each has a `kind`, and `classes` [K] bool that says which classes have it."""
        return {name: self.schema.fields[name] for name in self.names}

    def has(self, name: str, classes: Tensor) -> Tensor:
        """Whether each of `classes` has the field."""
        return send(self.schema.fields[name].classes, classes.device)[classes]

    def plan(self, classes: Tensor, wanted: dict[str, Tensor], device: torch.device) -> dict[str, Rows]:
        """The rows to decode of each field: those `wanted`, and those that a wanted later field builds on.

        `classes` [M] and the masks `wanted` [M] are on the host, so the device is not waited for.
        """
        plan: dict[str, Rows] = {}
        needed = torch.zeros_like(classes, dtype=torch.bool)
        for name in reversed(self.names):
            rows = (needed & self.has(name, classes)) | wanted.get(name, False)
            needed = needed | rows
            if rows.any():
                plan[name] = rows_where(rows, device)
        return dict(reversed(plan.items()))

    def forward(self, chosen: Chosen, features: Features, plan: dict[str, Rows]) -> dict[str, Decoded]:
        """Each field of `plan`, decoded for the queries `chosen.take(plan[field])`."""
        raise NotImplementedError
