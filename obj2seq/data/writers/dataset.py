"""Writing a whole data set: its images, its annotations and the record of its teachers."""

import shutil
from collections.abc import Iterable, Iterator
from itertools import chain, count
from pathlib import Path, PurePosixPath
from typing import Any

import msgspec

from obj2seq.data.provenance_file import PROVENANCE_FILE, ImageLine
from obj2seq.data.readers.files import fold
from obj2seq.data.writers.coco import CocoWriter
from obj2seq.data.writers.format import Contents, PlacedImage, Writer, folder_of_split
from obj2seq.data.writers.labelled import LabelledData, LabelledImage
from obj2seq.data.writers.yolo import YoloWriter
from obj2seq.engine.terminal import tracked

WRITERS: dict[str, Writer] = {"coco": CocoWriter(), "yolo": YoloWriter()}


def _names_for(image: LabelledImage) -> Iterator[PurePosixPath]:
    """Its own name, then that with its folder's in front, then that with a number."""
    own = PurePosixPath(image.name)
    longer = f"{Path(image.path).parent.name.lstrip('.')}_{own.stem}"
    stems = chain([own.stem, longer], (f"{longer}-{number}" for number in count(2)))
    return map(own.with_stem, stems)


def _file_names(images: list[LabelledImage]) -> dict[int, PurePosixPath]:
    """By position, names that differ even without their case and their ending, as label files need."""
    names, taken = {}, set()
    # Images that people have labelled keep their names first.
    order = sorted(range(len(images)), key=lambda at: (images[at].id is None, images[at].path))
    for position in order:
        split = images[position].split
        name = next(name for name in _names_for(images[position]) if (split, fold(name.stem)) not in taken)
        taken.add((split, fold(name.stem)))
        names[position] = name
    return names


def _placed(images: list[LabelledImage], writer: Writer) -> Iterable[PlacedImage]:
    names = _file_names(images)
    for position, image in enumerate(images):
        file = PurePosixPath(folder_of_split(image.split), writer.images_folder, names[position])
        own = image.provenance
        line = ImageLine(own.searched, own.unknown, own.doubts, image=str(file), tags=image.tags)
        yield PlacedImage(image, file, line)


def write_dataset(
    data: LabelledData, top: Path, format: str, heading: dict[str, Any], progress: bool = False
) -> Contents:
    """Write a data set into an empty folder. `heading` becomes the first line of its labelled_by.jsonl."""
    writer = WRITERS[format]
    contents = Contents(data.categories, list(_placed(data.images, writer)))
    for folder in {placed.file.parent for placed in contents.images}:
        (top / folder).mkdir(parents=True)
    writer.write(contents, top)
    # Copies, not links: editing the output must never change the input.
    for placed in tracked(contents.images, "Copying images", len(contents.images), progress):
        shutil.copyfile(placed.image.path, top / placed.file)
    lines = (placed.line for placed in contents.images if placed.line != ImageLine(image=placed.line.image))
    (top / PROVENANCE_FILE).write_bytes(msgspec.json.Encoder().encode_lines([heading, *lines]))
    return contents
