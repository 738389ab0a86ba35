"""Pairing a YOLO data set's images with their label files."""

from collections import defaultdict
from pathlib import Path

from obj2seq.data.readers import layout
from obj2seq.data.readers.builder import DatasetBuilder
from obj2seq.data.readers.files import fold, stem
from obj2seq.data.readers.mask_pictures import holds_masks, shared_name
from obj2seq.data.readers.signatures import refuse_stray_masks, refuse_unread
from obj2seq.data.readers.table_builder import Entry
from obj2seq.data.readers.yolo_layout import YoloLayout, data_folders


class LabelFiles:
    """The label file of each image, and the problems with images or label files that stay alone."""

    def __init__(self, found: YoloLayout, dataset: DatasetBuilder) -> None:
        self._dataset, self._files = dataset, dataset.files
        self._top = found.file if found.file.is_dir() else found.file.parent
        self._folders: dict[str, list[Path]] = {}  # by folder of images
        entries = (entry for split in found.splits.values() for entry in split)
        self.of_image = {entry.path: self._find(entry.path) for entry in entries if entry.path}

    def _label_folders(self, images: Path) -> list[Path]:
        """Where the label files of a folder of images may be. Any step named for images may be the one."""
        steps = images.parts
        named = [at for at, step in enumerate(steps) if step.lower() in layout.IMAGE_FOLDERS]
        inside = [
            at for at in named if at >= len(self._top.parts) - 1 or at == named[-1] or steps[at] == "images"
        ]
        places = [
            self._files.folder(Path(*steps[:at]), labels, *steps[at + 1 :])
            for at in reversed(inside)
            for labels in layout.LABEL_FOLDERS
        ]
        return [*filter(None, [*places, self._files.folder(images, "labels")]), images]

    def _find(self, image: str) -> str | None:
        folder, _, name = image.rpartition("/")
        if folder not in self._folders:
            self._folders[folder] = self._label_folders(Path(folder))
        for place in self._folders[folder]:
            for label_name in (f"{name}.txt", f"{stem(name)}.txt"):
                if found := self._files.file(place, label_name):
                    return found
        return None

    def without_masks(self, entries: list[Entry], split: str) -> list[Entry]:
        """Leave out each folder without labels that has the file names of one with labels."""
        by_folder = defaultdict(list)
        for entry in entries:
            by_folder[(entry.path or "").rpartition("/")[0]].append(entry.path or "")
        bare = {
            folder for folder, paths in by_folder.items() if folder and not any(map(self.of_image.get, paths))
        }
        if not bare:
            return entries
        labelled = [paths for folder, paths in by_folder.items() if folder and folder not in bare]
        name_sets = {frozenset(map(shared_name, paths)) for paths in labelled}
        images = {shared_name(path): path for paths in labelled for path in paths}
        twins = {
            folder
            for folder in bare
            if frozenset(map(shared_name, by_folder[folder])) in name_sets
            or holds_masks(Path(folder), by_folder[folder], images)
        }
        for folder in sorted(twins):
            message = (
                "not read: it has no labels and the file names of labelled images, as masks and depth maps "
                "have. If these are background images, give each an empty label file."
            )
            self._dataset.split(split).report.add("unused folder", folder, "", message)
        return [entry for entry in entries if (entry.path or "").rpartition("/")[0] not in twins]

    def _stray_files(self, split: str) -> list[Path]:
        """The text files in those of a split's folders for labels that no folder of images leads to."""
        reached = {place for places in self._folders.values() for place in places}
        strays = []
        for folder in data_folders(self._top, self._files):
            steps = folder.relative_to(self._top).parts
            is_for_labels = any(layout.holds_annotations(Path(step)) for step in steps)
            if (
                is_for_labels
                and folder not in reached
                and layout.split_of(folder, self._top) in (split, None)
            ):
                strays += self._files.files(folder, ".txt")
        return strays

    def report_none(self, split: str, image: str) -> None:
        """Say why a split, which has this image, has no label file at all."""
        report, folder = self._dataset.split(split).report, Path(image).parent
        with report.catching():
            if split != "test":
                refuse_unread(self._top, self._files)
                refuse_stray_masks(self._top, self._files)
            message = "no image has a label file. That of images/a.jpg is labels/a.txt, or lies beside it."
            places = self._folders[str(folder)]
            others = [file for place in places for file in self._files.files(place, ".txt")]
            if others := others or self._stray_files(split):
                message += f" Here an image is {Path(image).name}, and a text file is {others[0]}."
            report.add("missing labels", folder, "", message, fatal=split != "test")

    def report_unlabelled(self, split: str, images: list[str]) -> None:
        """Images without a label file are background, unless their labels seem only to be misplaced."""
        report = self._dataset.split(split).report
        strays = {fold(file.stem): file for file in self._stray_files(split)} if images else {}
        for image in images:
            if stray := strays.get(fold(Path(image).stem)):
                message = (
                    f"has no label file in its place, but {stray} has its name. "
                    "Give the labels the same folders as the images, or this image an empty label file."
                )
                report.add("misplaced labels", image, "", message, fatal=True)
            else:
                report.add("image without labels", image, "", "has no label file: read as background.")

    def report_orphans(self) -> None:
        """Name the label files whose image is gone."""
        used = {file.rpartition("/")[0] for file in self.of_image.values() if file}
        present: dict[Path, set[str]] = defaultdict(set)
        for folder, places in self._folders.items():
            images = self._files.images(Path(folder)) + self._files.unread_images(Path(folder))
            names = [fold(image.rpartition("/")[2]) for image in images]
            for place in places:
                present[place].update(names, map(stem, names))
        for place in map(Path, sorted(used)):
            for file in self._files.files(place, ".txt"):
                if fold(file.stem) not in present[place] and self._files.glance(file).lstrip()[:1].isdigit():
                    message = "has no image, and is not read."
                    self._dataset.report.add("labels without an image", file, "", message)
