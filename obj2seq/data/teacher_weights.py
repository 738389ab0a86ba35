"""How much a model's labels count in training."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Literal

import torch
from pydantic import Field

from obj2seq.data.provenance import Credits, Doubt
from obj2seq.tasks.objects import BOX, Objects
from obj2seq.tasks.schema import Schema

TeacherWeight = Annotated[float, Field(ge=0, le=1)] | Literal["score"]


def weighted(objects: Objects, schema: Schema, credits: Sequence[Credits], weight: TeacherWeight) -> Objects:
    """True objects with the weights of those fields that came from a model. Each object has its `credits`."""
    if weight == 1 or not any(credits):
        return objects

    def weight_of(own: Credits, keys: Sequence[str]) -> float:
        scores = [own[key].score for key in (BOX, *keys) if key in own]
        if not scores:
            return 1.0
        return min(scores) if weight == "score" else weight

    weights = {}
    for name, field in schema.fields.items():
        keys = field.kind.sources(name, field.kind.options)
        weights[name] = torch.tensor([weight_of(own, keys) for own in credits], dtype=torch.float32)
    return replace(objects, weights=weights)


def with_doubts(objects: Objects, schema: Schema, doubts: Sequence[Doubt]) -> Objects:
    """True objects, and one of weight 0 for each doubt.

    A doubt is matched to a query like any object. That query then has no loss, and the rest of the image
    still counts as background.
    """
    ours = [doubt for doubt in doubts if doubt.class_name in schema.index]
    ours = [doubt for doubt in ours if schema.has_boxes[schema.index[doubt.class_name]]]
    if not ours:
        return objects
    fields = {name: torch.zeros(len(ours), *field.kind.shape) for name, field in schema.fields.items()}
    doubtful = Objects(
        classes=torch.tensor([schema.index[doubt.class_name] for doubt in ours]),
        score=torch.ones(len(ours)),
        fields=fields | {BOX: torch.tensor([doubt.box for doubt in ours], dtype=torch.float32)},
        known={name: torch.full((len(ours),), name == BOX) for name in fields},
        weights={BOX: torch.zeros(len(ours))},
    )
    return Objects.join([objects, doubtful])
