"""Keeping a model's labels out of scores, or saying that they are in them."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from obj2seq.data.provenance import credited_objects, model_labelled, provenance_of
from obj2seq.engine.terminal import some
from obj2seq.tasks.objects import BOX
from obj2seq.tasks.table import Column, Table


def _agreement(what: str, teachers: Iterable[str]) -> str:
    return (
        f"{what} came from a model ({some(sorted(teachers)) or 'or from nobody'}), so the scores measure "
        "agreement with that model, not accuracy. To measure accuracy, score images that people labelled."
    )


def _people_images(table: Table) -> tuple[Table, list[str]]:
    by_model = model_labelled(table)
    if not by_model.any():
        return table, []
    if not by_model.all():
        note = f"A model labelled {by_model.sum():,} of the {len(table):,} images, so those are not scored."
        return table.take(np.flatnonzero(~by_model)), [note]
    teachers = {teacher for image in range(len(table)) for teacher in provenance_of(table, image).searched}
    teachers |= {credits[BOX].teacher for credits in credited_objects(table).values() if BOX in credits}
    return table, [_agreement("Labels of all the images to score", teachers)]


def _people_fields(table: Table) -> tuple[Table, list[str]]:
    # An object that a model found is only here if its whole image is, which has been said already.
    filled = {row: credits for row, credits in credited_objects(table).items() if BOX not in credits}
    columns, notes = dict(table.columns), []
    for key in sorted({key for credits in filled.values() for key in credits} & columns.keys()):
        teachers = {row: credits[key].teacher for row, credits in filled.items() if key in credits}
        by_people = columns[key].filled & ~table.crowd
        by_people[list(teachers)] = False
        if by_people.any():
            cells = enumerate(columns[key].encoded_rows())
            columns[key] = Column.of_encoded([b"" if row in teachers else cell for row, cell in cells])
            notes.append(f"A model gave {len(teachers):,} objects their `{key}`, so those are not scored.")
        else:
            notes.append(_agreement(f"Every `{key}` to score", set(teachers.values())))
    return replace(table, columns=columns) if notes else table, notes


def true_labels(table: Table) -> tuple[Table, str | None]:
    """A table to score on, and a note if a model has labelled any of it.

    A model's images and fields are left out wherever people have labelled others.
    """
    table, on_images = _people_images(table)
    table, on_fields = _people_fields(table)
    return table, " ".join(on_images + on_fields) or None
