"""What DOTA's and KITTI's readers share."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

from obj2seq.data.readers import layout
from obj2seq.data.readers.collection import Collection, DescribedImage, Label
from obj2seq.data.readers.files import Files
from obj2seq.data.readers.per_image import (
    SAMPLE,
    LabelFileSet,
    is_split_list,
    label_folders,
    split_lists,
    top_of,
)
from obj2seq.tasks.reader import Dataset


class TextFormat(ABC):
    """The reader of a format with a text file for each image, and a line for each object."""

    name: str
    fallback = 1

    @abstractmethod
    def is_label_file(self, file: Path, files: Files) -> bool:
        """Whether a file's start shows this format."""

    @abstractmethod
    def read_line(self, words: list[str], number: int) -> Label | None:
        """The object on a line, if it holds one. ValueError if it is malformed."""

    def _find(self, path: Path, files: Files) -> tuple[Path, list[Path]]:
        top = top_of(path, ".txt", ".yaml", ".yml")
        if top is None:
            return path, []
        folders = label_folders(top, files)
        if path != top and layout.holds_label_files(path):
            folders = list(files.tree(path))  # One of several sets of labels is meant.
        texts = {
            folder: [f for f in files.files(folder, ".txt") if not is_split_list(f)] for folder in folders
        }
        ours = [folder for folder in folders if self._holds_labels(texts[folder], files)]
        # A split may have only empty files, which show no format.
        names = {folder.name for folder in ours if layout.holds_label_files(folder)}
        found = []
        for folder in folders:
            if folder.name in names:
                found += [file for file in texts[folder] if file.name.lower() != "classes.txt"]
            elif folder in ours:
                found += [file for file in texts[folder] if self._is_among_others(file, files)]
        return top, found

    def _holds_labels(self, texts: Sequence[Path], files: Files) -> bool:
        filled = (file for file in texts if files.glance(file).strip())
        return any(self.is_label_file(file, files) for file in islice(filled, SAMPLE))

    def _is_among_others(self, file: Path, files: Files) -> bool:
        """Whether a text file holds labels, in a folder that may also have notes."""
        has_image = files.file(file.parent, file.stem, image=True) is not None
        return has_image or self.is_label_file(file, files) or not files.glance(file).strip()

    def _lists(self, path: Path, top: Path, files: Files) -> dict[str, Path]:
        lists = split_lists(path, files.folder(top, "ImageSets") or top, files)
        lists = {split: file for split, file in lists.items() if file == path or is_split_list(file)}
        if files.folder(top, "testing") and path not in lists.values():
            lists.pop("test", None)  # KITTI's unlabelled test images have the same names as the others.
        return lists

    def recognises(self, path: Path) -> bool:
        return bool(self._find(path, Files())[1])

    def read(self, path: Path) -> Dataset:
        collection = Collection("line")
        top, found = self._find(path, collection.files)
        label_files = LabelFileSet(top, found, "text file", collection.dataset)
        for split, listed in label_files.splits(self._lists(path, top, collection.files), path).items():
            for file in listed:
                with collection.dataset.split(split).report.catching():
                    image = DescribedImage(split, label_files.entry(file))
                    for number, line in collection.files.lines(file):
                        try:
                            image.labels += filter(None, [self.read_line(line.split(), number)])
                        except ValueError as error:
                            collection.malformed(split, file, number, error)
                    collection.images.append(image)
        label_files.report_unlabelled(collection.images)
        return collection.build()
