"""Images beside masks: pictures in which each pixel's value is a class, or the number of an object."""

import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from obj2seq.data.readers import bitmaps, layout
from obj2seq.data.readers.collection import EVERY_CLASS, Collection, DescribedImage, Label
from obj2seq.data.readers.files import Files, fold
from obj2seq.data.readers.image_search import tie
from obj2seq.data.readers.mask_legends import Legend, find_legend, read_legend
from obj2seq.data.readers.mask_objects import MaskInterpreter
from obj2seq.data.readers.mask_pictures import masks_among, shared_name
from obj2seq.data.readers.per_image import LabelFileSet, split_lists
from obj2seq.data.readers.report import Fault
from obj2seq.data.readers.table_builder import Entry
from obj2seq.engine.marks import is_our_drawing
from obj2seq.tasks.reader import Dataset

_OF_CLASSES = re.compile(r"masks?|labels?|annotations?|gt|groundtruths?|segmentations?(class)?|semantic")
_OF_OBJECTS = re.compile(r"instances?(masks?)?|segmentationobject")

Key = tuple[str, str]  # a picture's folder below that of its kind, and its shared name


def _role(folder: Path) -> str:
    """A folder's name without the split that it may be named for."""
    return re.sub(r"train(ing)?|val(id(ation)?)?|test(ing)?|[\W\d_]", "", folder.name.lower())


def _is_for_masks(folder: Path) -> bool:
    return bool(_OF_CLASSES.fullmatch(_role(folder)) or _OF_OBJECTS.fullmatch(_role(folder)))


@dataclass(frozen=True)
class _MaskSet:
    """Images with their masks of classes, of objects, or both."""

    parent: Path
    split: str | None  # if the folders' own names tell it
    images: dict[Key, str]
    classes: dict[Key, str]
    objects: dict[Key, str]


def _pictures(top: Path, files: Files, is_deep: bool = True) -> dict[Key, str]:
    found: dict[Key, str] = {}
    for folder in files.tree(top) if is_deep else [top]:
        below = fold(str(folder.relative_to(top)))
        for picture in files.images(folder):
            other = found.setdefault((below, shared_name(picture)), picture)
            if other != picture and is_our_drawing(other):
                found[below, shared_name(picture)] = picture
            elif other != picture and not is_our_drawing(picture):
                found[below, picture] = picture  # It stays unpaired, and is reported so.
    return found


def _in_folders(parent: Path, split: str | None, folders: list[Path], files: Files) -> _MaskSet | None:
    # `mask` and `label` may be classes, but not beside `images`.
    has_images = any(_role(folder) in layout.IMAGE_FOLDERS for folder in folders)
    named = [f for f in folders if _is_for_masks(f) and (has_images or _role(f) not in ("mask", "label"))]
    masks = {folder: found for folder in named if (found := _pictures(folder, files))}
    keys = {key for found in masks.values() for key in found}
    if not keys:
        return None
    others = {folder: _pictures(folder, files) for folder in folders if folder not in named}
    others[parent] = _pictures(parent, files, is_deep=False)
    fitting = [folder for folder in others if 2 * len(keys & others[folder].keys()) >= len(keys)]
    fitting = [folder for folder in fitting if _role(folder) in layout.IMAGE_FOLDERS] or fitting
    if not fitting:
        return None
    if len(fitting) > 1:
        raise tie(parent, *(others[folder][min(keys & others[folder].keys())] for folder in fitting[:2]))
    classes, objects = (_only(masks, pattern) for pattern in (_OF_CLASSES, _OF_OBJECTS))
    return _MaskSet(parent, split, others[fitting[0]], classes, objects)


def _only(masks: dict[Path, dict[Key, str]], role: re.Pattern[str]) -> dict[Key, str]:
    """The masks of the one folder that has a role, if any has."""
    folders = [folder for folder in masks if role.fullmatch(_role(folder))]
    if len(folders) > 1:
        message = f"{folders[1].name} holds masks too. Move the wrong ones out of the data set."
        raise Fault(folders[0], "", message)
    return masks[folders[0]] if folders else {}


def _among_images(parent: Path, top: Path, files: Files) -> _MaskSet | None:
    """Roboflow's a_mask.png beside a.jpg. Without a legend, such masks are not the labels."""
    pictures = files.images(parent)
    masks = masks_among(pictures) if find_legend([parent, top], files) else set()
    images = {("", shared_name(picture)): picture for picture in pictures if picture not in masks}
    return (
        _MaskSet(parent, None, images, {("", shared_name(m)): m for m in sorted(masks)}, {})
        if masks
        else None
    )


def _sources(top: Path, files: Files) -> list[_MaskSet]:
    sources: list[_MaskSet] = []
    for parent in [top, *(folder for folder in files.folders(top) if layout.split_folder(folder.name))]:
        by_split = defaultdict(list)
        for folder in files.folders(parent):
            by_split[layout.split_named(folder.name)].append(folder)
        found = [_in_folders(parent, split, folders, files) for split, folders in by_split.items()]
        sources += filter(None, found if any(found) else [_among_images(parent, top, files)])
    return sources


class _MaskReading:
    def __init__(self, top: Path) -> None:
        self.top, self.collection = top, Collection("region")
        self.files, self.report = self.collection.files, self.collection.dataset.report
        self.interpreter = MaskInterpreter()

    def _add(self, source: _MaskSet, key: Key, split: str, legend: Legend | None) -> None:
        of_classes, of_objects = source.classes.get(key), source.objects.get(key)
        file = str(of_objects or of_classes)
        if source.classes and source.objects and not (of_classes and of_objects):
            raise Fault(file, "", "its image needs a mask of classes and one of objects, as the others have.")
        self.files.seen |= dict.fromkeys(filter(None, [of_classes, of_objects]))
        size, regions = self.interpreter.objects(of_classes, of_objects, legend)
        image = DescribedImage(split, Entry(Path(file).stem, source.images.get(key), file, None, size))
        for number, (name, region) in enumerate(regions, 1):
            fields = {"segmentation": bitmaps.of_pixels(region, size)}
            image.labels.append(Label(name, number, None, fields, name == EVERY_CLASS))
        self.collection.images.append(image)

    def _read_source(self, source: _MaskSet) -> None:
        masks = source.classes | source.objects
        keys = {Path(file): key for key, file in masks.items()}
        legend_file = find_legend([next(iter(keys)).parent, source.parent, self.top], self.files)
        legend = read_legend(legend_file, self.files) if legend_file else None
        for name in legend.classes.values() if legend else ():
            self.collection.declare(name)
        lists = split_lists(
            self.top, self.files.folder(source.parent, "ImageSets", "Segmentation"), self.files
        )
        label_files = LabelFileSet(self.top, list(keys), "mask", self.collection.dataset)
        for split, listed in label_files.splits(lists, self.top).items():
            for file in listed:
                with self.collection.dataset.split(source.split or split).report.catching():
                    self._add(source, keys[file], source.split or split, legend)
        message = "has no mask, so it is left out. Give it a black one if it is background."
        for key, image in source.images.items():
            if key not in masks and not is_our_drawing(image):
                self.report.add("image without annotations", image, "", message)

    def read(self) -> Dataset:
        for source in _sources(self.top, self.files):
            self._read_source(source)
        if self.interpreter.is_cut:
            message = (
                "the masks tell classes but not objects, so each connected region is one object. If objects "
                "touch or fall into parts, add a folder `instances` of masks that number them."
            )
            self.report.add("objects from regions", self.top, "", message)
        return self.collection.build()


class MaskFoldersReader:
    """A folder of images beside one of masks, for the whole data set or for each split."""

    name = "masks"
    fallback = 3

    def recognises(self, path: Path) -> bool:
        return path.is_dir() and bool(_sources(path, Files()))

    def read(self, path: Path) -> Dataset:
        return _MaskReading(path).read()
