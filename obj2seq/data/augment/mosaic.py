"""The default style: zoomed and shifted images, alone or four together, on a canvas of one size."""

from collections.abc import Callable
from random import Random
from typing import NamedTuple

from obj2seq.data.augment.labels import Cropping, Window
from obj2seq.data.augment.layout import Layout, SourceImage, Tile
from obj2seq.data.augment.picture import Picture, Size
from obj2seq.data.augment.settings import Augment
from obj2seq.tasks.kind import Change
from obj2seq.tasks.resize import Resize
from obj2seq.tasks.schema import Schema

_LATE_JITTER = 0.4
"""The share of the zoom and shift that is left at the end of a run."""

_LUMA = (0.299, 0.587, 0.114)


class _Span(NamedTuple):
    """Along one axis: the source's pixels `start` to `end` fill `length` pixels of a cell from `offset`."""

    start: int
    end: int
    offset: int
    length: int


def _span(pixels: int, zoomed: float, cell: int, shift: float, random: Random) -> _Span:
    """Put a side of so many `pixels`, `zoomed` long on the canvas, at a random place in a cell."""
    origin = random.random() * (cell - zoomed) + random.uniform(-shift, shift) * min(cell, zoomed)
    offset = min(max(round(origin), 0), cell - 1)
    length = max(min(round(origin + zoomed), cell) - offset, 1)
    start = 0 if origin >= 0 else min(round(-origin / zoomed * pixels), pixels - 1)
    end = min(max(round((cell - origin) / zoomed * pixels), start + 1), pixels)
    return _Span(start, end, offset, length)


def _colours(strength: float, random: Random) -> tuple[float, ...]:
    """Brightness, contrast, saturation and white balance in a matrix. Hues stay: classes may need them."""
    brightness, contrast, saturation = (1 + strength * random.uniform(-r, r) for r in (0.75, 0.5, 1))
    matrix: list[float] = []
    for channel in range(3):
        gain = brightness * (1 + strength * random.uniform(-0.15, 0.15))
        mix = ((1 - saturation) * luma + saturation * (other == channel) for other, luma in enumerate(_LUMA))
        matrix += [*(gain * contrast * share for share in mix), gain * (1 - contrast) * 128]
    return tuple(matrix)


class MosaicStyle:
    def __init__(
        self, augment: Augment, schema: Schema, changes: frozenset[Change], resize: Resize, typical: Size
    ) -> None:
        self._augment, self._resize, self._changes = augment, resize, changes
        width, height = (max(round(side * augment.canvas), 1) for side in resize.target(*typical))
        self._canvas = Resize(size=None, multiple=resize.multiple).target(width, height)
        # On a canvas of one size, a zoom also moves things.
        self._zooms = {"move", "scale"} <= self._changes
        self.cropping = Cropping(schema, augment.least_visible, crowds_are_background=False)

    def detail(self, size: Size) -> Size:
        width, height = self._resize.target(*size)
        zoom = max(self._augment.scale[1], 1) if self._zooms else 1
        return round(width * zoom), round(height * zoom)

    def lay_out(
        self, source: SourceImage, another: Callable[[], SourceImage], random: Random, late: bool
    ) -> Layout:
        recolours = self._augment.colour and "colour" in self._changes
        colours = _colours(self._augment.colour, random) if recolours else None
        # A tag is known to be true only of the whole image.
        if "move" not in self._changes or (source.labels.tags and not self._zooms):
            resized = source.picture.resized(self._resize.target(*source.size))
            picture = self._orient(resized, source.may_mirror, self._turns(random), random)
            return Layout(picture.size, [Tile(source, picture)], colours)
        width, height = self._canvas
        jitter = _LATE_JITTER if late else 1.0
        if late or source.labels.tags or min(width, height) < 4 or random.random() >= self._augment.mosaic:
            tile = self._tile(source, (0, 0, width, height), jitter, random, alone=True)
            return Layout(self._canvas, [tile], colours)
        x, y = (round(side * random.uniform(0.3, 0.7)) for side in self._canvas)
        cells = [(0, 0, x, y), (x, 0, width, y), (0, y, x, height), (x, y, width, height)]
        random.shuffle(cells)
        sources = [source, *(another() for _ in cells[1:])]
        tiles = [self._tile(*pair, jitter, random, alone=False) for pair in zip(sources, cells, strict=True)]
        return Layout(self._canvas, tiles, colours)

    def _turns(self, random: Random) -> int:
        return random.randrange(4) if self._augment.turn is True and "turn" in self._changes else 0

    @staticmethod
    def _orient(picture: Picture, may_mirror: bool, turns: int, random: Random) -> Picture:
        if may_mirror and random.random() < 0.5:
            picture = picture.flipped()
        for _ in range(turns):
            picture = picture.turned()
        return picture

    def _tile(self, source: SourceImage, cell: Window, jitter: float, random: Random, alone: bool) -> Tile:
        turns = self._turns(random)
        # Crop and zoom come before the turn, so an odd turn swaps the axes of the cell.
        order = -1 if turns % 2 else 1
        room = (cell[2] - cell[0], cell[3] - cell[1])[::order]
        natural = self._resize.target(*source.size)
        zoom = 1 + (random.uniform(*self._augment.scale) - 1) * jitter if self._zooms else 1.0
        shift = self._augment.translate * jitter if alone else 0.0
        if alone and source.labels.tags:
            zoom, shift = min(zoom, room[0] / natural[0], room[1] / natural[1]), 0.0
        across, down = (
            _span(source.picture.size[axis], natural[axis] * zoom, room[axis], shift, random)
            for axis in (0, 1)
        )
        part = source.picture.cropped(across.start, down.start, across.end, down.end)
        resized = part.resized((across.length, down.length))
        picture = self._orient(resized, source.may_mirror, turns, random)
        x, y = (across.offset, down.offset)[::order]
        return Tile(source, picture, (cell[0] + x, cell[1] + y), whole=part.size == source.picture.size)
