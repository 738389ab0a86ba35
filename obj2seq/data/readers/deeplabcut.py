"""DeepLabCut's CSV: a row for each image, and columns of x and y for each body part of each animal."""

import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from obj2seq.data.readers import layout, shapes
from obj2seq.data.readers.collection import Collection, DescribedImage, Label, Point
from obj2seq.data.readers.files import Files
from obj2seq.data.readers.image_search import locate_images
from obj2seq.data.readers.report import Fault
from obj2seq.data.readers.sheets import NO_NUMBER, Row, parse_rows, refuse_grouped_digits
from obj2seq.data.readers.signatures import DEEPLABCUT
from obj2seq.data.readers.table_builder import Entry, class_name
from obj2seq.tasks.errors import UserError
from obj2seq.tasks.reader import Dataset
from obj2seq.tasks.yaml_text import read_yaml

_ANIMAL, _LANDMARKS = "animal", "landmarks"
_NO_ANIMAL = "single"
"""The individual under which the tool keeps the points that belong to no animal."""
_LABELLED = "labeled-data"
_PREDICTED = re.compile(rb"(?m)^\W?coords\W.*likelihood")


@dataclass(frozen=True)
class _Columns:
    first: int  # The cells before it are the steps of the image's path.
    points: dict[str, dict[str, dict[str, int]]]  # by individual, body part, and x or y


def _table(file: Path, files: Files) -> tuple[dict[str, Row], list[Row]]:
    """The header's rows by their first cells, and the rows below them."""
    text = files.text(file)
    for delimiter in ",;\t|":
        rows = parse_rows(file, text, delimiter)
        end = next((at for at, row in enumerate(rows) if row[0].lower() == "coords"), 0)
        header = {row[0].lower(): row for row in rows[: end + 1]}
        if end and "bodyparts" in header:
            return header, [row for row in rows[end + 1 :] if row[0].lower() not in header]
    raise Fault(file, "", "needs the rows `scorer`, `bodyparts` and `coords` above its images.")


def _columns(file: Path, header: dict[str, Row]) -> _Columns:
    coords, individuals = header["coords"], header.get("individuals", Row(0, []))
    axes = {at: cell.lower() for at, cell in enumerate(coords.cells) if at and cell}
    if "likelihood" in axes.values():
        message = "holds a model's predictions, not labels. Name a file CollectedData_NAME.csv."
        raise Fault(file, f"line {coords.line}", message)
    points: dict[str, dict[str, dict[str, int]]] = defaultdict(lambda: defaultdict(dict))
    for at, axis in axes.items():
        part = class_name(header["bodyparts"][at])
        if not part or points[individuals[at]][part].setdefault(axis, at) != at:
            raise Fault(file, f"column {at + 1}", "needs a body part, which no other two columns may have.")
    lacking = [part for parts in points.values() for part in parts if {"x", "y"} - set(parts[part])]
    if lacking or not axes:
        which = f"the body part '{lacking[0]}'" if lacking else "each body part"
        raise Fault(file, f"line {coords.line}", f"{which} needs a column `x` and a column `y`.")
    return _Columns(min(axes), points)


def _point(row: Row, part: str, columns: dict[str, int]) -> Point:
    cells = [row[columns["x"]], row[columns["y"]]]
    if all(cell.lower() in NO_NUMBER for cell in cells):
        return 0, 0, 0
    x, y = shapes.parse(cells, f"'{part}'")
    return x, y, 2


def _labels(row: Row, columns: _Columns) -> list[Label]:
    labels = []
    for individual, parts in columns.points.items():
        points = {part: _point(row, part, found) for part, found in parts.items()}
        if any(visibility for _, _, visibility in points.values()):
            if individual == _NO_ANIMAL:
                labels.append(Label(_LANDMARKS, row.line, points=points))
            else:
                labels.append(
                    Label(_ANIMAL, row.line, None, {"individual": individual or None}, points=points)
                )
    return labels


def _joints(file: Path, files: Files) -> list[list[str]]:
    """The pairs of body parts that the project's config.yaml joins. Only drawings use them."""
    project = file.parents[2] if file.parent.parent.name == _LABELLED else file.parent
    with suppress(UserError, TypeError):
        if config := files.file(project, "config.yaml"):
            files.seen[config] = None
            pairs = read_yaml(Path(config)).get("skeleton") or []
            return [list(map(str, pair)) for pair in pairs if len(pair) == 2]
    return []


def _read_file(file: Path, split: str, collection: Collection) -> None:
    header, rows = _table(file, collection.files)
    columns = _columns(file, header)
    width = max(len(row.cells) for row in header.values())
    refuse_grouped_digits(file, rows, range(columns.first, width))
    parts = [part for name, found in columns.points.items() if name != _NO_ANIMAL for part in found]
    if parts:
        collection.declare(_ANIMAL, parts, _joints(file, collection.files))
    labelled = []
    for row in rows:
        try:
            if any(row.cells[width:]):
                raise ValueError("has more cells than the header")
            labels = _labels(row, columns)
        except ValueError as error:
            collection.malformed(split, file, row.line, error)
            continue
        if labels:
            labelled.append(("/".join(row.cells[: columns.first]), labels))
        else:
            message = "has no points, so the image is left out: nobody may have labelled it."
            collection.dataset.report.add("image without annotations", file, f"line {row.line}", message)
    paths = locate_images([name for name, _ in labelled], file, split, collection.dataset)
    for (name, labels), path in zip(labelled, paths, strict=True):
        collection.images.append(DescribedImage(split, Entry(name, path, file), labels))


def _find(path: Path, files: Files) -> list[Path]:
    if path.is_file() and path.name != "config.yaml":
        return [path] if DEEPLABCUT.matches(path, files) else []
    top = path.parent if path.is_file() else path
    labelled = top if top.name == _LABELLED else files.folder(top, _LABELLED)
    # A file at the top is a merged one, which repeats those of the videos' folders.
    for folders in (layout.annotation_folders(top, files), files.tree(labelled) if labelled else []):
        named = (file for folder in folders for file in files.files(folder, ".csv"))
        found = [file for file in named if DEEPLABCUT.matches(file, files)]
        if found := [file for file in found if not _PREDICTED.search(files.glance(file))]:
            return found
    return []


class DeepLabCutReader:
    """A project of DeepLabCut or Lightning Pose, with one animal in an image or several."""

    name = "deeplabcut"
    fallback = 1

    def recognises(self, path: Path) -> bool:
        return bool(_find(path, Files()))

    def read(self, path: Path) -> Dataset:
        collection = Collection("line")
        found = _find(path, collection.files)
        # There, files are named for a person and folders for a video, and neither for a split.
        is_project = any(file.parent.parent.name == _LABELLED for file in found)
        splits = {"train": found} if is_project else layout.by_split(found, collection.dataset.report)
        for split, files in splits.items():
            for file in files:
                with collection.dataset.split(split).report.catching():
                    _read_file(file, split, collection)
        return collection.build()
