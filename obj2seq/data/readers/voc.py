"""Pascal VOC, also with roLabelImg's turned boxes: an XML file for each image."""

import math
import re
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

from obj2seq.data.readers import shapes
from obj2seq.data.readers.collection import Collection, DescribedImage, Label
from obj2seq.data.readers.files import Files
from obj2seq.data.readers.per_image import SAMPLE, LabelFileSet, label_folders, split_lists, top_of
from obj2seq.data.readers.report import Fault
from obj2seq.data.readers.signatures import refuse_unread_file
from obj2seq.data.readers.xml_files import parse_xml, text_at
from obj2seq.tasks.reader import Dataset

MAX_XML_BYTES = 32 * 2**20

_ROOT = re.compile(rb"<annotation[\s>/]")
_NAMED_CORNERS = [
    f"{axis}_{corner}" for corner in ("left_top", "right_top", "right_bottom", "left_bottom") for axis in "xy"
]


def _numbers(element: Element, tags: list[str]) -> list[float]:
    return shapes.parse([text_at(element, tag) for tag in tags], f"<{element.tag}> ({', '.join(tags[:4])})")


def _numbered_points(element: Element, count: int) -> list[float]:
    return _numbers(element, [f"{axis}{point + 1}" for point in range(count) for axis in "xy"])


def _turned_box(element: Element) -> list[float]:
    """The corners of a turned box. roLabelImg writes its centre, its sides and an angle; others, corners."""
    if element.find("x1") is not None:
        return _numbered_points(element, 4)
    if element.find(_NAMED_CORNERS[0]) is not None:
        return _numbers(element, _NAMED_CORNERS)
    x, y, width, height, angle = _numbers(element, ["cx", "cy", "w", "h", "angle"])
    if abs(angle) > 2 * math.pi + 0.01:
        raise ValueError(f"its <angle>, {angle:g}, seems to be in degrees, but should be in radians")
    return shapes.turned((x - width / 2, y - height / 2, x + width / 2, y + height / 2), math.degrees(angle))


def _outline(element: Element) -> list[float] | None:
    if (polygon := element.find("polygon")) is not None:
        return _numbered_points(polygon, len(polygon) // 2)
    turned = [child for child in element if child.tag in ("robndbox", "rotated_bndbox")]
    return _turned_box(turned[0]) if turned else None


def _object(element: Element, number: int, counts_from_one: bool) -> tuple[Label, shapes.Box | None]:
    """An object, and its box's corners as they are written."""
    fields: dict[str, Any] = {c.tag: shapes.typed((c.text or "").strip()) for c in element if len(c) == 0}
    if fields.get("type") in ("bndbox", "robndbox"):
        del fields["type"]
    listed = element.iterfind("attributes/attribute")
    attributes = {text_at(one, "name"): shapes.typed(text_at(one, "value")) for one in listed}
    fields |= attributes
    if (outline := _outline(element)) is not None:
        fields["segmentation"] = outline
    box: shapes.Box | None = None
    corners = None
    if (bounds := element.find("bndbox")) is not None:
        corners = _numbers(bounds, ["xmin", "ymin", "xmax", "ymax"])
        if any(shapes.typed(text_at(bounds, tag)) for tag in ("angle", "rotation", "theta")):
            raise ValueError("its <bndbox> has an angle, whose unit is unknown. A turned box is a <robndbox>")
        x0, y0, x1, y1 = shapes.ordered(corners)
        box = x0 - counts_from_one, y0 - counts_from_one, x1, y1
        if (degrees := shapes.cvat_rotation(attributes)) and not outline:
            fields["segmentation"], box = shapes.turned(box, degrees), None
    if fields.pop("name", None) is None or (box is None and not fields.get("segmentation")):
        raise ValueError("an object needs a <name> and a <bndbox>")
    given = fields.pop("difficult", None)
    difficult = given != "Unspecified" and shapes.flag(given, "<difficult>")  # Some tools fill every tag so.
    return Label(text_at(element, "name"), number, box, fields, difficult), corners


def _size(root: Element) -> tuple[float, float] | None:
    try:
        width, height = _numbers(root, ["size/width", "size/height"])
    except ValueError:
        return None
    return width, height


def _is_reversed(corners: shapes.Box) -> bool:
    """Whether a minimum is above its maximum, as when a box was dragged from its far corner."""
    x0, y0, x1, y1 = corners
    return (x0 > x1 or y0 > y1) and x0 != x1 and y0 != y1


def _could_hold_sizes(corners: shapes.Box, width: float, height: float) -> bool:
    """Whether the box would lie in its image if its maxima were its width and height."""
    x, y, across, down = corners
    return min(across, down) >= 0 and x + across <= width + 1 and y + down <= height + 1


def _annotations(top: Path, files: Files) -> list[Path]:
    return [file for folder in label_folders(top, files) for file in files.files(folder, ".xml")]


class _VocReading:
    def __init__(self, path: Path, top: Path) -> None:
        self.path, self.top = path, top
        self.collection = Collection("object")
        self.dataset, self.files = self.collection.dataset, self.collection.files
        self.label_files = LabelFileSet(top, _annotations(top, self.files), "XML file", self.dataset)
        # Each box's image, number and corners.
        self.written: list[tuple[DescribedImage, int, shapes.Box]] = []

    def _read_file(self, file: Path, split: str) -> None:
        root = parse_xml(file, self.files, MAX_XML_BYTES)
        if root.tag != "annotation":
            refuse_unread_file(file, self.files)
            raise Fault(file, "", f"starts with <{root.tag}>, not with VOC's <annotation>. Move it away.")
        image = DescribedImage(split, self.label_files.entry(file, text_at(root, "filename"), _size(root)))
        # The challenge's own files count pixels from 1; labelling tools write plain coordinates.
        counts_from_one = re.match(r"The VOC20\d\d Database", text_at(root, "source/database")) is not None
        errors = {}
        for number, element in enumerate(root.iterfind("object"), 1):
            try:
                label, corners = _object(element, number, counts_from_one)
            except ValueError as error:
                errors[number] = str(error)
                continue
            image.labels.append(label)
            if corners:
                self.written.append((image, number, corners))
        if errors:
            refuse_unread_file(file, self.files)
        for number, message in errors.items():
            self.collection.malformed(split, file, number, message)
        self.collection.images.append(image)

    def _report_reversed(self) -> None:
        """Name the boxes with exchanged corners. They may also mean that the files hold sizes."""
        placed = [(image.entry, number, box) for image, number, box in self.written if image.entry.size]
        is_unclear = all(entry.size and _could_hold_sizes(box, *entry.size) for entry, _, box in placed)
        message = "its corners are exchanged: a minimum is above its maximum. "
        if is_unclear:
            message += "Or <xmax> and <ymax> hold the width and height. Write the two corners, in order."
        else:
            message += "They are put in order."
        for entry, number, box in placed:
            if _is_reversed(box):
                place = f"object {number}"
                self.dataset.report.add("exchanged corners", entry.file, place, message, fatal=is_unclear)

    def read(self) -> Dataset:
        folder = self.files.folder(self.top, "ImageSets", "Main") or self.files.folder(self.top, "ImageSets")
        lists = split_lists(self.path, folder, self.files)
        for split, listed in self.label_files.splits(lists, self.path).items():
            for file in listed:
                with self.dataset.split(split).report.catching():
                    self._read_file(file, split)
        described = self.collection.images
        self.collection.open_images()
        self._report_reversed()
        self.label_files.report_unlabelled(described)
        return self.collection.build()


class VocReader:
    """Pascal VOC as the challenge, labelImg, roLabelImg, CVAT and Roboflow lay it out."""

    name = "voc"

    def recognises(self, path: Path) -> bool:
        files, top = Files(), top_of(path, ".xml")
        return top is not None and any(
            _ROOT.search(files.glance(f)) for f in _annotations(top, files)[:SAMPLE]
        )

    def read(self, path: Path) -> Dataset:
        return _VocReading(path, top_of(path, ".xml") or path).read()
