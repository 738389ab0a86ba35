"""What the writers of all formats share."""

from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Protocol

from obj2seq.data.provenance_file import ImageLine
from obj2seq.data.writers.labelled import LabelledImage
from obj2seq.tasks.table import Category


@dataclass(frozen=True)
class PlacedImage:
    """An image and its place in the output."""

    image: LabelledImage
    file: PurePosixPath  # from the top of the data set
    line: ImageLine  # of labelled_by.jsonl; a writer adds what its format has no place for


@dataclass(frozen=True)
class Contents:
    """What a writer writes."""

    categories: list[Category]
    images: list[PlacedImage]
    remarks: list[str] = field(default_factory=list)  # A writer adds what it had to leave out.

    @property
    def splits(self) -> dict[str, list[PlacedImage]]:
        by_split = defaultdict(list)
        for placed in self.images:
            by_split[placed.image.split].append(placed)
        return by_split


class Writer(Protocol):
    """One annotation format."""

    images_folder: str
    """Where the images lie within the folder of their split."""

    def write(self, contents: Contents, top: Path) -> None:
        """Write the annotation files into the data set's folder."""


def folder_of_split(split: str) -> str:
    """Roboflow takes an image for validation only if its path says `valid`."""
    return "valid" if split == "val" else split
