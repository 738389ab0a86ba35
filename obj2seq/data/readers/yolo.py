"""YOLO: a text file for each image, with a line for each box, pose, polygon or oriented box."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from obj2seq.data.readers import shapes, yolo_lines
from obj2seq.data.readers.builder import DatasetBuilder
from obj2seq.data.readers.dota import DotaReader
from obj2seq.data.readers.files import Files
from obj2seq.data.readers.headers import DRAWING
from obj2seq.data.readers.kitti import KittiReader
from obj2seq.data.readers.report import FOUR_POINTS, Fault
from obj2seq.data.readers.signatures import DOTA, KITTI, refuse_unread_file
from obj2seq.data.readers.table_builder import Entry, Origin, TableBuilder, class_name
from obj2seq.data.readers.yolo_labels import LabelFiles
from obj2seq.data.readers.yolo_layout import MAX_CLASSES, has_label_lines, is_yolo, read_layout
from obj2seq.engine.marks import is_our_drawing
from obj2seq.tasks.reader import Dataset

_SAMPLE = 500
"""How many polygons are kept, to tell whether they are poses."""


class _YoloReading:
    def __init__(self, path: Path) -> None:
        self.dataset = DatasetBuilder()
        self.files, self.report = self.dataset.files, self.dataset.report
        self.layout = read_layout(path, self.dataset)
        self.description = self.layout.description
        self.labels = LabelFiles(self.layout, self.dataset)
        self.polygons: list[list[float]] = []
        # For each doubt about what lines mean, the file and the place of the first such line.
        self.first: dict[str, tuple[str, str]] = {}

    def _numbered_classes(self) -> dict[int, str]:
        """Where nothing names the classes, their numbers do."""
        ids = set()
        for file in filter(None, self.labels.of_image.values()):
            with suppress(Fault):  # Reading the file itself reports it.
                words = (line.split()[0].partition(".")[0] for _, line in self.files.lines(file))
                ids |= {int(w) for w in words if w.isdecimal() and len(w) < len(str(MAX_CLASSES))}
        message = "nothing names the classes, so their numbers do. Add a data.yaml or a classes.txt."
        self.report.add("unnamed classes", self.layout.file, "", message)
        return {id: str(id) for id in range(max(ids, default=0) + 1)}

    def _class_names(self) -> dict[int, str]:
        given, count = self.description.names, self.description.nc
        if not given:
            return {id: str(id) for id in range(count)} if count else self._numbered_classes()
        if count is not None and count != len(given):
            raise Fault(self.layout.file, "nc", f"is {count}, but `names` has {len(given)}. Make them agree.")
        names = {id: class_name(given[id]) for id in sorted(given)}
        first_ids: dict[str, int] = {}
        for id, name in names.items():
            if not name:
                raise Fault(self.layout.file, f"class {id}", "has no name. Give it one.")
            if first_ids.setdefault(name, id) != id:
                message = f"class {first_ids[name]} is also named '{name}'; they are read as one class."
                self.report.add("repeated class name", self.layout.file, f"class {id}", message)
        return names

    def _keypoint_names(self, id: int, name: str, count: int) -> list[str] | None:
        names = self.description.kpt_names
        if isinstance(names, dict):
            names = names.get(id) or names.get(str(id)) or names.get(name)
        if isinstance(names, str):
            names = re.split(r"\s*,\s*" if "," in names else r"\s+", names.strip())
            if len(names) == 1 < count:
                message = (
                    f"'{names[0]}' is one name for {count} points, so they are numbered. List their names."
                )
                self.report.add("unnamed keypoints", self.layout.file, "kpt_names", message)
                return None
        if names and len(names) != count:
            message = (
                f"has {len(names)} names for '{name}', but `kpt_shape` has {count} points. Make them agree."
            )
            raise Fault(self.layout.file, "kpt_names", message)
        return names

    def _skeleton(self, id: int, name: str) -> dict[str, Any]:
        """What the description says about a class's keypoints, under COCO's names."""
        if not self.description.kpt_shape:
            return {}
        extra = {
            "keypoints": self._keypoint_names(id, name, self.description.kpt_shape[0]),
            "flip_idx": self.description.flip_idx,
            "sigmas": self.description.kpt_oks_sigmas,
        }
        return {key: value for key, value in extra.items() if value}

    def _check_channels(self) -> None:
        channels = self.description.channels
        if channels == 1:
            message = "is 1, but images are read as they are: a colour image keeps its three channels."
            self.report.add("channels", self.layout.file, "channels", message)
        elif channels != 3:
            message = (
                f"is {channels}, but Obj2Seq's models see three channels, so the others would be lost. "
                "Save the three that matter as RGB images, and remove this line."
            )
            self.report.add("channels", self.layout.file, "channels", message, fatal=True)

    def _read_labels(self, file: str, image: Entry, table: TableBuilder, positions: dict[float, int]) -> None:
        assert image.size is not None
        origin, is_format_checked = Origin(file, "line"), False
        for number, line in self.files.lines(file):
            try:
                id, *values = shapes.parse(line.partition("#")[0].split(), "the line")
                if id not in positions:
                    raise ValueError(
                        f"the class {id:g} is not among the {len(positions)} of {self.layout.file.name}"
                    )
                box, fields = yolo_lines.read_shape(values, image.size, self.description.kpt_shape)
                table.add(image, positions[id], box, origin, number, fields)
            except ValueError as error:
                if not is_format_checked:
                    refuse_unread_file(Path(file), self.files)
                    is_format_checked = True
                table.malformed(origin, number, error)
                continue
            if box is None:
                self.first.setdefault("polygon", (file, f"line {number}"))
                if len(values) == 8:
                    self.first.setdefault("four points", (file, f"line {number}"))
                if len(self.polygons) < _SAMPLE:
                    self.polygons.append(values)
            elif yolo_lines.UNKNOWN_NUMBER in fields and "fifth number" not in self.first:
                self.first["fifth number"] = file, f"line {number}"
                message = (
                    f"the fifth number, {values[4]:g}, is no score and no track's id, and the box is read "
                    "without it. If it is an angle, write each box as its four turned corners."
                )
                self.report.add("fifth number", *self.first["fifth number"], message)

    def _read_split(self, split: str, classes: list[tuple[str, int, dict[str, Any]]]) -> None:
        table = self.dataset.split(split)
        table.boxes_written_from_centre = True
        positions: dict[float, int] = {id: table.category(name, id, extra) for name, id, extra in classes}
        entries = self.layout.splits[split]
        paths = [entry.path for entry in entries if entry.path]
        if paths and not any(map(self.labels.of_image.get, paths)):
            self.labels.report_none(split, paths[0])
            return
        entries = self.labels.without_masks(entries, split)
        owners: dict[str, str] = {}
        unlabelled = []
        for entry, image in zip(entries, table.add_images(entries, named=False), strict=True):
            if image is not entry or entry.path is None:
                continue
            file = self.labels.of_image[entry.path]
            if file is None:
                unlabelled.append(entry.path)
            elif owners.setdefault(file, entry.name) != entry.name:
                message = f"could belong to {owners[file]} or to {entry.name}. Rename or remove one image."
                table.report.add("labels of two images", file, "", message, fatal=True)
            else:
                with table.report.catching():
                    self._read_labels(file, entry, table, positions)
        self.labels.report_unlabelled(split, unlabelled)
        for path in paths:
            file = self.labels.of_image[path]
            if file and file not in owners and is_our_drawing(path):
                table.report.add("unreadable image", path, "", DRAWING, fatal=True)

    def _report_polygons(self) -> None:
        """Say what else the lines that were read as polygons may be."""
        is_declared = self.description.task in ("segment", "obb")
        if not is_declared and (shape := yolo_lines.pose_shape(self.polygons)):
            message = (
                "the lines look like poses, a box and then points inside it, and not like polygons. "
                f"If they are poses, give `kpt_shape: {list(shape)}` in data.yaml; if not, `task: segment`."
            )
            self.report.add("pose without kpt_shape", *self.first["polygon"], message, fatal=True)
        elif "four points" in self.first:
            message = (
                "four points may be a polygon or an oriented box. Choose with `--tasks masks` or "
                "`--tasks oriented`; otherwise only the upright box around them is used."
            )
            self.report.add(FOUR_POINTS, *self.first["four points"], message)

    def read(self) -> Dataset:
        self._check_channels()
        classes = [(name, id, self._skeleton(id, name)) for id, name in self._class_names().items()]
        for split in self.layout.splits:
            self._read_split(split, classes)
        self.labels.report_orphans()
        self._report_polygons()
        return self.dataset.build()


class YoloReader:
    """YOLO with a data.yaml, with darknet's lists, or as bare folders of images and labels."""

    name = "yolo"

    def recognises(self, path: Path) -> bool:
        files = Files()
        if not is_yolo(path, files):
            return False
        if has_label_lines(path, files) and not (DOTA.matches(path, files) or KITTI.matches(path, files)):
            return True
        # Roboflow puts a data.yaml beside DOTA's labels too.
        return not (DotaReader().recognises(path) or KittiReader().recognises(path))

    def read(self, path: Path) -> Dataset:
        return _YoloReading(path).read()
