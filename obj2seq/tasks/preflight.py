"""Running each kind and metric once before training, so that a plugin's fault shows at once and by name.

Writing, drawing and scoring would otherwise first run at a validation, minutes into the run.
"""

import json
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from unittest.mock import create_autospec

import numpy as np
import torch
from torch import Tensor

from obj2seq.tasks.errors import UserError
from obj2seq.tasks.geometry import Affine
from obj2seq.tasks.head import Frame
from obj2seq.tasks.kind import Kind, Pen
from obj2seq.tasks.metric import Evaluation
from obj2seq.tasks.objects import BOX, Objects, Record
from obj2seq.tasks.schema import Schema
from obj2seq.tasks.table import Table

_IMAGES_A_FIELD = 2
_MALFORMED = (ValueError, TypeError, RuntimeError)  # What `read` raises for a bad label.


@contextmanager
def _blaming(plugin: str, owner: object, method: str) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        last = traceback.extract_tb(error.__traceback__)[-1]
        place = "" if last.filename == __file__ else f" ({last.filename}, line {last.lineno})"
        raise UserError(
            f"The plugin {plugin} failed in {type(owner).__name__}.{method}, tried on a few labels before "
            f"training: {type(error).__name__}: {error}{place}. See docs/plugins.md."
        ) from error


def _labelled_images(kind: Kind, table: Table, classes: set[str]) -> list[int]:
    """The first images that have a label for the field."""
    labelled = np.full(len(table.category), kind.field == BOX)
    for key in table.columns.keys() & set(kind.sources(kind.field, kind.options)):
        labelled |= table.columns[key].filled
    ours = np.array([category.name in classes for category in table.categories], bool)[table.category]
    return np.unique(table.image_of_object[labelled & ours & ~table.crowd])[:_IMAGES_A_FIELD].tolist()


def _can_be_read(schema: Schema, table: Table, image: int) -> bool:
    """False if the image has a malformed label, which the data's own check will name."""
    for annotation in map(table.annotation, table.rows(image)):
        position = schema.index.get(annotation.category.name)
        for field in schema.fields.values():
            if position is None or not field.classes[position]:
                continue
            with _blaming(schema.registry.kinds.plugins[field.kind.name], field.kind, "read"):
                try:
                    value = field.kind.read(annotation)
                except _MALFORMED:
                    return False
                if value is not None:
                    _check_shape(value, field.kind.shape)
    return True


def _check_shape(value: object, shape: tuple[int, ...]) -> None:
    if not isinstance(value, Tensor) or value.shape != shape:
        found = f"the shape {tuple(value.shape)}" if isinstance(value, Tensor) else type(value).__name__
        raise TypeError(f"it has to give a tensor of the shape {shape}, not {found}")


def _try_kind(schema: Schema, kind: Kind, objects: Objects, size: tuple[int, int]) -> None:
    """Take one true value, and one decoded from logits of zero, along the path of a prediction."""
    plugin = schema.registry.kinds.plugins[kind.name]
    one = objects[objects.known[kind.field]][:1]
    if not len(one):
        return
    true, name = one.fields[kind.field], schema.names[int(one.classes[0])]
    with _blaming(plugin, kind, "decode"):
        frame = Frame(one.box, torch.tensor([size], dtype=torch.float32), one.classes)
        decoded = kind.decode(torch.zeros(1, kind.tokens, kind.width), frame)
        _check_shape(decoded, tuple(true.shape))
    with _blaming(plugin, kind, "transform"):
        _check_shape(kind.transform(true, Affine.scaling(1, 1)), tuple(true.shape))
    with _blaming(plugin, kind, "crop"):
        cropped, _ = kind.crop(true, torch.tensor([0.0, 0.0, *size]))
        _check_shape(cropped, tuple(true.shape))
    with _blaming(plugin, kind, "finish"):
        kind.finish(one, size, schema.names)
    for value in (true[0], decoded[0]):
        with _blaming(plugin, kind, "write"):
            written = json.loads(json.dumps(kind.write(value, name, size)))
        with _blaming(plugin, kind, "draw"):
            kind.draw(create_autospec(Pen, instance=True), written, name)


def _try_image(schema: Schema, table: Table, image: int) -> Record:
    """The image's labels as a record."""
    width, height = table.sizes[image].tolist()
    objects = schema.read(table, image)
    for field in schema.fields.values():
        _try_kind(schema, field.kind, objects, (width, height))
    labels = {table.categories[position].name: 1.0 for position in table.present(image)}
    place = {"image": table.paths[image], "width": width, "height": height}
    return place | {"labels": labels, "objects": schema.write(objects, (width, height))}


def _try_metrics(schema: Schema, table: Table, records: list[Record]) -> None:
    """On the truth, and on finding nothing, as a new model does."""
    nothing: list[Record] = [record | {"objects": []} for record in records]
    labelled = {category.name for category in table.categories}
    for spec in schema.tasks:
        classes = [name for name in spec.classes or [] if name in labelled]
        for name in (spec.metrics or []) if classes else []:
            metric = schema.registry.metrics.get(name, spec.origin)
            with _blaming(schema.registry.metrics.plugins[name], metric, "score"):
                for predictions in (records, nothing):
                    figures = metric.score(Evaluation(table, predictions, classes, schema.kinds_of(spec)))
                    json.dumps({figure: float(value) for figure, value in figures.items()})


def try_plugins(schema: Schema, tables: Sequence[Table]) -> None:
    """Run each field's kind and each metric on a few labels. A crash becomes a `UserError` that names it.

    It draws no random numbers, and leaves malformed labels to `check_labels`.
    """
    for table in tables:
        images = set() if schema.fields else {0}
        for field in schema.fields.values():
            classes = {schema.names[position] for position in field.classes.nonzero()[:, 0].tolist()}
            images.update(_labelled_images(field.kind, table, classes))
        if readable := [image for image in sorted(images) if _can_be_read(schema, table, image)]:
            records = [_try_image(schema, table, image) for image in readable]
            _try_metrics(schema, table.take(readable), records)
