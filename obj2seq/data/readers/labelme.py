"""labelme's JSON, which AnyLabeling writes too: a file for each image, with a list of shapes."""

import base64
import io
import math
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from PIL import Image

from obj2seq.data.readers import bitmaps, drawn_shapes, shapes
from obj2seq.data.readers.collection import EVERY_CLASS, Collection, DescribedImage, Label
from obj2seq.data.readers.drawn_shapes import DrawnShape
from obj2seq.data.readers.files import Files, parts_of, stem
from obj2seq.data.readers.own_outputs import is_own_file
from obj2seq.data.readers.per_image import SAMPLE, LabelFileSet, label_folders, split_lists, top_of
from obj2seq.data.readers.report import Fault
from obj2seq.data.readers.signatures import LABELME
from obj2seq.data.readers.table_builder import class_name
from obj2seq.tasks.reader import Dataset
from obj2seq.tasks.run_lengths import RunLengths

MAX_JSON_BYTES = 256 * 2**20

_IGNORE, _BACKGROUND = "__ignore__", "_background_"
_POLYGONS = ("polygon", "rotation", "oriented_rectangle", "quadrilateral")
_LOOKS = ("line_color", "fill_color", "direction", "kie_linking")
"""Keys that say how the tool shows a shape."""


class _Document(msgspec.Struct, rename="camel"):
    shapes: list[Any]
    image_path: str | None = None
    image_width: float | None = None
    image_height: float | None = None
    flags: dict[str, bool | None] | None = None


def _load(file: Path, files: Files) -> _Document:
    try:
        return msgspec.json.decode(files.text(file, MAX_JSON_BYTES), type=_Document, strict=False)
    except (msgspec.DecodeError, RecursionError) as error:
        raise Fault(
            file, "", f"not valid JSON of labelme's ({error}). Correct it, or move it away."
        ) from error


def _mask(encoded: Any, box: shapes.Box, size: bitmaps.Size | None) -> RunLengths:
    """A mask is saved as a PNG of the part of the image that its box covers."""
    width, height = bitmaps.whole_size(size)
    try:
        with Image.open(io.BytesIO(base64.b64decode(encoded)), formats=["PNG"]) as picture:
            if picture.width * picture.height > 4 * width * height:
                raise ValueError("it is far larger than the image")
            patch = np.asarray(picture.convert("L")) > 0
    except (OSError, TypeError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise ValueError("its `mask` is no PNG picture of a part of the image") from error
    return bitmaps.of_patch(patch, int(box[0]), int(box[1]), (width, height))


def _points(value: Any) -> list[list[float]]:
    points = [shapes.numbers(point, "a point") for point in value] if isinstance(value, list) else []
    if not points or any(len(point) != 2 for point in points):
        raise ValueError("its `points` should be a list of pairs of x and y")
    return points


def _shape(given: Any, number: int, size: bitmaps.Size | None) -> DrawnShape:
    if not isinstance(given, dict) or not isinstance(given.get("label"), str | int | float):
        raise ValueError("a shape needs a `label` and `points`")
    name, kind = str(given.pop("label")), given.pop("shape_type", None) or "polygon"
    points = _points(given.pop("points", None))
    mask, group = given.pop("mask", None), given.pop("group_id", None)
    fields: dict[str, Any] = {}
    for key in ("flags", "attributes"):
        fields |= found if isinstance(found := given.pop(key, None), dict) else {}
    fields |= {key: value for key, value in given.items() if key not in _LOOKS and value != ""}
    fields.pop("segmentation", None)
    label = Label(EVERY_CLASS if name == _IGNORE else name, number, None, fields, name == _IGNORE)
    shape = DrawnShape(label, None if group in (None, "") else shapes.typed(str(group)))
    if kind in ("point", "points"):
        shape.dots = [(x, y, 2) for x, y in points]
    elif kind in ("line", "linestrip"):
        drawn_shapes.line(label, points)
    elif kind in _POLYGONS and len(points) > 2:
        fields["segmentation"] = [[number for point in points for number in point]]
    elif kind == "rectangle" and len(points) in (2, 4):
        xs, ys = zip(*points, strict=True)
        label.box = min(xs), min(ys), max(xs), max(ys)
    elif kind == "circle" and len(points) == 2:
        (x, y), radius = points[0], math.dist(*points)
        fields["segmentation"] = [shapes.ellipse(x, y, radius, radius)]
    elif kind == "mask" and len(points) == 2:
        fields["segmentation"] = _mask(mask, shapes.ordered([*points[0], *points[1]]), size)
    elif kind not in _POLYGONS:  # A polygon of two clicks has no place, and is left out with a note.
        raise ValueError(f"a shape of the type '{kind}' with {len(points)} points is none that labelme draws")
    return shape


def _holds_labels(folder: Path, files: Files) -> bool:
    return any(LABELME.matches(file, files) for file in files.files(folder, ".json")[:SAMPLE])


def _folders(top: Path, files: Files) -> list[Path]:
    """The folders with labelme's files. Those of any name count if there is nothing else beside them."""
    usual = label_folders(top, files)
    others = [folder for folder in files.folders(top) if folder not in usual]
    labelled = [folder for folder in others if _holds_labels(folder, files)]
    found = [folder for folder in usual if _holds_labels(folder, files)]
    rest = set(others) - set(labelled)
    if found or not any(files.folders(f) or files.files(f, ".json", ".xml", ".txt", ".csv") for f in rest):
        below = (inner for folder in labelled for inner in files.tree(folder))
        found += [folder for folder in below if _holds_labels(folder, files)]
    return found


def _is_annotation(file: Path, files: Files) -> bool:
    """A file with an image's name is one even if it is damaged. Other JSON files are not."""
    return LABELME.matches(file, files) or (
        files.file(file.parent, file.stem, image=True) is not None and not is_own_file(file)
    )


class _LabelmeReading:
    def __init__(self, top: Path) -> None:
        self.collection = Collection("shape")
        self.files, self.dataset = self.collection.files, self.collection.dataset
        named = (file for folder in _folders(top, self.files) for file in self.files.files(folder, ".json"))
        found = [file for file in named if _is_annotation(file, self.files)]
        self.label_files = LabelFileSet(top, found, "JSON file", self.dataset)

    def read_file(self, file: Path, split: str) -> tuple[DescribedImage, list[DrawnShape]]:
        document = _load(file, self.files)
        width, height, written = document.image_width, document.image_height, document.image_path or ""
        size = (width, height) if width and height else None
        entry = self.label_files.entry(file, written, size)
        steps = parts_of(written)
        # The tool writes the way from this file to the image, which settles where that is.
        if len(steps) > 1 and (entry.path is None or stem(steps[-1]) == file.stem):
            entry.path = self.files.file(file.parent, *steps, image=True) or entry.path
        flags = document.flags or {}
        tags = [class_name(name) for name in flags if flags[name] and name != _IGNORE and class_name(name)]
        drawn = []
        for number, given in enumerate(document.shapes, 1):
            try:
                drawn.append(_shape(given, number, size))
            except ValueError as error:
                self.collection.malformed(split, file, number, error)
        return DescribedImage(split, entry, [], tags), self._without_background(drawn, file)

    def _without_background(self, drawn: list[DrawnShape], file: Path) -> list[DrawnShape]:
        for shape in drawn:
            if shape.label.name == _BACKGROUND:
                message = (
                    f"`{_BACKGROUND}` is no class, so it is left out. It cuts no hole into other shapes."
                )
                self.dataset.report.add("background shape", file, f"shape {shape.label.number}", message)
        return [shape for shape in drawn if shape.label.name != _BACKGROUND]


class LabelmeReader:
    """JSON files beside their images, or in a folder for annotations."""

    name = "labelme"
    fallback = 1

    def recognises(self, path: Path) -> bool:
        files, top = Files(), top_of(path, ".json")
        if top is None or (path.suffix.lower() == ".json" and not _is_annotation(path, files)):
            return False
        return bool(_folders(top, files))

    def read(self, path: Path) -> Dataset:
        top = top_of(path, ".json") or path
        reading, images = _LabelmeReading(top), []
        lists = split_lists(path, reading.files.folder(top, "ImageSets"), reading.files)
        for split, listed in reading.label_files.splits(lists, path).items():
            for file in listed:
                with reading.dataset.split(split).report.catching():
                    images.append(reading.read_file(file, split))
        drawn_shapes.add_drawn(reading.collection, images)
        reading.label_files.report_unlabelled(reading.collection.images)
        return reading.collection.build()
