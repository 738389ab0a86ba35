"""CSV files, of tags or of boxes."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from obj2seq.data.images import IMAGE_SUFFIXES
from obj2seq.data.readers import layout
from obj2seq.data.readers.box_sheets import BoxSheet, has_boxes
from obj2seq.data.readers.collection import Collection
from obj2seq.data.readers.files import Files
from obj2seq.data.readers.mask_legends import COLOUR_SHEET
from obj2seq.data.readers.report import Fault
from obj2seq.data.readers.sheets import SPLIT, Sheet, parse_sheet
from obj2seq.data.readers.signatures import refuse_unread_file
from obj2seq.data.readers.tags import read_tags
from obj2seq.tasks.reader import Dataset

_SUFFIXES = (".csv", ".tsv")
_SWALLOWED = re.compile(rf"\n.*({'|'.join(map(re.escape, IMAGE_SUFFIXES))})[,;\t]", re.IGNORECASE)


def _find(path: Path, files: Files) -> list[Path]:
    if path.is_file():
        return [path] if path.suffix.lower() in _SUFFIXES else []
    named = (
        file
        for folder in layout.annotation_folders(path, files)
        for file in files.documents(folder, *_SUFFIXES)
    )
    named = (f for f in named if "submission" not in f.name.lower() and f.name.lower() != COLOUR_SHEET)
    return [file for file in named if parse_sheet(file, files.glance(file).decode(errors="replace"))]


def _load(found: Sequence[Path], files: Files) -> Sheet:
    """The one sheet of a split."""
    file = found[0]
    refuse_unread_file(file, files)
    if len(found) > 1:
        raise Fault(file, "", f"{found[1].name} also lists images. Name the file to read.")
    if (sheet := parse_sheet(file, files.text(file))) is None:
        raise Fault(file, "", "needs a column `image` of file names, and a column `tags`.")
    for row in sheet.rows:
        if any("\n" in cell and _SWALLOWED.search(cell) for cell in row.cells):
            raise Fault(file, f"line {row.line}", "a cell runs on through other rows. Close its quotes.")
    return sheet


def _read_boxes(sheets: Sequence[tuple[Sheet, str]], collection: Collection) -> Dataset:
    added = []
    for sheet, split in sheets:
        with collection.dataset.split(split).report.catching():
            boxes = BoxSheet(sheet, collection, next(iter(sheet.columns(SPLIT)), None))
            by_split = defaultdict(list)
            for row, where in zip(sheet.rows, sheet.splits(split), strict=True):
                by_split[where].append(row)
            for where, rows in by_split.items():
                boxes.add(rows, where)
            added.append(boxes)
    collection.open_images()
    for boxes in added:
        with collection.dataset.report.catching():
            boxes.place()
    return collection.build()


class CsvReader:
    """A column of file names, and columns of tags or of a box's numbers."""

    name = "csv"
    fallback = 2

    def recognises(self, path: Path) -> bool:
        return bool(_find(path, Files()))

    def read(self, path: Path) -> Dataset:
        collection, sheets = Collection("line"), []
        dataset = collection.dataset
        for split, found in layout.by_split(_find(path, dataset.files), dataset.report).items():
            with dataset.split(split).report.catching():
                sheets.append((_load(found, dataset.files), split))
        if any(has_boxes(sheet) for sheet, _ in sheets):
            return _read_boxes(sheets, collection)
        return read_tags(sheets, path, dataset)
