"""What a YOLO data set's YAML file, darknet lists or bare folders say about its classes and splits."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveInt, field_validator

from obj2seq.data.images import is_image
from obj2seq.data.readers import layout
from obj2seq.data.readers.builder import DatasetBuilder
from obj2seq.data.readers.files import Files, fold, parts_of, stem
from obj2seq.data.readers.image_search import locate_listed
from obj2seq.data.readers.layout import split_folder
from obj2seq.data.readers.own_outputs import is_own_file
from obj2seq.data.readers.report import Fault
from obj2seq.data.readers.table_builder import Entry
from obj2seq.tasks.settings import validate
from obj2seq.tasks.yaml_text import read_yaml

MAX_CLASSES = 100_000

_YAML = (".yaml", ".yml")
_NAMES = ("classes.txt", ".names", "_darknet.labels")
_CLASS_KEY = re.compile(rb"\b(names|nc)[\"']?\s*:")
_SPLIT_KEY = re.compile(rb"\b(train|val|valid|validation|test)[\"']?\s*:", re.IGNORECASE)
_LABEL_LINE = re.compile(rb"^\W*\d+(\.0*)?([ \t]+-?[\d.,]+([eE][-+]?\d+)?){4,}\s*$", re.MULTILINE)
_SAMPLE = 50


class Description(BaseModel):
    """The keys of a data.yaml that matter here."""

    model_config = ConfigDict(coerce_numbers_to_str=True, defer_build=True)

    path: str | None = None
    names: dict[NonNegativeInt, str] | None = None
    nc: int | None = Field(default=None, ge=0, le=MAX_CLASSES)
    task: str | None = None
    channels: PositiveInt = 3
    kpt_shape: tuple[PositiveInt, Annotated[int, Field(ge=2, le=3)]] | None = None
    kpt_names: dict[int | str, list[str] | str | None] | list[str] | str | None = None
    flip_idx: list[int] | None = None
    kpt_oks_sigmas: list[float] | None = None

    @field_validator("names", mode="before")
    @classmethod
    def _number_a_list(cls, names: Any) -> Any:
        return dict(enumerate(names)) if isinstance(names, list) else names


@dataclass
class YoloLayout:
    """A data set's description, the file that gave it, and the images of each split."""

    file: Path
    description: Description
    splits: dict[str, list[Entry]] = field(default_factory=dict)


def _is_description(file: Path, files: Files) -> bool:
    start = files.glance(file)
    return bool(_CLASS_KEY.search(start) and _SPLIT_KEY.search(start))


def _descriptions(folder: Path, files: Files) -> list[Path]:
    return [file for file in files.documents(folder, *_YAML) if _is_description(file, files)]


def data_folders(top: Path, files: Files) -> list[Path]:
    """`top`, and all below its folders for images, labels or a split."""
    inner = [
        folder
        for folder in files.folders(top)
        if folder.name.lower() in layout.IMAGE_FOLDERS
        or layout.holds_annotations(folder)
        or split_folder(folder.name)
    ]
    return [top, *(below for folder in inner for below in files.tree(folder))]


def _top(path: Path) -> Path:
    if path.is_dir():
        return path.parent if path.name.lower() in ("images", "labels") else path
    return layout.root_of(path.parent)


def is_yolo(path: Path, files: Files) -> bool:
    if path.suffix.lower() in _YAML and path.is_file():
        return bool(_CLASS_KEY.search(files.glance(path)))
    if path.is_file() and not path.name.lower().endswith((".txt", ".data", *_NAMES)):
        return False
    return bool(_descriptions(_top(path), files)) or has_label_lines(path, files)


def has_label_lines(path: Path, files: Files) -> bool:
    """Whether the data set has text files with lines of numbers, outside DOTA's folders."""
    folders = (f for f in data_folders(_top(path), files) if not f.name.lower().startswith("labeltxt"))
    texts = (file for folder in folders for file in files.files(folder, ".txt")[:_SAMPLE])
    return any(_LABEL_LINE.search(files.glance(file)) for file in texts)


def _entries(paths: list[str], file: Path) -> list[Entry]:
    return [Entry(name := path.rpartition("/")[2], path, file, stem(name)) for path in paths]


def _listed(listing: Path, split: str, top: Path, files: Files) -> list[Entry]:
    names = [line for _, line in files.lines(listing)]
    paths = locate_listed(names, listing, split, top, files)
    return [
        Entry(name, path, listing, stem((parts_of(name) or [name])[-1]))
        for name, path in zip(names, paths, strict=True)
    ]


def _resolve(written: str, base: str | None, top: Path, files: Files) -> Path | None:
    """The file or folder that a description means: as it is written, or else relative to the description."""
    absolute = re.match(r"[/\\]|[A-Za-z]:[/\\]", written)
    whole = written if absolute or not base else f"{base}/{written}"
    parts = parts_of(whole)
    drive = Path(Path(whole).anchor) if Path(whole).is_absolute() else None
    literal = (drive, list(Path(whole).parts[1:])) if drive else (top, parts)
    # A step that names a split is never dropped, or `valid/images` would turn into all of `images`.
    last = max((at for at, part in enumerate(parts) if split_folder(part)), default=len(parts) - 1)
    nearby = [(top, parts[drop:]) for drop in range(last + 1) if ".." not in parts[drop:]]
    # Roboflow writes ../train for the train beside the file.
    for folder, steps in [*nearby, literal] if whole.startswith("..") and not base else [literal, *nearby]:
        if found := files.folder(folder, *steps) or files.file(folder, *steps):
            return Path(found)
    return None


def _images_at(place: Path, split: str, file: Path, dataset: DatasetBuilder) -> list[Entry]:
    if place.is_dir():
        folders = dataset.files.tree(place)
        return _entries([image for folder in folders for image in dataset.images_in(folder, split)], file)
    if is_image(place.name):
        return _entries([str(place)], file)
    return _listed(place, split, file.parent, dataset.files)


def _described(
    file: Path, content: dict[Any, Any], base: str | None, dataset: DatasetBuilder
) -> dict[str, list[Entry]]:
    splits: dict[str, list[Entry]] = defaultdict(list)
    for key, value in content.items():
        if not value or (split := split_folder(str(key))) is None:
            continue
        for written in map(str, value if isinstance(value, list) else [value]):
            place = _resolve(written.strip(), base, file.parent, dataset.files)
            entries = _images_at(place, split, file, dataset) if place else []
            splits[split] += entries
            if not entries:
                # Exports name a validation and a test folder whether or not they have one.
                fatal = split == "train" or isinstance(value, list)
                message = f"found no images at {written}, nor relative to this file. Correct the path."
                report = dataset.split(split).report if fatal else dataset.report
                report.add("missing split", file, str(key), message, fatal)
    return {split: entries for split, entries in splits.items() if entries}


def _yaml(file: Path, files: Files) -> tuple[dict[Any, Any], Description]:
    files.seen[str(file)] = None
    content = read_yaml(file)
    return content, validate(Description, content, str(file))


def _class_list(path: Path, top: Path, files: Files) -> YoloLayout:
    """The classes of a data set without a description of its own, which may be one split of a larger one."""
    above = layout.root_of(top)
    for file in [path] if path.suffix.lower() in _YAML else _descriptions(above, files)[:1]:
        return YoloLayout(file, _yaml(file, files)[1])
    named = [file for folder in [*data_folders(top, files), above] for file in files.files(folder, *_NAMES)]
    lists = {tuple(map(str.strip, files.text(file).strip().splitlines())): file for file in reversed(named)}
    if len(lists) > 1:
        first, second, *_ = lists.values()
        raise Fault(first, "", f"{second} lists other classes. Make them agree, or remove one.")
    for file in () if lists else files.documents(top, "data.yaml", "dataset.yaml"):
        if _CLASS_KEY.search(files.glance(file)):  # It names the classes, though no split.
            return YoloLayout(file, _yaml(file, files)[1])
    for names, file in lists.items():
        if "" in names:
            message = "is blank, so the numbers of the classes below it are unclear. Remove it, or name it."
            raise Fault(file, f"line {names.index('') + 1}", message)
        return YoloLayout(file, Description(names=dict(enumerate(names))))
    return YoloLayout(top, Description())


def _undescribed(path: Path, top: Path, dataset: DatasetBuilder) -> dict[str, list[Entry]]:
    files = dataset.files
    named = (file for file in files.files(top, ".txt") if split_folder(file.stem) and not is_own_file(file))
    lists = {split: file for file in named if (split := split_folder(file.stem))}
    if path in lists.values():
        lists = {split: file for split, file in lists.items() if file == path}
    if lists:
        return {split: _listed(file, split, top, files) for split, file in lists.items()}
    folders = {folder: layout.split_of(folder, top) for folder in data_folders(top, files)}
    if not any(split and files.images(folder) for folder, split in folders.items()):
        folders = {folder: "train" for folder, split in folders.items() if not split}
    splits: dict[str, list[Entry]] = defaultdict(list)
    for folder, split in folders.items():
        if split:
            splits[split] += _entries(dataset.images_in(folder, split), top)
    return {split: entries for split, entries in splits.items() if entries}


def read_layout(path: Path, dataset: DatasetBuilder) -> YoloLayout:
    files, top = dataset.files, _top(path)
    found = [path] if path.suffix.lower() in _YAML and path.is_file() else _descriptions(top, files)
    if len(found) > 1:
        message = (
            f"several files describe it: {', '.join(file.name for file in found)}. Name the one to read."
        )
        raise Fault(top, "", message)
    is_list = path.is_file() and fold(path.suffix) == ".txt" and split_folder(path.stem)
    if found and not is_list and _is_description(found[0], files):
        content, description = _yaml(found[0], files)
        return YoloLayout(found[0], description, _described(found[0], content, description.path, dataset))
    result = _class_list(path, top, files)
    result.splits = _undescribed(path, top, dataset)
    return result
