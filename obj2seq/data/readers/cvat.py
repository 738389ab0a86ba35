"""CVAT's own XML: "CVAT for images", and "CVAT for video" with its tracks."""

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from xml.etree.ElementTree import Element

from obj2seq.data.readers import cvat_shapes, drawn_shapes, layout, shapes
from obj2seq.data.readers.collection import Collection, DescribedImage
from obj2seq.data.readers.drawn_shapes import DrawnShape
from obj2seq.data.readers.files import Files
from obj2seq.data.readers.image_search import locate_images
from obj2seq.data.readers.report import Fault
from obj2seq.data.readers.signatures import CVAT
from obj2seq.data.readers.table_builder import Entry, class_name
from obj2seq.data.readers.xml_files import parse_xml, text_at
from obj2seq.tasks.reader import Dataset

MAX_XML_BYTES = 256 * 2**20
MAX_IMPLIED = 1_000_000
"""How many shapes a file may leave to be filled in between key frames."""

_FRAME = re.compile(r"frame_(\d{6,9})\.\w+$", re.IGNORECASE)
_SVG_ELEMENT = re.compile(r"<(circle|line)\b([^<>]*)>")
_SVG_KEY = re.compile(r'data-([\w-]{1,20})="([^"]*)"')
_FOR_IMAGES = 'export the task as "CVAT for images"'

Drawn = tuple[DescribedImage, list[DrawnShape]]


def _size(width: str | None, height: str | None) -> tuple[float, float] | None:
    try:
        across, down = shapes.parse([width or "", height or ""], "the size")
    except ValueError:
        return None
    return across, down


def _joints(svg: str) -> list[tuple[str, str]]:
    """The pairs of points that a skeleton's picture joins."""
    parts = [(tag, dict(_SVG_KEY.findall(keys))) for tag, keys in _SVG_ELEMENT.findall(svg)]
    names = {keys.get("node-id"): keys.get("label-name", "") for tag, keys in parts if tag == "circle"}
    lines = [keys for tag, keys in parts if tag == "line"]
    return [(names.get(keys.get("node-from"), ""), names.get(keys.get("node-to"), "")) for keys in lines]


class _CvatFile:
    def __init__(self, file: Path, split: str, collection: Collection) -> None:
        self.file, self.split, self.collection = file, split, collection
        self.root = parse_xml(file, collection.files, MAX_XML_BYTES)
        self.texts = {
            text_at(attribute, "name")
            for attribute in self.root.iterfind("meta//attribute")
            if text_at(attribute, "input_type") in ("text", "select", "radio")
        }
        self.implied = 0

    def declare_classes(self, drawn_as_dots: set[str]) -> None:
        """Declare the listed labels in their order, but not those that only name points."""
        labels = self.root.findall("meta//labels/label")
        points = defaultdict(list)
        for label in labels:
            points[text_at(label, "parent")].append(text_at(label, "name"))
        for label in labels:
            name = text_at(label, "name")
            if name and not text_at(label, "parent") and class_name(name) not in drawn_as_dots:
                self.collection.declare(name, points[name], _joints(text_at(label, "svg")))

    def _add(self, drawn: Drawn, element: Element, owner: Element, number: str) -> None:
        image, found = drawn
        try:
            if element.tag == "tag":
                image.tags += filter(None, [class_name(element.get("label", ""))])
            elif not cvat_shapes.is_outside(element):
                found.append(cvat_shapes.read_shape(element, owner, number, image.entry.size, self.texts))
        except ValueError as error:
            self.collection.malformed(image.split, self.file, number, error)

    def images(self) -> Iterator[Drawn]:
        subsets = defaultdict(list)
        for element in self.root.iterfind("image"):
            subsets[element.get("subset", "")].append(element)
        for subset, elements in subsets.items():
            split = layout.split_named(subset) or self.split
            # A project's export has a folder for each subset.
            prefix = f"{subset}/" if subset else ""
            names = [prefix + element.get("name", "") for element in elements]
            paths = locate_images(names, self.file, split, self.collection.dataset)
            for element, name, path in zip(elements, names, paths, strict=True):
                id = shapes.typed(element.get("id", ""))
                size = _size(element.get("width"), element.get("height"))
                drawn: Drawn = DescribedImage(split, Entry(name, path, self.file, id, size)), []
                for number, shape in enumerate(element, 1):
                    self._add(drawn, shape, shape, f"{number} of {name}")
                yield drawn

    def _meta_number(self, key: str, default: int) -> int:
        found = re.search(r"\d{1,9}", text_at(self.root, f"meta/*/{key}"))
        return int(found[0]) if found else default

    def _frame_numbers(self) -> list[int]:
        """The frames of the task that were saved as images."""
        files = self.collection.files
        images = (image for folder in files.tree(layout.home_of(self.file)) for image in files.images(folder))
        saved = sorted({int(found[1]) for image in images if (found := _FRAME.search(image))})
        if not saved or len(self.root.findall("meta/project/tasks/task")) > 1:
            message = (
                'tracks need the frames of one video, named as frame_000000.png. Export one task with "Save '
                f'images" or, for a project or a task of single images, {_FOR_IMAGES}.'
            )
            raise Fault(self.file, "", message)
        first, last = self._meta_number("start_frame", 0), self._meta_number("stop_frame", saved[-1])
        if (saved[0], saved[-1]) == (first + 1, last + 1):
            message = 'the images count the frames from 1, but CVAT does from 0. Export with "Save images".'
            raise Fault(self.file, "", message)
        labelled = range(first, last + 1, self._meta_number("frame_filter", 1) or 1)
        return [frame for frame in saved if frame in labelled]

    def _track(
        self, track: Element, frames: list[int], is_written_out: bool
    ) -> Iterator[tuple[int, Element]]:
        """A track's shapes by frame, also on the frames between those that the file gives."""
        given = {
            int(cvat_shapes.numbers(shape, "frame")[0]): shape for shape in track if shape.tag != "attribute"
        }
        yield from given.items()
        spans = list(pairwise(sorted(given)))
        # A track lasts until it is marked as outside. CVAT omits that mark on the very last frame.
        if given and not is_written_out and len(frames) - bisect_right(frames, max(given)) > 1:
            spans.append((max(given), frames[-1] + 1))
        for start, end in spans:
            if cvat_shapes.is_outside(given[start]):
                continue
            missing = frames[bisect_right(frames, start) : bisect_left(frames, end)]
            self.implied += len(missing)
            if self.implied > MAX_IMPLIED:
                message = f"its tracks are past the limit of {MAX_IMPLIED:,} shapes between key frames."
                raise Fault(self.file, "", message)
            for frame in missing:
                share = (frame - start) / (end - start)
                yield (
                    frame,
                    cvat_shapes.between(given[start], given[end], share) if end in given else given[start],
                )

    def frames(self) -> Iterator[Drawn]:
        numbers = self._frame_numbers()
        size = _size(*(text_at(self.root, f"meta//original_size/{side}") for side in ("width", "height")))
        is_written_out = self.root.find("track/*[@keyframe='0']") is not None
        placed: dict[int, list[tuple[Element, Element]]] = {frame: [] for frame in numbers}
        for track in self.root.iterfind("track"):
            try:
                for frame, shape in self._track(track, numbers, is_written_out):
                    if not cvat_shapes.is_outside(shape):
                        placed.setdefault(frame, []).append((shape, track))
            except ValueError as error:
                self.collection.malformed(self.split, self.file, f"of track {track.get('id')}", error)
        names = [f"frame_{frame:06}" for frame in placed]
        paths = locate_images(names, self.file, self.split, self.collection.dataset)
        for frame, name, path in zip(placed, names, paths, strict=True):
            drawn: Drawn = DescribedImage(self.split, Entry(name, path, self.file, frame, size)), []
            for shape, track in placed[frame]:
                self._add(drawn, shape, track, f"of track {track.get('id')} on frame {frame}")
            yield drawn

    def read(self) -> list[Drawn]:
        has_images, has_tracks = (self.root.find(tag) is not None for tag in ("image", "track"))
        if has_images and has_tracks:
            raise Fault(self.file, "", f"has both images and tracks. In CVAT, {_FOR_IMAGES}.")
        images = list(self.frames() if has_tracks else self.images())
        found = [shape for _, drawn in images for shape in drawn]
        dots = {shape.label.name for shape in found if shape.dots}
        self.declare_classes(dots - {shape.label.name for shape in found if not shape.dots})
        return images


def _find(path: Path, files: Files) -> list[Path]:
    if path.is_file():
        return [path] if CVAT.matches(path, files) else []
    named = (
        file for folder in layout.annotation_folders(path, files) for file in files.files(folder, ".xml")
    )
    return [file for file in named if CVAT.matches(file, files)]


class CvatReader:
    """annotations.xml beside its folder of images, or such a file for each split."""

    name = "cvat"
    fallback = 1

    def recognises(self, path: Path) -> bool:
        return bool(_find(path, Files()))

    def read(self, path: Path) -> Dataset:
        collection, images = Collection("shape"), []
        for split, found in layout.by_split(_find(path, collection.files), collection.dataset.report).items():
            for file in found:
                with collection.dataset.split(split).report.catching():
                    images += _CvatFile(file, split, collection).read()
        drawn_shapes.add_drawn(collection, images)
        return collection.build()
