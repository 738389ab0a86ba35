"""Drawing a sample of a data set's labels, for `check --draw`."""

from pathlib import Path

import numpy as np

from obj2seq.data.images import read_image
from obj2seq.engine.terminal import note, tracked
from obj2seq.inference.drawings import Drawings
from obj2seq.tasks.errors import UserError
from obj2seq.tasks.resize import PixelRange
from obj2seq.tasks.schema import Schema
from obj2seq.tasks.table import Table


def draw_labels(
    splits: dict[str, Table], schema: Schema, folder: Path, limit: int, pixel_range: PixelRange
) -> None:
    from obj2seq.viz.draw import draw, true_record

    drawings = Drawings(folder, (Path(t.paths[image]) for t in splits.values() for image in range(len(t))))
    kinds = {name: field.kind for name, field in schema.fields.items()}
    for split, table in splits.items():
        # Spread over the split, since neighbours tend to look alike.
        chosen = np.linspace(0, len(table) - 1, min(limit, len(table))).round().astype(int).tolist()
        for image in tracked(chosen, "Drawing", len(chosen)):
            path = Path(table.paths[image])
            try:
                picture = read_image(path, pixel_range=pixel_range)
                record = true_record(schema, table, image)
            except (UserError, ValueError, TypeError, RuntimeError) as error:
                note(f"{path.name} is not drawn: {error}")
                continue
            drawings.save(draw(picture, record, kinds), Path(split, path.name))
