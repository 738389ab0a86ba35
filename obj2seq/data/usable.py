"""The images that have enough labels to be trained on, as `augment.at_least` asks."""

from collections.abc import Mapping
from itertools import islice

import numpy as np
import torch
from numpy.typing import NDArray

from obj2seq.tasks import Table
from obj2seq.tasks.errors import UserError, unknown
from obj2seq.tasks.schema import Field, Schema

_ROWS_AT_ONCE = 1024


def _counts(table: Table, schema: Schema, field: Field, term: str) -> NDArray[np.float64]:
    """What each image adds to a term's divisor."""
    has_field = dict(zip(schema.names, field.classes.tolist(), strict=True))
    wanted = np.array([has_field.get(category.name, False) for category in table.categories], bool)
    rows = np.flatnonzero(wanted[table.category] & ~table.crowd)
    values = ((row, field.kind.read(table.annotation(row))) for row in map(int, rows))
    known = ((row, value) for row, value in values if value is not None)
    count = field.terms[term][0].count
    counts = np.zeros(len(table.crowd))
    while chunk := dict(islice(known, _ROWS_AT_ONCE)):
        counts[list(chunk)] = count(torch.stack(list(chunk.values()))).numpy() if count else 1
    return np.bincount(table.image_of_object, counts, len(table)).astype(float)


def usable_images(table: Table, schema: Schema, at_least: Mapping[str, int]) -> NDArray[np.int64]:
    """The images that add at least so much to each term's divisor."""
    fields = {term: field for field in schema.fields.values() for term in field.terms}
    usable = np.ones(len(table), bool)
    for term, least in at_least.items():
        if term not in fields:
            raise UserError(f"augment.at_least: {unknown('term', term, fields)}")
        usable &= _counts(table, schema, fields[term], term) >= least
    return np.flatnonzero(usable)
