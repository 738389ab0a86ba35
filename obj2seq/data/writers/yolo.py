"""Writing YOLO: a data.yaml, and in each split's folder its images, their label files and classes.txt."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from obj2seq.data.provenance_file import ObjectLine
from obj2seq.data.writers import outlines
from obj2seq.data.writers.format import Contents, PlacedImage, folder_of_split
from obj2seq.data.writers.labelled import LabelledObject
from obj2seq.engine.terminal import some
from obj2seq.tasks.errors import UserError
from obj2seq.tasks.table import Category

_SHAPES = {"keypoints": "pose", "oriented_box": "obb", "segmentation": "segment"}
"""The keys that a line can hold, each with Ultralytics' task. A data set gets the first that it has."""


def _shares(points: Any, size: tuple[int, int]) -> list[float]:
    return (np.reshape(points, (-1, 2)) / size).ravel().tolist()


def _is_oriented_box(outline: outlines.Segmentation) -> bool:
    """Whether it has four corners whose diagonals halve each other, to within rounding."""
    if isinstance(outline, dict) or list(map(len, outline)) != [8]:
        return False
    corners = np.reshape(outline, (4, 2))
    gap = np.abs(corners[0] + corners[2] - corners[1] - corners[3]).max()
    return bool(gap <= max(2, 0.05 * np.ptp(corners, axis=0).max()))


def _pose_description(categories: Sequence[Category], objects: Sequence[LabelledObject]) -> dict[str, Any]:
    posed = {
        own.class_name: len(own.fields["keypoints"]) // 3 for own in objects if "keypoints" in own.fields
    }
    if len(set(posed.values())) > 1:
        raise UserError(
            "--format yolo: it cannot hold classes with different numbers of keypoints. Use coco."
        )
    description: dict[str, Any] = {"kpt_shape": [max(posed.values()), 3]}
    extras = [category.extra for category in categories if category.name in posed]
    if all(extra.get("keypoints") for extra in extras):
        # Every line has points, so a class without any of its own borrows the names.
        own_names = (category.extra.get("keypoints") for category in categories)
        description["kpt_names"] = {
            position: list(names if names and category.name in posed else extras[0]["keypoints"])
            for position, (category, names) in enumerate(zip(categories, own_names, strict=True))
        }
    for key, extra_key in (("flip_idx", "flip_idx"), ("kpt_oks_sigmas", "sigmas")):
        if (value := extras[0].get(extra_key)) and all(extra.get(extra_key) == value for extra in extras):
            description[key] = list(value)
    return description


class _Lines:
    """Turns the objects of one data set into lines."""

    def __init__(self, contents: Contents) -> None:
        objects = [own for placed in contents.images for own in placed.image.objects if not own.crowd]
        keys = {key for own in objects for key in own.fields}
        self.key = next((key for key in _SHAPES if key in keys), None)
        self.positions = {category.name: position for position, category in enumerate(contents.categories)}
        self.description: dict[str, Any] = {"task": _SHAPES.get(self.key or "", "detect")}
        if self.key == "keypoints":
            self.description |= _pose_description(contents.categories, objects)
        outlined = (own.fields["segmentation"] for own in objects if "segmentation" in own.fields)
        if self.key == "segmentation" and all(map(_is_oriented_box, outlined)):
            self.description["task"] = "obb"
        self.keys_left_out = sorted(keys - {self.key, "score"})
        self.counts: Counter[str] = Counter()

    def _outline(self, own: LabelledObject, size: tuple[int, int]) -> list[float]:
        if self.key in (None, "keypoints") or not (shape := own.fields.get(self.key or "")):
            return []
        return np.ravel(shape).tolist() if self.key == "oriented_box" else outlines.one_polygon(shape, size)

    def _points(self, own: LabelledObject, size: tuple[int, int]) -> list[float]:
        if self.key != "keypoints":
            return []
        points = np.reshape(
            own.fields.get("keypoints") or [0] * 3 * self.description["kpt_shape"][0], (-1, 3)
        )
        return (points / (*size, 1)).ravel().tolist()

    def _line(self, own: LabelledObject, placed: PlacedImage) -> str | None:
        """The object's line. All else that training needs to know of it goes into `placed.line`."""
        size, outline = placed.image.size, self._outline(own, placed.image.size)
        bounds = own.box
        if outline:
            bounds = min(outline[::2]), min(outline[1::2]), max(outline[::2]), max(outline[1::2])
        if own.crowd or bounds is None:
            self.counts["regions"] += 1
            placed.line.tags = list(dict.fromkeys([*placed.line.tags, own.class_name]))
            return None
        if outline:
            numbers = _shares(outline, size)
        else:
            self.counts["boxes"] += 1
            x0, y0, x1, y1 = bounds
            centred = [(x0 + x1) / 2, (y0 + y1) / 2, x1 - x0, y1 - y0]
            numbers = _shares(centred, size) + self._points(own, size)
        if own.labelled_by or bounds != own.box:
            credits = {
                key: credit for key, credit in own.labelled_by.items() if key not in self.keys_left_out
            }
            placed.line.objects.append(ObjectLine(own.class_name, bounds, own.box or bounds, credits))
        words = (np.format_float_positional(number, 8, trim="-") for number in map(float, numbers))
        return f"{self.positions[own.class_name]} {' '.join(words)}\n"

    def of_image(self, placed: PlacedImage) -> str:
        return "".join(filter(None, (self._line(own, placed) for own in placed.image.objects)))

    def remarks(self) -> list[str]:
        """What the lines so far could not hold."""
        remarks = []
        if self.keys_left_out:
            remarks.append(
                f"YOLO has no place for these labels, which are left out: {some(self.keys_left_out)}."
            )
        if count := self.counts["regions"]:
            remarks.append(
                f"YOLO has no place for {count:,} crowds or objects without a box. Obj2Seq's training still "
                "knows that their classes are there, but scores and other programs do not."
            )
        if self.key in ("oriented_box", "segmentation") and (count := self.counts["boxes"]):
            remarks.append(
                f"{count:,} objects have only a box among outlines, which other programs may refuse."
            )
        return [f"{remark} --format coco holds everything." for remark in remarks]


class YoloWriter:
    """Ultralytics' form, with the folders that CVAT, Label Studio and Roboflow all take."""

    images_folder = "images"

    def write(self, contents: Contents, top: Path) -> None:
        lines, names = _Lines(contents), [category.name for category in contents.categories]
        description: dict[str, Any] = {}
        for name, split in contents.splits.items():
            folder = top / folder_of_split(name)
            description[name] = f"{folder.name}/{self.images_folder}"
            (folder / "labels").mkdir(exist_ok=True)
            (folder / "classes.txt").write_text("".join(f"{name}\n" for name in names), encoding="utf-8")
            for placed in split:
                (folder / "labels" / f"{placed.file.stem}.txt").write_text(lines.of_image(placed))
        description |= {"nc": len(names), "names": names} | lines.description
        text = yaml.safe_dump(description, sort_keys=False, allow_unicode=True, default_flow_style=None)
        (top / "data.yaml").write_text(text, encoding="utf-8")
        contents.remarks.extend(lines.remarks())
