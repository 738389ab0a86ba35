"""Images sorted into one folder for each class."""

from pathlib import Path

from obj2seq.data.readers import layout
from obj2seq.data.readers.builder import DatasetBuilder
from obj2seq.data.readers.files import Files, natural
from obj2seq.data.readers.mask_folders import MaskFoldersReader
from obj2seq.data.readers.table_builder import Entry, class_name
from obj2seq.tasks.reader import Dataset

_NO_CLASSES = (*layout.IMAGE_FOLDERS, "masks")
_LOGS = ("runs", "wandb", "mlruns", "lightning_logs")
"""Where trainers and trackers write. Such a folder is a class only if images lie directly in it."""
_ANNOTATIONS = (".json", ".xml", ".txt", ".csv", ".yaml")


def _holds_images(folder: Path, files: Files) -> bool:
    return bool(files.images(folder) or files.unread_images(folder))


def _inner(parent: Path, files: Files) -> list[Path]:
    folders = files.folders(parent)
    return [folder for folder in folders if folder.name.lower() not in _LOGS or _holds_images(folder, files)]


def _class_folders(path: Path, files: Files) -> dict[Path, str]:
    """Each class's folders with their splits; none if the folders look like anything else."""
    inner = _inner(path, files) if path.is_dir() else []
    splits = {folder: split for folder in inner if (split := layout.split_folder(folder.name))}
    if len(splits) == 1 and not any(map(files.folders, splits)):
        splits = {}  # A class may be called train.
    splits = splits or {path: layout.split_folder(path.name) or "train"}
    found = {folder: split for parent, split in splits.items() for folder in _inner(parent, files)}
    for folder in found:
        if folder.name.lower() in _NO_CLASSES or layout.holds_annotations(folder):
            return {}
        if files.documents(folder, *_ANNOTATIONS):
            return {}
        if not _holds_images(folder, files) and any(map(files.images, files.tree(folder))):
            return {}
    # An empty folder is no class: a command may just have made it for its output.
    classes = {folder.name for folder in found if _holds_images(folder, files)}
    return {folder: found[folder] for folder in found if folder.name in classes} if len(classes) > 1 else {}


class FoldersReader:
    """CLASS/IMAGE or SPLIT/CLASS/IMAGE: each image has its folder's name as its one tag."""

    name = "folders"
    fallback = 2

    def recognises(self, path: Path) -> bool:
        return bool(_class_folders(path, Files())) and not MaskFoldersReader().recognises(path)

    def read(self, path: Path) -> Dataset:
        dataset = DatasetBuilder()
        found = _class_folders(path, dataset.files)
        names = sorted({class_name(folder.name) for folder in found}, key=natural)
        for parent in dict.fromkeys([path, *(folder.parent for folder in found)]):
            dataset.report_unreachable(parent, dataset.report)
        for split in dict.fromkeys(found.values()):
            table = dataset.split(split)
            positions = {name: table.category(name, id) for id, name in enumerate(names)}
            entries = [
                Entry(image, image, folder, listed=False, tags=[positions[class_name(folder.name)]])
                for folder in found
                if found[folder] == split
                for below in dataset.files.tree(folder)
                for image in dataset.images_in(below, split)
            ]
            table.add_images(entries, named=False)
        return dataset.build()
