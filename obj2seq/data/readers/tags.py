"""A CSV file of images and their tags, as spreadsheets save it."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

from obj2seq.data.readers.builder import DatasetBuilder
from obj2seq.data.readers.files import natural
from obj2seq.data.readers.image_search import locate_images
from obj2seq.data.readers.report import Fault, Report
from obj2seq.data.readers.sheets import SPLIT, Sheet, names_image
from obj2seq.data.readers.table_builder import Entry, class_name
from obj2seq.tasks.reader import Dataset

_TAGS = re.compile(r"(image|class)?(tags?|labels?|class(es)?|categor(y|ies))(names?)?")
_ONE_TAG = re.compile(r"(image|class)?(tag|label|class|category)(name)?")
_SHAPE = re.compile(
    r"xmin|xmax|minx|xtl|bbox\w*|(bounding)?boxes\w*|boundingbox|xcent(er|re)|cent(er|re)x|"
    r"encodedpixels|predictionstring|segmentation|keypoints"
)
_AXES = (re.compile(r"c?x|xc|left"), re.compile(r"c?y|yc|top"))
_NUMBER = re.compile(r"-?\d+([.,]\d+)?([eE][-+]?\d+)?")
_NESTED = re.compile(r"""\{\s*["']\w+["']\s*:|\[\s*\[\s*-?\d|(\d+\.\d+[ ,;]+){3}\d""")
"""A cell that holds JSON, a list of lists, or a row of coordinates."""
_SEPARATORS = re.compile(r"[,;|\n]")
_TICKS = {
    **dict.fromkeys(["true", "yes", "y", "x", "✓", "wahr", "vrai"], True),
    **dict.fromkeys(["false", "no", "n", "falsch", "faux"], False),
}


def _listed_tags(sheet: Sheet, columns: list[int]) -> list[list[str]]:
    """Tags that are written out. Cells past the header's end continue the last column."""
    end = len(sheet.header.cells)
    continued = not end or max(columns) >= max(at for at, heading in enumerate(sheet.header.cells) if heading)
    cells = []
    for row in sheet.rows:
        beyond = [cell for cell in row.cells[max(max(columns) + 1, 0 if continued else end) :] if cell]
        if beyond and not continued:
            raise Fault(
                sheet.file, f"line {row.line}", "has more cells than the header. Put its tags in quotes."
            )
        cells.append([cell for cell in (*(row[column] for column in columns), *beyond) if cell])
    distinct = {cell: row.line for row, found in zip(sheet.rows, cells, strict=True) for cell in found}
    separated = any(map(_SEPARATORS.search, distinct)) or any(len(found) > 1 for found in cells)
    if not separated and not sheet.columns(_ONE_TAG):
        words = Counter(word for cell in distinct for word in set(cell.split()))
        for cell, line in distinct.items():
            if " " in cell and any(words[word] > 1 for word in cell.split()):
                message = (
                    f"'{cell}' could be one tag or several. Separate tags with semicolons or, "
                    "if each cell is one tag, head the column `label`."
                )
                raise Fault(sheet.file, f"line {line}", message)
    split = {cell: [tag.strip() for tag in _SEPARATORS.split(cell)] for cell in distinct}
    # A list that Python wrote: ['cat', 'dog']
    split |= {
        cell: [tag.strip("[]'\" ") for tag in split[cell]] for cell in distinct if cell[0] + cell[-1] == "[]"
    }
    return [[class_name(tag) for cell in found for tag in split[cell] if tag] for found in cells]


def _tick(cell: str) -> bool | None:
    """What a cell says, if it says yes or no."""
    try:
        return {0.0: False, 1.0: True}.get(float(cell.replace(",", ".")))
    except ValueError:
        return _TICKS.get(cell.lower())


def _ticked_tags(sheet: Sheet, columns: list[int]) -> list[list[str]]:
    """Tags from a column for each class."""
    tags: list[list[str]] = [[] for _ in sheet.rows]
    for column in columns:
        ticks = {cell: _tick(cell) for cell in set(sheet.values(column))}
        # Where absence is written out, an empty cell may as well be a forgotten one.
        ticks[""] = None if False in ticks.values() else False
        name = class_name(sheet.header[column])
        for row, found in zip(sheet.rows, tags, strict=True):
            if ticks[row[column]] is None:
                message = f"'{row[column]}' says neither yes nor no. Write 1 or 0."
                raise Fault(sheet.file, f"line {row.line}, column {name}", message)
            if ticks[row[column]]:
                found.append(name)
    return tags


def _is_ticked(sheet: Sheet, column: int) -> bool:
    cells = Counter(sheet.values(column))
    counting = len({float(cell) for cell in cells if cell.isdecimal()}) == cells.total() > 2
    return (
        not counting and 2 * sum(n for cell, n in cells.items() if _tick(cell) is not None) >= cells.total()
    )


def _spellings(counts: Counter[str], file: Path, report: Report) -> dict[str, str]:
    """Typed tags that differ only in case, width or a last full stop are the commonest of them."""
    plain = {
        name: unicodedata.normalize("NFKC", name).casefold().rstrip(".") if len(name) > 1 else name
        for name in counts
    }
    commonest: dict[str, str] = {}
    spellings = {}
    for name in sorted(counts, key=lambda name: (-counts[name], name != plain[name])):
        spellings[name] = commonest.setdefault(plain[name], name)
        if spellings[name] != name:
            report.add("respelled tag", file, f"tag {name}", f"read as '{spellings[name]}'.")
    return spellings


def _is_measured(sheet: Sheet, column: int) -> bool:
    """Whether a column holds numbers, and other ones than 1 and 0."""
    cells = set(sheet.values(column))
    return all(map(_NUMBER.fullmatch, cells)) and any(_tick(cell) is None for cell in cells)


def _refuse_shapes(sheet: Sheet) -> None:
    """Raise if the rows hold boxes or other shapes, whose numbers would otherwise become tags or be lost."""
    message = (
        "holds boxes or other shapes, but no header says what each number is. For boxes, give each number a "
        "column, under a header such as `image,xmin,ymin,xmax,ymax,label`. Export other shapes as COCO."
    )
    width = max((len(row.cells) for row in sheet.rows), default=0)
    if sheet.header.cells:
        measured = {column for column in range(width) if _is_measured(sheet, column)}
        has_axes = all(measured & set(sheet.columns(axis)) for axis in _AXES)
        images = sheet.values(sheet.image)
        has_row_for_each_object = len(measured) >= 4 and len(set(images)) < len(images)
        tags = (cell for column in sheet.columns(_TAGS) for cell in set(sheet.values(column)))
        if sheet.columns(_SHAPE) or has_axes or has_row_for_each_object or any(map(_NESTED.search, tags)):
            raise Fault(sheet.file, "", message)
        return
    rows = [row.cells[sheet.image + 1 :] for row in sheet.rows]
    numbers = [found for cells in rows if (found := list(filter(_NUMBER.fullmatch, cells)))]
    counts = set(map(len, numbers))
    # Tags may be numbers too, but then images seldom all have equally many.
    if counts and min(counts) > 1 and (len(counts) == 1 or min(counts) >= 4):
        if all(_tick(cell) is not None for found in numbers for cell in found):
            message = "has columns of 1 and 0, but no header. Add a first row that names each column's class."
        else:
            message += " If the numbers are tags, add the header `image,tags`."
        raise Fault(sheet.file, "", message)
    if any(_NESTED.search(cell) for cells in rows for cell in cells):
        raise Fault(sheet.file, "", message)


def _refuse_pictures(sheet: Sheet) -> None:
    """Raise if each image is paired with another picture, which would otherwise become its tag."""
    width = max((len(row.cells) for row in sheet.rows), default=0)
    of_pictures = [at for at in range(width) if at != sheet.image and names_image(sheet.rows[0][at])]
    tags = set(sheet.columns(_TAGS))
    has_tags = bool(tags) or any(_is_ticked(sheet, at) for at in range(width) if sheet.header[at])
    if of_pictures and (not has_tags or tags & set(of_pictures)):
        message = (
            "pairs each image with another picture, and not with tags. If those are masks, remove this file "
            "and put them in a folder `masks` beside `images`. Otherwise head the column of tags `tags`."
        )
        raise Fault(sheet.file, f"line {sheet.rows[0].line}", message)


def _tags(sheet: Sheet, dataset: DatasetBuilder) -> tuple[list[str], list[list[str]]]:
    """The classes that the header names, and each row's tags."""
    _refuse_shapes(sheet)
    _refuse_pictures(sheet)
    if not sheet.header.cells:
        return [], _listed_tags(sheet, [sheet.image + 1])
    known = {sheet.image, *sheet.columns(SPLIT), *sheet.columns(re.compile("id|index|unnamed"))}
    others = [at for at, heading in enumerate(sheet.header.cells) if heading and at not in known]
    ticked = [column for column in others if _is_ticked(sheet, column)]
    listed = [column for column in sheet.columns(_TAGS) if column in others]
    if listed and not (len(ticked) > 1 and set(listed) <= set(ticked)):
        return [], _listed_tags(sheet, listed)
    if ticked:
        for column in set(others) - set(ticked):
            message = "not read, since it is not a column of 1 and 0."
            dataset.report.add("unused column", sheet.file, f"column {sheet.header[column]}", message)
        return [class_name(sheet.header[column]) for column in ticked], _ticked_tags(sheet, ticked)
    if len(others) != 1:
        raise Fault(
            sheet.file, f"line {sheet.header.line}", "no column is known to hold the tags. Head it `tags`."
        )
    return [], _listed_tags(sheet, others)


def read_tags(sheets: Sequence[tuple[Sheet, str]], path: Path, dataset: DatasetBuilder) -> Dataset:
    """The data set of these sheets, each with the split that its file is named for."""
    counts: Counter[str] = Counter()
    tagged = defaultdict(list)
    for sheet, split in sheets:
        with dataset.split(split).report.catching():
            headed, tags = _tags(sheet, dataset)
            counts.update(chain(headed, *tags))
            for row, where, of_row in zip(sheet.rows, sheet.splits(split), tags, strict=True):
                tagged[where, sheet.file].append((row[sheet.image], row.line, of_row))
    spellings = _spellings(counts, path, dataset.report)
    names = sorted(set(spellings.values()), key=natural)
    for (split, file), rows in tagged.items():
        table = dataset.split(split)
        positions = {name: table.category(name, id) for id, name in enumerate(names)}
        with table.report.catching():
            paths = locate_images([name for name, _, _ in rows], file, split, dataset)
            entries = [
                Entry(f"'{name}' on line {line}", path, file, listed=False)
                for (name, line, _), path in zip(rows, paths, strict=True)
            ]
            for image, (_, _, of_row) in zip(table.add_images(entries), rows, strict=True):
                if image is not None:
                    image.tags += [positions[spellings[tag]] for tag in of_row]
    return dataset.build()
