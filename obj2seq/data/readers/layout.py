"""Where data sets keep their annotation files, their splits and their images, whatever the format."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

from obj2seq.data.readers.files import Files
from obj2seq.data.readers.report import Fault, Report

IMAGE_FOLDERS = ("images", "jpegimages", "image", "imgs", "img", "data")
LABEL_FOLDERS = ("labels", "annotations")  # of YOLO's text files
ROLE = re.compile(r"instances?|(person_)?keypoints?|panoptic|image_info|annotations?", re.IGNORECASE)
"""The part of a file's name that says what it holds; the rest names its images' folder."""

_ANNOTATION_FOLDERS = ("labels", "label", "anno", "annots", "ann", "xml", "xmls")
_SPLIT_WORDS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "minival", "eval"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}


def split_named(name: str) -> str | None:
    """The split that a file or folder is named for; the last such word counts."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name)
    named = [_SPLIT_WORDS[word.lower()] for word in words if word.lower() in _SPLIT_WORDS]
    both = named[-2:] == ["train", "val"]
    return named[-1] if named and not both else None


def split_folder(name: str) -> str | None:
    """The split of a folder such as `valid`, `train2017` or `test_images`, but not `train station`."""
    word = re.sub(r"images?|imgs?|data|set|obj|[\W\d_]", "", name.lower())
    return _SPLIT_WORDS.get(word)


def holds_annotations(folder: Path) -> bool:
    name = folder.name.lower()
    return name.startswith(("annotation", "labeltxt")) or name in _ANNOTATION_FOLDERS


def holds_label_files(folder: Path) -> bool:
    """`holds_annotations`, and the names that mean so only in a format with a file for each image."""
    return holds_annotations(folder) or folder.name.lower() in ("label_2", "json", "jsons")


def annotation_folders(
    root: Path, files: Files, is_named: Callable[[Path], bool] = holds_annotations
) -> list[Path]:
    """`root`, and the folders up to two below it that are named for annotations or for a split."""
    level, found = [root], [root]
    for _ in range(2):
        below = (inner for folder in level for inner in files.folders(folder))
        level = [folder for folder in below if is_named(folder) or split_folder(folder.name)]
        found += level
    return found


def root_of(folder: Path) -> Path:
    """The top of the data set to which a folder of annotations or of one split belongs."""
    for _ in range(2):
        if holds_label_files(folder) or split_folder(folder.name):
            folder = folder.parent
    return folder


def split_of(folder: Path, top: Path) -> str | None:
    """The split that `folder`, or one above it up to `top`, is named for."""
    steps = [top.name, *folder.relative_to(top).parts] if folder.is_relative_to(top) else []
    return next(filter(None, map(split_folder, reversed(steps))), None)


def home_of(file: Path) -> Path:
    """The folder that an annotation file describes."""
    return file.parent.parent if holds_annotations(file.parent) else file.parent


def by_split(found: Sequence[Path], report: Report) -> dict[str, list[Path]]:
    """The files of each split, train first. Those named for none are train, unless others are."""
    if len({year for file in found for year in re.findall(r"(?:train|val)(20\d\d)", file.stem)}) > 1:
        message = "holds the files of several years, which share images. Name the annotation file to read."
        raise Fault(found[0].parent, "", message)
    splits = defaultdict(list)
    for file in found:
        splits[split_named(file.stem) or split_folder(home_of(file).name) or ""].append(file)
    unnamed = splits.pop("", [])
    if "train" in splits:
        for file in unnamed:
            report.add("unused file", file, "", "not read, since it is named for no split and others are.")
    elif unnamed:
        splits["train"] = unnamed
    return {split: splits[split] for split in sorted(splits, key=lambda name: name != "train")}
