"""Writing COCO: in each split's folder, its images and one annotation file."""

from collections.abc import Sequence
from itertools import count
from pathlib import Path
from typing import Any

import msgspec

from obj2seq.data.provenance import KEY
from obj2seq.data.writers import outlines
from obj2seq.data.writers.format import Contents, PlacedImage, folder_of_split
from obj2seq.data.writers.labelled import LabelledObject
from obj2seq.tasks.objects import BOX

ANNOTATIONS = "_annotations.coco.json"

_OWN_KEYS = {"id", "image_id", "category_id", "bbox", "area", "iscrowd", "num_keypoints", "attributes"}
_NOT_ATTRIBUTES = {"score", "ignore"}


def _whole_numbers(ids: Sequence[int | str | None]) -> list[int]:
    """Ids that are distinct whole numbers, as tools need them. Those that already are stay as they are."""
    unused = count(max((id for id in ids if isinstance(id, int)), default=0) + 1)
    taken: dict[int, None] = {}
    for id in ids:
        taken[id if isinstance(id, int) and id not in taken else next(unused)] = None
    return list(taken)


def _area(own: LabelledObject) -> float | None:
    if own.area is not None:
        return own.area
    if outline := own.fields.get("segmentation"):
        return outlines.area(outline)
    # Poses are scored by the object's own area, and a box's would flatter them.
    if own.box is None or "keypoints" in own.fields:
        return None
    x0, y0, x1, y1 = own.box
    return (x1 - x0) * (y1 - y0)


def _annotation(own: LabelledObject) -> dict[str, Any]:
    entry: dict[str, Any] = {}
    if own.box is not None:
        x0, y0, x1, y1 = own.box
        entry["bbox"] = [round(number, 10) for number in (x0, y0, x1 - x0, y1 - y0)]
    if (area := _area(own)) is not None:
        entry["area"] = area
    entry |= {"iscrowd": int(own.crowd), "segmentation": []}
    attributes: dict[str, Any] = {}
    for key, value in own.fields.items():
        # CVAT imports single values only from `attributes`.
        is_attribute = not isinstance(value, list | dict) and key not in _NOT_ATTRIBUTES
        (attributes if is_attribute or key in _OWN_KEYS else entry)[key] = value
    if "keypoints" in entry:
        entry["num_keypoints"] = sum(visibility > 0 for visibility in entry["keypoints"][2::3])
    if attributes:
        entry["attributes"] = attributes
    if own.labelled_by:
        entry[KEY] = own.labelled_by
    if BOX in own.labelled_by:
        entry.setdefault("score", own.labelled_by[BOX].score)
    return entry


def _images_and_annotations(split: Sequence[PlacedImage], class_ids: dict[str, int]) -> dict[str, Any]:
    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    for placed, id in zip(split, _whole_numbers([placed.image.id for placed in split]), strict=True):
        width, height = placed.image.size
        images.append({"id": id, "file_name": placed.file.name, "width": width, "height": height})
        for own in placed.image.objects:
            ids = {"id": len(annotations) + 1, "image_id": id, "category_id": class_ids[own.class_name]}
            annotations.append(ids | _annotation(own))
    return {"images": images, "annotations": annotations}


class CocoWriter:
    """Roboflow needs the file beside its images. CVAT and Label Studio take it from anywhere."""

    images_folder = ""

    def write(self, contents: Contents, top: Path) -> None:
        ids = _whole_numbers([category.id for category in contents.categories])
        categories = [
            {"id": id, "name": category.name, "supercategory": ""} | category.extra
            for category, id in zip(contents.categories, ids, strict=True)
        ]
        class_ids = {category.name: id for category, id in zip(contents.categories, ids, strict=True)}
        for name, split in contents.splits.items():
            document: dict[str, Any] = {"info": {"description": "Labelled with Obj2Seq"}, "licenses": []}
            document |= {"categories": categories} | _images_and_annotations(split, class_ids)
            (top / folder_of_split(name) / ANNOTATIONS).write_bytes(msgspec.json.encode(document))
