"""A CSV file with a row for each box. Its header has to say what the numbers are."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np
from numpy.typing import NDArray

from obj2seq.data.readers import shapes
from obj2seq.data.readers.collection import UNNAMED, Collection, DescribedImage, Label
from obj2seq.data.readers.image_search import locate_images
from obj2seq.data.readers.report import Fault
from obj2seq.data.readers.sheets import NO_NUMBER, Row, Sheet, refuse_grouped_digits
from obj2seq.data.readers.table_builder import Entry
from obj2seq.data.readers.units import LARGEST_SHARE


class _Form(Enum):
    POLYGON = auto()
    CORNERS = auto()
    CORNER_AND_SIZE = auto()
    CENTRE_AND_SIZE = auto()
    POINT_AND_SIZE = auto()  # The point may be the corner or the centre.


_LEFT, _TOP = "xmin minx left xtl", "ymin miny top ytl"
_SIDES = "boxwidth boxw w width", "boxheight boxh h height"
_HEADINGS = [
    (_Form.POLYGON, [f"{axis}{corner}" for corner in "1234" for axis in "xy"]),
    (_Form.POLYGON, [f"{axis}{corner}" for corner in "0123" for axis in "xy"]),
    (_Form.CORNERS, [_LEFT, _TOP, "xmax maxx right xbr", "ymax maxy bottom ybr"]),
    (_Form.CORNERS, ["x1", "y1", "x2", "y2"]),
    (_Form.CORNERS, ["x0", "y0", "x1", "y1"]),
    (_Form.CORNER_AND_SIZE, [f"{_LEFT} x0 x1", f"{_TOP} y0 y1", *_SIDES]),
    (
        _Form.CENTRE_AND_SIZE,
        ["cx xc xcenter xcentre centerx centrex", "cy yc ycenter ycentre centery centrey", *_SIDES],
    ),
    (_Form.POINT_AND_SIZE, ["x", "y", *_SIDES]),
]
"""For each number of a form, the headings that it may have, the surest first."""
_CLASS = (
    "classname labelname categoryname label class category tag name labels classes classid labelid categoryid"
)
_IGNORED = "difficult ignore iscrowd isgroupof"
_ANGLE = "angle rotation theta"


def _column(sheet: Sheet, headings: str) -> int | None:
    """The column with the first of these headings that the sheet has, also after `bbox` or `box`."""
    plain = [
        re.sub(r"^(bb(ox)?|bndbox|boundingbox)", "box", re.sub(r"[\W_]", "", cell.lower()))
        for cell in sheet.header.cells
    ]
    for heading in headings.split():
        for spelling in (f"box{heading}", heading):
            found = [at for at, word in enumerate(plain) if word == spelling and at != sheet.image]
            if len(found) > 1:
                raise Fault(
                    sheet.file, f"line {sheet.header.line}", f"two columns are headed `{heading}`. Keep one."
                )
            if found:
                return found[0]
    return None


def _box_columns(sheet: Sheet) -> tuple[_Form, list[int]] | None:
    for form, headings in _HEADINGS:
        columns = [column for options in headings if (column := _column(sheet, options)) is not None]
        if len(columns) == len(headings):
            return form, columns
    return None


def has_boxes(sheet: Sheet) -> bool:
    return _box_columns(sheet) is not None


def _as_corners(values: NDArray[np.float64], form: _Form) -> NDArray[np.float64]:
    if form in (_Form.POLYGON, _Form.CORNERS):
        return values
    start = values[:, :2] - (values[:, 2:] / 2 if form == _Form.CENTRE_AND_SIZE else 0)
    return np.concatenate([start, start + values[:, 2:]], 1)


def _sticking_out(values: NDArray[np.float64], form: _Form, sizes: NDArray[np.float64]) -> int:
    boxes = _as_corners(values, form)
    return int(((boxes[:, :2] < -1) | (boxes[:, 2:] > sizes + 1)).any(1).sum())


@dataclass(frozen=True)
class _Placed:
    """A row's object, whose numbers get their meaning once the images' sizes are known."""

    image: DescribedImage
    label: Label
    values: list[float]


class BoxSheet:
    """One file: `add` its rows, open the collection's images, and then `place` its boxes."""

    def __init__(self, sheet: Sheet, collection: Collection, split_column: int | None) -> None:
        self.sheet, self.collection = sheet, collection
        if (found := _box_columns(sheet)) is None:
            raise Fault(sheet.file, "", "has no boxes, though another file has. Name the file to read.")
        self.form, self.box = found
        self.category, self.ignored = _column(sheet, _CLASS), _column(sheet, _IGNORED)
        sides = [_column(sheet, f"image{side} img{side} {side}") for side in ("width", "height")]
        self.size = [column for column in sides if column is not None and column not in self.box]
        used = {sheet.image, split_column, self.category, self.ignored, *self.box, *self.size}
        self.others = {cell: at for at, cell in enumerate(sheet.header.cells) if cell and at not in used}
        self.placed: list[_Placed] = []
        self._refuse_unclear()

    def _refuse_unclear(self) -> None:
        sheet, place = self.sheet, f"line {self.sheet.header.line}"
        if self.category is None and self.others:
            message = (
                f"no column is known to hold the class, though `{next(iter(self.others))}` might. "
                "Head that column `label`, or add one."
            )
            raise Fault(sheet.file, place, message)
        refuse_grouped_digits(sheet.file, sheet.rows, self.box)
        angle = _column(sheet, _ANGLE)
        if angle is not None and self.form != _Form.POLYGON and any(map(shapes.typed, sheet.values(angle))):
            message = (
                f"tools differ in the unit and the direction of `{sheet.header[angle]}`. "
                "Write each turned box as its corners, in the columns x1, y1 to x4, y4."
            )
            raise Fault(sheet.file, place, message)

    def _add_row(self, row: Row, image: DescribedImage) -> None:
        if any(row.cells[len(self.sheet.header.cells) :]):
            raise ValueError("has more cells than the header")
        cells = [row[column] for column in self.box]
        if all(cell.lower() in NO_NUMBER for cell in cells):
            return  # A row without a box lists an image without objects.
        name = UNNAMED if self.category is None else row[self.category]
        fields = {heading: shapes.typed(row[column]) for heading, column in self.others.items()}
        ignored = self.ignored is not None and shapes.flag(
            shapes.typed(row[self.ignored]), "the flag to ignore it"
        )
        label = Label(name, row.line, None, fields, ignored)
        self.placed.append(_Placed(image, label, shapes.parse(cells, "the box")))

    def _stated_size(self, row: Row) -> tuple[float, float] | None:
        try:
            width, height = shapes.parse([row[column] for column in self.size], "the size")
        except ValueError:
            return None
        return width, height

    def add(self, rows: Sequence[Row], split: str) -> None:
        file, by_name = self.sheet.file, defaultdict(list)
        for row in rows:
            by_name[row[self.sheet.image]].append(row)
        paths = locate_images(list(by_name), file, split, self.collection.dataset)
        images: dict[str, DescribedImage] = {}  # Two spellings of a name are one image.
        for (name, of_image), path in zip(by_name.items(), paths, strict=True):
            entry = Entry(
                f"'{name}' on line {of_image[0].line}", path, file, None, self._stated_size(of_image[0])
            )
            image = images.setdefault(path or name, DescribedImage(split, entry))
            for row in of_image:
                try:
                    self._add_row(row, image)
                except ValueError as error:
                    self.collection.malformed(split, file, row.line, error)
        self.collection.images += images.values()

    def _form_of_points(self, values: NDArray[np.float64], sizes: NDArray[np.float64]) -> _Form:
        """Whether x and y are the corner or the centre: under the wrong one, boxes leave their images."""
        forms = _Form.CORNER_AND_SIZE, _Form.CENTRE_AND_SIZE
        counts = {form: _sticking_out(values, form, sizes) for form in forms}
        if max(counts.values()) >= max(3, 10 * min(counts.values())):
            return min(counts, key=counts.__getitem__)
        x, y = (self.sheet.header[column] for column in self.box[:2])
        message = (
            f"`{x}` and `{y}` could be a box's top left corner or its centre. "
            "Head them `left` and `top`, or `cx` and `cy`."
        )
        raise Fault(self.sheet.file, f"line {self.sheet.header.line}", message)

    def place(self) -> None:
        placed = [one for one in self.placed if one.image.entry.path and one.image.entry.size]
        if not placed:
            return
        values = np.array([one.values for one in placed])
        sizes = np.array([one.image.entry.size for one in placed], np.float64)
        if values.max() <= LARGEST_SHARE and (values % 1).any():
            values *= np.tile(sizes, values.shape[1] // 2)
        form = self._form_of_points(values, sizes) if self.form == _Form.POINT_AND_SIZE else self.form
        if form == _Form.CORNERS and (values[:, 2:] < values[:, :2]).any():
            first = placed[int((values[:, 2:] < values[:, :2]).any(1).argmax())].label.number
            message = (
                "a minimum is above its maximum. Put the corners in order or, if the last two columns are "
                "sizes, head them `box_width` and `box_height`."
            )
            raise Fault(self.sheet.file, f"line {first}", message)
        for one, numbers in zip(placed, _as_corners(values, form).tolist(), strict=True):
            if form == _Form.POLYGON:
                one.label.fields["segmentation"] = [numbers]
            else:
                one.label.box = numbers
            one.image.labels.append(one.label)
        for split in {one.image.split for one in placed} if form == _Form.CORNER_AND_SIZE else ():
            self.collection.dataset.split(split).boxes_written_as_sizes = True
