"""COCO's JSON files: instances, keypoints and panoptic segments."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from obj2seq.data.readers import coco_files, layout, shapes
from obj2seq.data.readers.builder import DatasetBuilder
from obj2seq.data.readers.files import Files, natural, parts_of
from obj2seq.data.readers.headers import read_headers
from obj2seq.data.readers.image_search import locate_images
from obj2seq.data.readers.report import Fault
from obj2seq.data.readers.table_builder import Entry, Origin, class_name
from obj2seq.tasks.reader import Dataset

_decode_object = msgspec.json.Decoder(dict[str, Any]).decode


def _id(value: Any) -> int | str:
    """An id, the same whether it is written as 7, 7.0 or "7"."""
    if type(value) is int:
        return value
    text = str(value).strip()
    return int(text.partition(".")[0]) if re.fullmatch(r"-?(0|[1-9]\d{0,17})(\.0+)?", text) else text


def _number(value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def _box(value: Any) -> shapes.Box | None:
    if value is None or value == []:
        return None
    try:
        numbers = shapes.numbers(value, "`bbox`")
    except ValueError:
        if isinstance(value, list) and None in value:
            return 0, 0, 0, 0  # NaN: it is dropped as empty, unless its outline gives a box.
        raise
    if len(numbers) != 4:
        raise ValueError(f"`bbox` should be x, y, width and height, but has {len(numbers)} numbers")
    x, y, width, height = numbers
    return x, y, x + width, y + height


class _CocoFile:
    """Adds one annotation file to its split."""

    def __init__(self, file: Path, split: str, dataset: DatasetBuilder) -> None:
        self.file, self.split, self.dataset = file, split, dataset
        self.table = dataset.split(split)
        self.table.boxes_written_as_sizes = True
        self.origin = Origin(str(file), "annotation")
        self.categories: dict[int | str, int] = {}
        self.parents: dict[int | str, dict[str, Any]] = {}
        self.images: dict[int | str, Entry | None] = {}
        # Of image files that are listed under several ids, the id under which each has objects.
        self.repeated: set[int | str] = set()
        self.labelled_as: dict[str | None, int | str] = {}
        # Of images that an earlier file described, the objects that no annotation here has matched yet.
        self.unmatched: dict[int | str, list[int]] = {}
        # The rows of run-length masks that have `iscrowd`, and those of them that CVAT wrote.
        self.crowd_masks: list[int] = []
        self.brush_masks: list[int] = []

    def read(self) -> None:
        document = coco_files.load(self.file, self.dataset.files)
        self._read_categories(document.categories)
        self._read_images(document.images, listed=document.annotations is not None)
        for position, encoded in enumerate(document.annotations or [], 1):
            number: object = f"number {position}"
            try:
                annotation = _decode_object(encoded)
                for entry in self._segments(annotation) if "segments_info" in annotation else [annotation]:
                    number = entry.pop("id", number)
                    self._read_object(entry, number)
            except (ValueError, RecursionError, msgspec.DecodeError) as error:
                self.table.malformed(self.origin, number, error)
        self._restore_masks(len(document.annotations or []))

    def _restore_masks(self, annotations: int) -> None:
        """Some tools set `iscrowd` on every run-length mask, since in COCO itself only crowds have those."""
        if self.brush_masks:
            rows, reason = self.brush_masks, "CVAT sets it on every mask that is drawn with its brush"
        elif len(self.crowd_masks) == annotations > 1:
            rows, reason = self.crowd_masks, "nothing else is labelled"
        else:
            return
        self.table.unmark_crowds(rows)
        message = (
            f"{len(rows):,} masks have `iscrowd: 1`, but are read as objects, since {reason}. "
            "Give a true crowd `ignore: 1`."
        )
        self.table.report.add("masks marked as crowds", self.file, "", message)

    def _add_category(self, id: int | str, entry: dict[str, Any]) -> None:
        extra = {key: value for key, value in entry.items() if key not in ("id", "name")}
        self.categories[id] = self.table.category(entry["name"], id, extra)

    def _read_categories(self, entries: list[dict[str, Any]]) -> None:
        by_id: dict[int | str, dict[str, Any]] = {}
        for position, entry in enumerate(entries, 1):
            if entry.get("id") is None or entry.get("name") is None or not class_name(entry["name"]):
                raise Fault(self.file, f"category number {position}", "give it an `id` and a `name`.")
            other = by_id.setdefault(_id(entry["id"]), entry)
            if other["name"] != entry["name"]:
                message = (
                    f"the id is that of both '{other['name']}' and '{entry['name']}'. Give each its own."
                )
                raise Fault(self.file, f"category {entry['id']}", message)
        groups = [entry.get("supercategory") for entry in entries]
        for id in sorted(by_id, key=lambda id: (0, id) if isinstance(id, int) else (1, natural(id))):
            entry = by_id[id]
            # Roboflow lists the project as a class above the others. It counts only if an object has it.
            if entry.get("supercategory") == "none" and entry["name"] in groups:
                self.parents[id] = entry
                continue
            before = set(self.categories.values())
            self._add_category(id, entry)
            if self.categories[id] in before:
                message = f"another category is also named '{entry['name']}'; they are read as one class."
                self.table.report.add("repeated class name", self.file, f"category {id}", message)

    def _read_images(self, images: list[dict[str, Any]], listed: bool) -> None:
        names = [str(image.get("file_name") or image.get("coco_url") or "") for image in images]
        paths = locate_images(names, self.file, self.split, self.dataset)
        entries: dict[int | str, Entry] = {}
        for position, (image, name, path) in enumerate(zip(images, names, paths, strict=True), 1):
            if image.get("id") is None or not name:
                raise Fault(self.file, f"image number {position}", "give it an `id` and a `file_name`.")
            size = _number(image.get("width")), _number(image.get("height"))
            entry = Entry(name, path, self.file, image["id"], None if math.isnan(sum(size)) else size, listed)
            other = entries.setdefault(_id(image["id"]), entry)
            if other.name != name:
                message = f"the id is that of both {other.name} and {name}. Give each image its own."
                raise Fault(self.file, f"image {image['id']}", message)
        self._join(entries)
        found = self.table.add_images(list(entries.values()))
        self.images |= zip(entries, found, strict=True)
        listings = Counter(entry.path for entry in entries.values())
        self.repeated = {id for id, entry in entries.items() if listings[entry.path] > 1}

    def _join(self, entries: dict[int | str, Entry]) -> None:
        """Prepare for the images that an earlier file of the split has described."""
        earlier = self.table.images
        joins = coco_files.adds_keypoints(self.file) and any(e.path in earlier for e in entries.values())
        fewer_classes = len(set(self.categories.values())) < len(self.table.categories)
        for id, entry in list(entries.items()):
            if entry.path in earlier:
                other = earlier[entry.path].file
                if not joins or coco_files.adds_keypoints(other):
                    advice = "Name the annotation file to read, or move one away."
                    message = f"{Path(other).name} describes it too. {advice}"
                    raise Fault(self.file, f"image {entry.name}", message)
                self.unmatched[id] = list(earlier[entry.path].rows)
            elif joins and fewer_classes:
                message = "left out: only this file lists it, so its objects of other classes are unknown."
                self.table.report.add("partly labelled image", self.file, f"image {entry.name}", message)
                self.images[id] = None
                del entries[id]

    def _segments(self, annotation: dict[str, Any]) -> Iterator[dict[str, Any]]:
        """A panoptic annotation's segments, as objects that point into its PNG file."""
        files, name = self.dataset.files, parts_of(str(annotation.get("file_name")))
        beside = self.file.parent
        places = [(beside, self.file.stem), (beside.parent, self.file.stem), (beside, "panoptic")]
        picture = next(filter(None, (files.file(base, folder, *name) for base, folder in places)), None)
        if picture is None:
            message = f"its segments' file was not found. It belongs in {beside / self.file.stem}."
            self.table.report.add(
                "missing segments", self.file, f"image {'/'.join(name)}", message, fatal=True
            )
            return
        files.seen[picture] = None
        (header,), image = read_headers([picture]), self.images.get(_id(annotation.get("image_id")))
        if isinstance(header, str) or (image and header[:2] != image.size):
            message = header if isinstance(header, str) else "is not of its image's size. Export it again."
            self.table.report.add("unreadable segments", picture, "", message, fatal=True)
        for segment in msgspec.convert(annotation["segments_info"], list[dict[str, Any]]):
            place = {"file": picture, "id": _id(segment.get("id"))}
            yield segment | {"image_id": annotation.get("image_id"), "segment": place}

    def _read_object(self, fields: dict[str, Any], number: object) -> None:
        image_id, category_id = _id(fields.pop("image_id", None)), _id(fields.pop("category_id", None))
        if image_id not in self.images:
            message = f"no image has its `image_id`, {image_id}, so it is left out."
            self.table.report.add("object without an image", self.file, f"annotation {number}", message)
            return
        if category_id not in self.categories:
            if category_id not in self.parents:
                raise ValueError(f"no category has its `category_id`, {category_id}")
            self._add_category(category_id, self.parents[category_id])
        if (image := self.images[image_id]) is None:
            return
        other = self.labelled_as.setdefault(image.path, image_id) if image_id in self.repeated else image_id
        if other != image_id:
            raise ValueError(f"its image {image_id} and the image {other} are both the file {image.path}")
        category, box = self.categories[category_id], _box(fields.pop("bbox", None))
        area, crowd = _number(fields.pop("area", None)), shapes.flag(fields.pop("iscrowd", None), "`iscrowd`")
        fields.pop("num_keypoints", None)
        ignored = fields.get("ignore") in (1, "1", "true", "True")
        is_from_cvat = False
        if isinstance(fields.get("attributes"), dict):
            attributes = fields.pop("attributes")
            fields = attributes | fields
            is_from_cvat = "occluded" in attributes
            degrees = shapes.cvat_rotation(attributes) if is_from_cvat else 0
            if degrees and box and not fields.get("segmentation"):
                fields["segmentation"], box = shapes.turned(box, degrees), None
        rows = self.unmatched.get(image_id)
        if rows and (twin := self.table.twin(rows, category, box, number)) is not None:
            rows.remove(twin)
            self.table.extend(twin, fields)
            return
        row = self.table.add(image, category, box, self.origin, number, fields, area, crowd or ignored)
        is_meant = ignored or fields.get("is_crowd")
        if crowd and not is_meant and row is not None and isinstance(fields.get("segmentation"), dict):
            self.crowd_masks.append(row)
            if is_from_cvat:
                self.brush_masks.append(row)


class CocoReader:
    """COCO as its makers, Roboflow and CVAT lay it out, or one file beside the images."""

    name = "coco"

    def recognises(self, path: Path) -> bool:
        return bool(coco_files.find(path, Files()))

    def read(self, path: Path) -> Dataset:
        dataset = DatasetBuilder()
        found = coco_files.find(path, dataset.files)
        for split, files in layout.by_split(found, dataset.report).items():
            for file in files:
                with dataset.split(split).report.catching():
                    _CocoFile(file, split, dataset).read()
        return dataset.build()
