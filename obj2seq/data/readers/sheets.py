"""Finding the table of images in a CSV file, however a spreadsheet saved it."""

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from obj2seq.data.images import is_image, is_unread_image
from obj2seq.data.readers import layout
from obj2seq.data.readers.files import parts_of
from obj2seq.data.readers.report import Fault

NO_NUMBER = ("", "nan", "na", "n/a", "null", "none")
"""How programs write a number that is missing, in lower case."""
SPLIT = re.compile(r"split|set|subset|partition")

_IMAGE = re.compile(r"(image|img|photo|picture|file)s?(file)?(name|path|id|index)?|path")
_GROUPED = re.compile(r"-?[1-9]\d{0,2},\d{3}")
_PREAMBLE = 30
"""How many rows of titles and notes may stand above the header."""


def _word(heading: str) -> str:
    return re.sub(r"[\W\d_]", "", heading.lower())


def names_image(cell: str) -> bool:
    name = (parts_of(cell) or [""])[-1]
    return is_image(name) or is_unread_image(name)


@dataclass(frozen=True)
class Row:
    line: int
    cells: list[str]

    def __getitem__(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


@dataclass(frozen=True)
class Sheet:
    file: Path
    header: Row  # without cells if the file has none
    rows: list[Row]
    image: int  # the column of the file names

    def columns(self, pattern: re.Pattern[str]) -> list[int]:
        return [at for at, heading in enumerate(self.header.cells) if pattern.fullmatch(_word(heading))]

    def values(self, column: int) -> list[str]:
        return [row[column] for row in self.rows if row[column]]

    def splits(self, default: str) -> list[str]:
        """The split of each row, which is `default` if there is no column for it."""
        columns, splits = self.columns(SPLIT), []
        for row in self.rows:
            if (split := layout.split_folder(row[columns[0]]) if columns else default) is None:
                message = f"'{row[columns[0]]}' is no split. Write train, val or test."
                raise Fault(self.file, f"line {row.line}", message)
            splits.append(split)
        return splits


def parse_rows(file: Path, text: str, delimiter: str) -> list[Row]:
    """The rows that are not empty."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [Row(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise Fault(file, f"line {reader.line_num}", f"not valid CSV ({error}). Close its quotes.") from error
    return [row for row in rows if any(row.cells)]


def refuse_grouped_digits(file: Path, rows: Sequence[Row], columns: Sequence[int]) -> None:
    """Raise if a number such as 1,024 may have its digits grouped, and the others do not tell."""
    cells = {row[column]: row.line for row in reversed(rows) for column in columns if "," in row[column]}
    unclear = [cell for cell in cells if _GROUPED.fullmatch(cell)]
    if unclear and len(unclear) == len(cells):
        message = f"{unclear[-1]} could be a whole number or a fraction. Write numbers without commas."
        raise Fault(file, f"line {cells[unclear[-1]]}", message)


def _as_sheet(file: Path, rows: list[Row]) -> Sheet | None:
    """The table among the rows: it starts at the first file name or, for bare ids, below their heading."""
    start = rows[:_PREAMBLE]
    for at, row in enumerate(start):
        named = [column for column, cell in enumerate(row.cells) if names_image(cell)]
        if named and len(row.cells) > 1 and not re.search(r"[,;\t]", row[named[0]].rpartition(".")[2]):
            headers = [
                above
                for above, other in enumerate(start[:at])
                if _IMAGE.fullmatch(_word(other[named[0]])) and len(other.cells) > 1
            ]
            first = headers[-1] + 1 if headers else at
            headed = first > 0 and sum(map(bool, rows[first - 1].cells)) > 1
            header = rows[first - 1] if headed else Row(0, [])
            return Sheet(file, header, [r for r in rows[first:] if r.cells != header.cells], named[0])
    for at, row in enumerate(start):
        words = list(map(_word, row.cells))
        named = [column for column, word in enumerate(words) if _IMAGE.fullmatch(word)]
        named += [column for column, word in enumerate(words) if word in ("id", "name")]
        if named and sum(map(bool, words)) > 1:
            return Sheet(file, row, rows[at + 1 :], named[0])
    return None


def plain_rows(file: Path, text: str) -> list[Row]:
    """The rows of a table without file names. Spaces separate the cells only if nothing else does."""
    delimiter = max(" ;\t|,", key=lambda mark: 0 if mark == " " else text.count(mark))
    return [row for row in parse_rows(file, text, delimiter) if not row[0].startswith(("sep=", "#"))]


def parse_sheet(file: Path, text: str) -> Sheet | None:
    """The table under the delimiter that cuts out the most file names."""
    start = "".join(text.splitlines(keepends=True)[: 10 * _PREAMBLE])
    sheets = {delimiter: _as_sheet(file, parse_rows(file, start, delimiter)) for delimiter in ",;\t|"}
    fits = {
        delimiter: (
            bool(_IMAGE.fullmatch(_word(sheet.header[sheet.image]))),
            sum(map(names_image, sheet.values(sheet.image))),
            len(sheet.header.cells),
        )
        for delimiter, sheet in sheets.items()
        if sheet
    }
    return _as_sheet(file, parse_rows(file, text, max(fits, key=fits.__getitem__))) if fits else None
