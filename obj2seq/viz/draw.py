"""Drawing predictions or truth."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from obj2seq.tasks import Kind, Table
from obj2seq.tasks.objects import BOX, Record
from obj2seq.tasks.schema import Schema
from obj2seq.viz.canvas import Canvas, ObjectPen
from obj2seq.viz.labels import Labeller
from obj2seq.viz.style import ALARM, DARK, LETTER_SIZE, class_colour

_MOST_TAGS = 12


@dataclass(frozen=True)
class Flag:
    """A box to draw attention to, with a word that says why."""

    box: Sequence[float]
    word: str


def _named(name: str, score: float | None) -> str:
    return name if score is None else f"{name} {score:.2f}"


def draw(
    image: Image.Image,
    record: Record,
    kinds: Mapping[str, Kind],
    threshold: float = 0.0,
    tag_threshold: float = 0.5,
    long_side: int | None = None,
    flags: Sequence[Flag] = (),
) -> Image.Image:
    """A copy of `image` with a record's objects and tags, from their thresholds up. Truth has no scores.

    Without `long_side`, the copy has the image's size, or is enlarged to 640 pixels.
    Each of `flags` gets a red and white frame.

    >>> draw(Image.open("photo.jpg"), record, {"box": box_kind}).save("drawn.jpg")
    """
    canvas = Canvas(image, (record.get("width", image.width), record.get("height", image.height)), long_side)
    objects = [entry for entry in record.get("objects", []) if entry.get("score", math.inf) >= threshold]
    objects.sort(key=lambda entry: -entry.get("score", 1))
    pens = [ObjectPen(canvas, class_colour(entry["class"])) for entry in objects]
    for entry, pen in zip(objects[::-1], pens[::-1], strict=True):
        for name, kind in kinds.items():
            if entry.get(name) is not None:
                kind.draw(pen, entry[name], entry["class"])
    frames = [canvas.striped_frame(flag.box, ALARM) for flag in flags]

    drawn = canvas.finish()
    boxes = np.reshape([entry[BOX] for entry in objects], (-1, 4)) * np.tile(canvas.zoom, 2)
    boxes += np.multiply((-1, -1, 1, 1), canvas.unit)  # to the outside of the stroke
    labeller = Labeller(drawn, LETTER_SIZE * canvas.unit, boxes)
    for flag, frame in zip(flags, frames, strict=True):
        if np.isfinite(frame).all():
            labeller.at_box([flag.word], ALARM, frame)
    tags = record.get("labels", {})
    likely = [name for name, score in tags.items() if score is None or score >= tag_threshold]
    for name in sorted(likely, key=lambda name: -(tags[name] or 0))[:_MOST_TAGS]:
        labeller.in_corner(_named(name, tags[name]), DARK)
    for entry, pen, box in zip(objects, pens, boxes, strict=True):
        heading = _named(entry["class"], entry.get("score"))
        if not np.isfinite(box).all():
            continue
        has_room = bool(pen.captions) and labeller.at_box([heading, *pen.captions], pen.colour, box.tolist())
        if not has_room:
            labeller.at_box([heading], pen.colour, box.tolist())
    return drawn


def true_record(schema: Schema, table: Table, image: int) -> Record:
    """An image's labels in the form that `draw` takes."""
    width, height = table.sizes[image].tolist()
    objects = schema.write(schema.read(table, image), (width, height))
    names = {table.categories[position].name for position in table.present(image)}
    return {
        "width": width,
        "height": height,
        "labels": dict.fromkeys(sorted(names & schema.index.keys())),
        "objects": [{key: value for key, value in entry.items() if key != "score"} for entry in objects],
    }
