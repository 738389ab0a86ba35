"""What a style of augmentation is given, and how its layout becomes a sample."""

from collections.abc import Callable
from dataclasses import dataclass
from random import Random
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from obj2seq.data.augment.labels import Cropping, Labels, VisibleLabels
from obj2seq.data.augment.picture import Picture, Pixels, Size, unpack

_GREY = np.array([124, 116, 104, 255], np.uint8).view(np.uint32)[0]  # ImageNet's mean, where no image is


@dataclass(frozen=True)
class SourceImage:
    """One image of the data."""

    name: str
    size: Size  # of the original
    picture: Picture  # all of it, perhaps shrunk
    labels: Labels
    may_mirror: bool = False


@dataclass(frozen=True)
class Tile:
    """A part of a source at its place on the canvas."""

    source: SourceImage
    picture: Picture
    corner: tuple[int, int] = (0, 0)
    whole: bool = True  # nothing of the source is cut off


@dataclass(frozen=True)
class Layout:
    """Tiles that do not overlap."""

    size: Size
    tiles: list[Tile]
    colours: tuple[float, ...] | None = None  # a 3 x 4 matrix that maps red, green, blue and 1

    def paint(self) -> NDArray[np.uint8]:
        """The canvas, [H, W, 3]."""
        canvas: Pixels = np.full(self.size[::-1], _GREY)
        for tile in self.tiles:
            (x, y), (width, height) = tile.corner, tile.picture.size
            canvas[y : y + height, x : x + width] = tile.picture.pixels
        image = unpack(canvas)
        return np.asarray(image.convert("RGB", self.colours) if self.colours else image)

    def label(self, cropping: Cropping) -> VisibleLabels:
        parts = []
        for tile in self.tiles:
            (x, y), (width, height) = tile.corner, tile.picture.size
            matrix = tile.picture.matrix[:2] + ((0, 0, x), (0, 0, y))  # noqa: RUF005
            window = (x, y, x + width, y + height)
            parts.append(cropping.follow(tile.source.labels, matrix, window, tile.whole))
        return VisibleLabels.join(parts)


class Style(Protocol):
    cropping: Cropping

    def detail(self, size: Size) -> Size:
        """The largest size at which an image of this size is ever shown."""

    def lay_out(
        self, source: SourceImage, another: Callable[[], SourceImage], random: Random, late: bool
    ) -> Layout:
        """`another` gives a random image of the same table."""
