"""Pascal VOC: an XML file for each image, and splits in ImageSets or in folders."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ParseError, TreeBuilder

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import DefusedXMLParser

from obj2seq.data.readers import layout, shapes
from obj2seq.data.readers.builder import DatasetBuilder, Entry, Origin, class_name
from obj2seq.data.readers.files import Files, fold, natural, parts_of, stem
from obj2seq.data.readers.image_search import same_content, tie
from obj2seq.data.readers.layout import split_folder
from obj2seq.data.readers.report import Fault
from obj2seq.data.readers.unread_formats import refuse_unread_file
from obj2seq.engine.marks import is_our_drawing
from obj2seq.tasks.reader import Dataset

MAX_XML_BYTES = 32 * 2**20
MAX_XML_DEPTH = 32

_ROOT = re.compile(rb"<annotation[\s>/]")
_SAMPLE = 20


class _ShallowTree(TreeBuilder):
    depth = 0

    def start(self, tag: Any, attributes: Any) -> Element:
        self.depth += 1
        if self.depth > MAX_XML_DEPTH:
            raise RecursionError
        return super().start(tag.rpartition("}")[2], attributes)

    def end(self, tag: str) -> Element:
        self.depth -= 1
        return super().end(tag.rpartition("}")[2])


def _parse(file: Path, files: Files) -> Element:
    parser = DefusedXMLParser(target=_ShallowTree())
    try:
        parser.feed(files.read(file, MAX_XML_BYTES).lstrip())
        return parser.close()
    except RecursionError:
        raise Fault(file, "", f"nested deeper than the limit of {MAX_XML_DEPTH} levels.") from None
    except DefusedXmlException as error:
        raise Fault(file, "", "declares XML entities, which are not expanded. Write them out.") from error
    except (ParseError, ValueError, LookupError) as error:
        raise Fault(file, "", f"not valid XML ({error}). Correct it, and save it as UTF-8.") from error


def _text(element: Element, path: str) -> str:
    return (element.findtext(path) or "").strip()


def _numbers(element: Element, tags: list[str]) -> list[float]:
    return shapes.parse([_text(element, tag) for tag in tags], f"<{element.tag}> ({', '.join(tags[:4])})")


def _value(text: str) -> Any:
    """XML has only text; this is the number or truth value that it stands for, if any."""
    if re.fullmatch(r"-?(0|[1-9]\d{0,17})(\.\d+)?", text):
        return float(text) if "." in text else int(text)
    return {"true": True, "false": False, "": None}.get(text.lower(), text)


@dataclass(frozen=True)
class _Object:
    number: int
    name: str
    box: shapes.Box | None
    corners: shapes.Box | None  # as they are written
    difficult: bool
    fields: dict[str, Any]

    @property
    def is_reversed(self) -> bool:
        """Whether a minimum is above its maximum, as when a box was dragged from its far corner."""
        if self.corners is None:
            return False
        x0, y0, x1, y1 = self.corners
        return (x0 > x1 or y0 > y1) and x0 != x1 and y0 != y1

    def could_hold_sizes(self, width: float, height: float) -> bool:
        """Whether the box would lie in its image if its maxima were its width and height."""
        x, y, across, down = self.corners or (0, 0, 0, 0)
        return min(across, down) >= 0 and x + across <= width + 1 and y + down <= height + 1


def _object(element: Element, number: int, counts_from_one: bool) -> _Object:
    fields = {child.tag: _value((child.text or "").strip()) for child in element if len(child) == 0}
    listed = element.iterfind("attributes/attribute")
    attributes = {_text(attribute, "name"): _value(_text(attribute, "value")) for attribute in listed}
    fields |= attributes
    if (polygon := element.find("polygon")) is not None:
        tags = [f"{axis}{point + 1}" for point in range(len(polygon) // 2) for axis in "xy"]
        fields["segmentation"] = _numbers(polygon, tags)
    box = corners = None
    if (bounds := element.find("bndbox")) is not None:
        x0, y0, x1, y1 = corners = _numbers(bounds, ["xmin", "ymin", "xmax", "ymax"])
        box = min(x0, x1) - counts_from_one, min(y0, y1) - counts_from_one, max(x0, x1), max(y0, y1)
        if (degrees := shapes.cvat_rotation(attributes)) and not fields.get("segmentation"):
            fields["segmentation"], box = shapes.turned(box, degrees), None
    if fields.pop("name", None) is None or (box is None and not fields.get("segmentation")):
        raise ValueError("an object needs a <name> and a <bndbox>")
    given = fields.pop("difficult", None)
    difficult = given != "Unspecified" and shapes.flag(given, "<difficult>")  # Some tools fill every tag so.
    return _Object(number, class_name(_text(element, "name")), box, corners, difficult, fields)


def _size(root: Element) -> tuple[float, float] | None:
    try:
        width, height = _numbers(root, ["size/width", "size/height"])
    except ValueError:
        return None
    return width, height


def _top(path: Path) -> Path | None:
    """The data set that a folder, one of its XML files or a list in its ImageSets stands for."""
    if path.is_dir():
        return path.parent if layout.holds_annotations(path) else path
    if path.suffix.lower() == ".xml":
        return layout.root_of(path.parent)
    return next((above.parent for above in path.parents[:2] if above.name.lower() == "imagesets"), None)


def _annotation_folders(top: Path, files: Files) -> list[Path]:
    folders: dict[Path, None] = {}
    for folder in [*layout.annotation_folders(top, files), *filter(None, [files.folder(top, "images")])]:
        folders |= dict.fromkeys([folder] if folder == top else files.tree(folder))
    return list(folders)


def _annotations(top: Path, files: Files) -> list[Path]:
    return [file for folder in _annotation_folders(top, files) for file in files.files(folder, ".xml")]


class _Reading:
    def __init__(self, path: Path, top: Path) -> None:
        self.path, self.top = path, top
        self.dataset = DatasetBuilder()
        self.files = self.dataset.files
        self.found = _annotations(top, self.files)

    def _lists(self) -> dict[str, Path]:
        if self.path.suffix.lower() == ".txt":
            return {split_folder(self.path.stem) or "train": self.path}
        folder = self.files.folder(self.top, "ImageSets", "Main") or self.files.folder(self.top, "ImageSets")
        lists = {file.stem.lower(): file for file in self.files.files(folder, ".txt")} if folder else {}
        named = {split: file for name, file in lists.items() if (split := split_folder(name))}
        return ({"train": lists["trainval"]} if "trainval" in lists else {}) | named

    def _splits(self) -> dict[str, list[Path]]:
        splits = defaultdict(list)
        lists = self._lists()
        if not lists:
            for file in self.found:
                splits[layout.split_of(file.parent, self.top) or "train"].append(file)
            return splits
        by_stem = defaultdict(list)
        for file in self.found:
            by_stem[fold(file.stem)].append(file)
        for split, listing in lists.items():
            report = self.dataset.split(split).report
            for number, line in self.files.lines(listing):
                *above, name = map(fold, parts_of(line) or [line])
                named = by_stem.get(name) or by_stem.get(stem(name), [])
                if len(named) > 1:
                    named = [file for file in named if [fold(file.parent.name)] == above[-1:]]
                if len(named) != 1:
                    message = f"'{line}' has no XML file of its own. Add one, or remove the line."
                    report.add("missing annotation", listing, f"line {number}", message, fatal=True)
                splits[split] += named
        if self.path not in lists.values():
            for file in sorted(set(self.found).difference(*splits.values())):
                self.dataset.report.add(
                    "unused file", file, "", "not read, since no list in ImageSets names it."
                )
        return {split: list(dict.fromkeys(listed)) for split, listed in splits.items()}

    def _image_folders(self, folder: Path) -> Iterator[Path]:
        yield folder
        steps = folder.relative_to(self.top).parts
        for images in (*layout.IMAGE_FOLDERS, ""):
            swapped = [images if layout.holds_annotations(Path(step)) else step for step in steps]
            for choice in (swapped, [*steps, images]):
                if found := self.files.folder(self.top, *filter(None, choice)):
                    yield found

    def _image(self, file: Path, names: list[str], folders: list[Path]) -> str | None:
        """The image under the first of `names` that any of the folders has."""
        for name in names:
            paths = (self.files.file(folder, name, image=True) for folder in folders)
            found = list(dict.fromkeys(filter(None, paths)))
            if len(found) > 1:
                found = [path for path in found if not is_our_drawing(path)]
            for other in found[1:]:
                if not same_content(found[0], other):
                    raise tie(file, found[0], other)
            if found:
                return found[0]
        return None

    def _read_file(self, file: Path, split: str, folders: list[Path]) -> tuple[Entry, list[_Object]]:
        root, table = _parse(file, self.files), self.dataset.split(split)
        if root.tag != "annotation":
            refuse_unread_file(file, self.files)
            raise Fault(file, "", f"starts with <{root.tag}>, not with VOC's <annotation>. Move it away.")
        # Renaming both files leaves <filename> stale, so the XML file's own name counts first.
        written = (parts_of(_text(root, "filename")) or [file.stem])[-1]
        names = [written, file.stem] if fold(stem(written)) == fold(file.stem) else [file.stem, written]
        entry = Entry(names[0], self._image(file, names, folders), file, file.stem, _size(root))
        # The challenge's own files count pixels from 1; labelling tools write plain coordinates.
        counts_from_one = re.match(r"The VOC20\d\d Database", _text(root, "source/database")) is not None
        objects, errors = [], {}
        for number, element in enumerate(root.iterfind("object"), 1):
            try:
                objects.append(_object(element, number, counts_from_one))
            except ValueError as error:
                errors[number] = str(error)
        if errors or root.find("object/robndbox") is not None:
            refuse_unread_file(file, self.files)
        for number, message in errors.items():
            table.malformed(Origin(str(file), "object"), number, message)
        return entry, objects

    def _add(self, split: str, read: list[tuple[Entry, list[_Object]]], names: list[str]) -> None:
        table = self.dataset.split(split)
        positions = {name: table.category(name, id) for id, name in enumerate(names, 1)}
        for image, (entry, objects) in zip(table.add_images([entry for entry, _ in read]), read, strict=True):
            origin = Origin(str(entry.file), "object")
            if image is entry:
                for one in objects:
                    try:
                        category = positions[one.name]
                        table.add(
                            entry, category, one.box, origin, one.number, one.fields, crowd=one.difficult
                        )
                    except ValueError as error:
                        table.malformed(origin, one.number, error)
            elif image is not None:
                message = f"{image.file} describes the image {entry.name} too. Remove one of the two."
                table.report.add("image described twice", entry.file, "", message, fatal=True)

    def _report_reversed(self, read: list[tuple[Entry, list[_Object]]]) -> None:
        """Name the boxes with exchanged corners. They may also mean that the files hold sizes."""
        placed = [(entry, one) for entry, objects in read if entry.size for one in objects]
        is_unclear = all(entry.size and one.could_hold_sizes(*entry.size) for entry, one in placed)
        message = "its corners are exchanged: a minimum is above its maximum. "
        if is_unclear:
            message += "Or <xmax> and <ymax> hold the width and height. Write the two corners, in order."
        else:
            message += "They are put in order."
        for entry, one in placed:
            if one.is_reversed:
                place = f"object {one.number}"
                self.dataset.report.add("exchanged corners", entry.file, place, message, fatal=is_unclear)

    def _report_unlabelled(self, used: set[str | None]) -> None:
        stems = {fold(file.stem) for file in self.found}
        message = "has no XML file, so it is left out. Give it one without objects if it is background."
        for folder in sorted({Path(path).parent for path in used if path}):
            for image in self.files.images(folder):
                if image not in used and fold(Path(image).stem) not in stems and not is_our_drawing(image):
                    self.dataset.report.add("image without annotations", image, "", message)

    def read(self) -> Dataset:
        parents = sorted({file.parent for file in self.found})
        folders = {parent: list(dict.fromkeys(self._image_folders(parent))) for parent in parents}
        for folder in _annotation_folders(self.top, self.files):
            self.dataset.report_unreachable(folder, self.dataset.report)
        read = defaultdict(list)
        for split, listed in self._splits().items():
            for file in listed:
                with self.dataset.split(split).report.catching():
                    read[split].append(self._read_file(file, split, folders[file.parent]))
        names = {one.name for split in read.values() for _, objects in split for one in objects}
        for split, described in read.items():
            self._add(split, described, sorted(names, key=natural))
        everything = [described for split in read.values() for described in split]
        self._report_reversed(everything)
        self._report_unlabelled({entry.path for entry, _ in everything})
        return self.dataset.build()


class VocReader:
    """Pascal VOC as the challenge, labelImg, CVAT and Roboflow lay it out."""

    name = "voc"

    def recognises(self, path: Path) -> bool:
        files = Files()
        top = _top(path)
        return top is not None and any(
            _ROOT.search(files.glance(f)) for f in _annotations(top, files)[:_SAMPLE]
        )

    def read(self, path: Path) -> Dataset:
        return _Reading(path, _top(path) or path).read()
