"""What a reader of a data format provides."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from obj2seq.tasks.table import Table


@dataclass(frozen=True)
class Problem:
    """Something wrong with a data set, and what was done about it or has to be."""

    file: str
    """The file or folder that has the problem."""
    place: str
    """Where in the file: a line, an annotation or an image. Empty for the whole file."""
    message: str
    """What is wrong, and either what was done about it or how to fix it."""
    fatal: bool = False
    """Whether training and evaluation refuse the data until it is fixed."""
    kind: str = ""
    """A few words that problems of one sort share, such as "missing image". They are counted by it."""
    split: str = ""
    """The only split that it concerns. Empty if it concerns all."""
    count: int = 1
    """How many problems it stands for. More than one where there were too many to list."""

    def __str__(self) -> str:
        return f"{self.file}{', ' if self.place else ''}{self.place}: {self.message}"


@dataclass(frozen=True)
class Dataset:
    """A data set as it was read."""

    splits: dict[str, Table]
    """The table of each split: "train", "val" and "test" where the data names them so, else "train"."""
    problems: list[Problem] = field(default_factory=list)
    """What is wrong with the data. A reader lists problems here, so that users see them all at once."""
    sources: list[str] = field(default_factory=list)
    """Every file and folder that was looked at. The tables are cached until one changes; with none, never."""


class Reader(Protocol):
    """One annotation format.

    A reader may also have the attribute `fallback = True`. It is then asked only where no reader without it
    recognises the path, which suits a format that many folders resemble, such as a folder for each class.
    """

    name: str
    """The format's name, as messages show it."""

    def recognises(self, path: Path) -> bool:
        """Whether this folder or annotation file is in the format. It is asked often, so keep it quick."""

    def read(self, path: Path) -> Dataset:
        """Read a path that it recognised. Raise `UserError` only if nothing can be read."""
