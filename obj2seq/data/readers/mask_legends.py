"""The files that say which class each value or colour of a mask stands for."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from obj2seq.data.readers.files import Files
from obj2seq.data.readers.report import Fault
from obj2seq.data.readers.sheets import plain_rows
from obj2seq.data.readers.table_builder import class_name

COLOUR_SHEET = "class_dict.csv"
_NAMES = ("labelmap.txt", "_classes.csv", COLOUR_SHEET, "classes.txt", "class_names.txt")
_WHOLE = re.compile(r"\d{1,9}(\.0+)?")
_HEADING = re.compile(r"name|pixel value", re.IGNORECASE)
_BACKGROUND = re.compile(r"_*(background|bg|unlabell?ed|void|none)_*", re.IGNORECASE)
_COLOURED_LINE = re.compile(r"([^:]+):\s*(\d{1,3})\s*,\s*(\d{1,3})\s*,\s*(\d{1,3})\s*(:.*)?")


def colour_code(red: int, green: int, blue: int) -> int:
    return red << 16 | green << 8 | blue


@dataclass(frozen=True)
class Legend:
    file: Path
    names: dict[int, str]  # by a pixel's value or, if `by_colour`, by its colour's code
    by_colour: bool = False
    is_numbered: bool = True  # False for a list that leaves open whether its first class is 0 or 1

    @property
    def classes(self) -> dict[int, str]:
        """`names` without the background."""
        return {value: name for value, name in self.names.items() if not _BACKGROUND.fullmatch(name)}


def _legend(file: Path, entries: Sequence[tuple[int, str, Sequence[int]]]) -> Legend:
    """The legend of entries, each its line, a name, and a value or a colour."""
    if not entries:
        raise Fault(file, "", "names no class. List the masks' classes in it, or remove it.")
    names: dict[int, str] = {}
    for line, name, numbers in entries:
        if not name or len(numbers) not in (1, 3) or len(numbers) != len(entries[0][2]):
            raise Fault(
                file, f"line {line}", "needs a class's name with its value, or its red, green and blue."
            )
        if names.setdefault(numbers[0] if len(numbers) == 1 else colour_code(*numbers), name) != name:
            raise Fault(file, f"line {line}", "another class has this value or colour. Give each its own.")
    return Legend(file, names, by_colour=len(entries[0][2]) == 3)


def _of_sheet(file: Path, files: Files) -> Legend:
    """Roboflow's `Pixel Value, Class`, or CamVid's `name, r, g, b`."""
    entries: list[tuple[int, str, Sequence[int]]] = []
    for row in plain_rows(file, files.text(file)):
        cells = [cell for cell in row.cells if cell]
        name = cells.pop(-1 if len(cells) == 2 and _WHOLE.fullmatch(cells[0]) else 0)
        numbers = [int(float(cell)) for cell in cells if _WHOLE.fullmatch(cell)]
        if numbers or (entries and not _HEADING.fullmatch(name)):
            entries.append((row.line, class_name(name), numbers))
    return _legend(file, entries)


def _of_colour_map(file: Path, files: Files) -> Legend:
    """CVAT's `name:r,g,b::`."""
    found = [(number, _COLOURED_LINE.fullmatch(line)) for number, line in files.lines(file)]
    return _legend(
        file,
        [(n, class_name(m[1]), list(map(int, m.group(2, 3, 4)))) if m else (n, "", []) for n, m in found],
    )


def _of_list(file: Path, files: Files) -> Legend:
    names = [name for name in map(class_name, files.text(file).strip().splitlines()) if name != "__ignore__"]
    legend = _legend(file, [(value + 1, name, [value]) for value, name in enumerate(names)])
    return Legend(file, legend.names, is_numbered=0 not in legend.classes)


def find_legend(folders: Sequence[Path], files: Files) -> Path | None:
    """The legend in the first of these folders that has one."""
    found = (files.file(folder, name) for folder in folders for name in _NAMES)
    return next(map(Path, filter(None, found)), None)


def read_legend(file: Path, files: Files) -> Legend:
    if file.suffix.lower() == ".csv":
        return _of_sheet(file, files)
    return _of_colour_map(file, files) if file.name.lower() == "labelmap.txt" else _of_list(file, files)
