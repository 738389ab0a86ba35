"""Showing the likely errors that `check --model` finds, as a table and as drawings."""

from collections.abc import Sequence
from pathlib import Path

from obj2seq.cli.tables import print_line, print_table
from obj2seq.data.images import read_image
from obj2seq.engine.terminal import tracked
from obj2seq.inference.drawings import Drawings
from obj2seq.inference.model import Model
from obj2seq.labelling.suspects import Suspect
from obj2seq.tasks.objects import BOX
from obj2seq.tasks.table import Table

_MOST_SHOWN = 20


def _verdict(suspect: Suspect) -> str:
    if suspect.fault == "missing":
        return f"missing {suspect.predicted_class}"
    if suspect.fault == "wrong class":
        return f"{suspect.predicted_class}, not {suspect.labelled_class}"
    return f"badly placed {suspect.labelled_class}"


def draw_suspects(
    suspects: Sequence[Suspect], model: Model, splits: dict[str, Table], folder: Path, limit: int
) -> None:
    """Draw each of the worst among its image's labels, framing the box that the model would give it."""
    from obj2seq.viz.draw import Flag, draw

    places = {table.paths[image]: (table, image) for table in splits.values() for image in range(len(table))}
    drawings, worst = Drawings(folder, map(Path, places)), suspects[:limit]
    kinds = {BOX: model.schema.fields[BOX].kind}
    for rank, suspect in enumerate(tracked(worst, "Drawing", len(worst)), 1):
        table, image = places[suspect.image]
        labels = [
            {"class": table.categories[table.category[row]].name, BOX: table.box[row].tolist()}
            for row in table.rows(image)
        ]
        picture = read_image(suspect.image, pixel_range=model.resize.pixel_range)
        drawn = draw(
            picture, {"objects": labels}, kinds, flags=[Flag(suspect.predicted_box, _verdict(suspect))]
        )
        drawings.save(drawn, Path(f"{rank:0{len(str(len(worst)))}}-{Path(suspect.image).name}"))


def print_suspects(suspects: Sequence[Suspect]) -> None:
    print_line()
    print_line(f"Suspect labels: {len(suspects):,}")
    rows = [
        [rank, f"{own.suspicion:.2f}", _verdict(own), f"{own.split}/{Path(own.image).name}"]
        for rank, own in enumerate(suspects[:_MOST_SHOWN], 1)
    ]
    if rows:
        print_table(["", "Suspicion", "The model says", "Image"], rows)
        print_line("--draw DIR draws the worst, and --json FILE lists them all with their boxes.")
