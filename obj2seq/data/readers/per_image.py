"""Data sets with one annotation file for each image: finding those files, their splits and their images."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path

from obj2seq.data.readers import layout
from obj2seq.data.readers.builder import DatasetBuilder
from obj2seq.data.readers.collection import DescribedImage
from obj2seq.data.readers.files import Files, fold, parts_of, stem
from obj2seq.data.readers.image_search import same_content, tie
from obj2seq.data.readers.layout import split_folder
from obj2seq.data.readers.table_builder import Entry
from obj2seq.engine.marks import is_our_drawing

SAMPLE = 20
"""How many of a folder's files are looked at to tell their format."""

_IMAGE_FOLDERS = (*layout.IMAGE_FOLDERS, "image_2", "")


def top_of(path: Path, *suffixes: str) -> Path | None:
    """The data set that a folder, one of its files with such an ending, or a list in ImageSets stands for."""
    if path.is_dir():
        return path.parent if layout.holds_label_files(path) else path
    listed = next((above.parent for above in path.parents[:2] if above.name.lower() == "imagesets"), None)
    return listed or (layout.root_of(path.parent) if path.suffix.lower() in suffixes else None)


def label_folders(top: Path, files: Files) -> list[Path]:
    """`top`, and all in and below its folders for annotations, for a split or for images."""
    folders: dict[Path, None] = {}
    for folder in [
        *layout.annotation_folders(top, files, layout.holds_label_files),
        *filter(None, [files.folder(top, "images")]),
    ]:
        folders |= dict.fromkeys([folder] if folder == top else files.tree(folder))
    return list(folders)


def is_split_list(file: Path) -> bool:
    """Whether a file is named as a list of a split's images is, and not as an image such as test_1."""
    name = file.name.lower().removesuffix(".txt")
    return name.isalpha() and (split_folder(name) is not None or name == "trainval")


def split_lists(path: Path, folder: Path | None, files: Files) -> dict[str, Path]:
    """The list of each split in `folder` or, if the user named a list as `path`, that one."""
    if path.suffix.lower() == ".txt" and (is_split_list(path) or "imagesets" in fold(str(path.parent))):
        return {split_folder(path.stem) or "train": path}
    lists = {file.stem.lower(): file for file in files.documents(folder, ".txt")} if folder else {}
    named = {split: file for name, file in lists.items() if (split := split_folder(name))}
    return ({"train": lists["trainval"]} if "trainval" in lists else {}) | named


class LabelFileSet:
    """The annotation files `found` in the data set at `top`. `noun` is what messages call one."""

    def __init__(self, top: Path, found: Sequence[Path], noun: str, dataset: DatasetBuilder) -> None:
        self._top, self._found, self._noun = top, found, noun
        self._dataset, self._files = dataset, dataset.files
        self._image_folders: dict[Path, list[Path]] = {}
        for folder in label_folders(top, self._files):
            dataset.report_unreachable(folder, dataset.report)

    def splits(self, lists: dict[str, Path], path: Path) -> dict[str, list[Path]]:
        """The files of each split, by its list or else by their folders. `path` is what the user named."""
        splits: dict[str, list[Path]] = defaultdict(list)
        if not lists:
            for folder, files in groupby(self._found, lambda file: file.parent):
                splits[layout.split_of(folder, self._top) or "train"] += files
            return splits
        by_stem = defaultdict(list)
        for file in self._found:
            by_stem[fold(file.stem)].append(file)
        for split, listing in lists.items():
            report = self._dataset.split(split).report
            for number, line in self._files.lines(listing):
                *above, name = map(fold, parts_of(line) or [line])
                named = by_stem.get(name) or by_stem.get(stem(name), [])
                if len(named) > 1:
                    named = [file for file in named if [fold(file.parent.name)] == above[-1:]]
                if len(named) != 1:
                    message = f"'{line}' has no {self._noun} of its own. Add one, or remove the line."
                    report.add("missing annotation", listing, f"line {number}", message, fatal=True)
                splits[split] += named
        if path not in lists.values():
            for file in sorted(set(self._found).difference(*splits.values())):
                self._dataset.report.add("unused file", file, "", "not read, since no split's list names it.")
        return {split: list(dict.fromkeys(listed)) for split, listed in splits.items()}

    def _places(self, folder: Path) -> Iterator[Path]:
        """Where the images of a folder of annotation files may be."""
        yield folder
        steps = folder.relative_to(self._top).parts
        for images in _IMAGE_FOLDERS:
            swapped: list[str] = []
            for is_for_labels, run in groupby(steps, lambda step: layout.holds_label_files(Path(step))):
                swapped += [images] if is_for_labels else run
            for choice in (swapped, [*steps, images]):
                if found := self._files.folder(self._top, *filter(None, choice)):
                    yield found

    def _image(self, file: Path, name: str) -> str | None:
        if file.parent not in self._image_folders:
            self._image_folders[file.parent] = list(dict.fromkeys(self._places(file.parent)))
        paths = (self._files.file(folder, name, image=True) for folder in self._image_folders[file.parent])
        found = list(dict.fromkeys(filter(None, paths)))
        if len(found) > 1:
            found = [path for path in found if not is_our_drawing(path)]
        for other in found[1:]:
            if not same_content(found[0], other):
                raise tie(file, found[0], other)
        return found[0] if found else None

    def entry(self, file: Path, written: str = "", size: tuple[float, float] | None = None) -> Entry:
        """The image of an annotation file, in which its name may be `written`."""
        # Renaming both files leaves the written name stale, so the annotation file's own name counts first.
        written = (parts_of(written) or [file.stem])[-1]
        names = [written, file.stem] if fold(stem(written)) == fold(file.stem) else [file.stem, written]
        path = next(filter(None, (self._image(file, name) for name in names)), None)
        return Entry(names[0], path, file, file.stem, size)

    def report_unlabelled(self, images: Sequence[DescribedImage]) -> None:
        """Name the images that lie among the labelled ones and have no annotation file."""
        used = {image.entry.path for image in images}
        stems = {fold(file.stem) for file in self._found}
        message = f"has no {self._noun}, so it is left out. Give it one without objects if it is background."
        for folder in sorted({path.rpartition("/")[0] for path in used if path}):
            for image in self._files.images(Path(folder)):
                if image not in used and fold(Path(image).stem) not in stems and not is_our_drawing(image):
                    self._dataset.report.add("image without annotations", image, "", message)
