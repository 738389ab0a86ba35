"""Pairing the lines of a file of predictions with a data set's images."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath

from obj2seq.engine.terminal import some
from obj2seq.tasks.errors import UserError
from obj2seq.tasks.objects import Record
from obj2seq.tasks.table import Table


def _endings(path: str) -> list[tuple[str, ...]]:
    """A path's last part, its last two, and so on, whichever system wrote it."""
    parts = PureWindowsPath(path).parts
    return [parts[-length:] for length in range(1, len(parts) + 1)]


def pair_records(records: Sequence[Record], table: Table, path: Path) -> list[Record | None]:
    """Each image's record, if it has one. Files may have moved since, so paths are compared from the end."""
    files = [table.paths[image] for image in range(len(table))]
    by_file = {Path(file).resolve(): image for image, file in enumerate(files)}
    by_ending = defaultdict(list)
    for image, file in enumerate(files):
        for ending in _endings(file):
            by_ending[ending].append(image)

    claims: dict[int, list[tuple[float, Record]]] = defaultdict(list)
    for record in records:
        shared = [ending for ending in _endings(record["image"]) if ending in by_ending]
        if (same := by_file.get(Path(record["image"].replace("\0", "")).resolve())) is not None:
            claims[same].append((float("inf"), record))
        elif shared and len(by_ending[shared[-1]]) == 1:
            claims[by_ending[shared[-1]][0]].append((len(shared), record))

    paired: list[Record | None] = [None] * len(table)
    for image, claimed in claims.items():
        closest = max(closeness for closeness, _ in claimed)
        record, *others = (record for closeness, record in claimed if closeness == closest)
        if others:
            raise UserError(f"{path}: {files[image]} has {len(others) + 1} lines. Keep one for each image.")
        width, height = table.sizes[image].tolist()
        if (record["width"] or width, record["height"] or height) != (width, height):
            raise UserError(
                f"{path}: {record['image']} is {record['width']} x {record['height']} here but "
                f"{width} x {height} in the data. Predict on the data's own images."
            )
        paired[image] = record | {"image": files[image], "width": width, "height": height}
    return paired


def all_paired(paired: Sequence[Record | None], table: Table, path: Path) -> list[Record]:
    """A score over some of the images would pass for that of all, so none may be missing."""
    if missing := [table.paths[image] for image, record in enumerate(paired) if record is None]:
        raise UserError(
            f"{path}: has no line for {len(missing):,} of the {len(table):,} images: {some(missing, 3)}. "
            "Predict on all of them, or choose another --split."
        )
    return [record for record in paired if record is not None]
