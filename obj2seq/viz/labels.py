"""Text on a picture, placed so that no label covers another."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image, ImageDraw

from obj2seq.engine.terminal import printable
from obj2seq.viz.fonts import font, split_by_font
from obj2seq.viz.style import Colour, ink_on

_LONGEST = 48  # letters of a line


def _shared(first: NDArray[Any], second: NDArray[Any]) -> NDArray[Any]:
    """The area that each of the `first` boxes shares with each of the `second`."""
    sides = np.minimum(first[:, None, 2:], second[:, 2:]) - np.maximum(first[:, None, :2], second[:, :2])
    return sides.clip(0).prod(-1)


class Labeller:
    """Writes labels in the order given. One with no place clear of the others is left out.

    A label of a box also hides no more than half of any of `boxes`, [N, 4].
    """

    def __init__(self, image: Image.Image, letter_size: float, boxes: ArrayLike = ()) -> None:
        self._boxes = np.reshape(boxes, (-1, 4))
        self._size, self._draw = image.size, ImageDraw.Draw(image)
        self._letter_size = round(letter_size)
        ascent, descent = font(self._letter_size).getmetrics()
        self._baseline = (ascent - descent) / 2  # below the middle of a line
        self._padding, self._line = round(letter_size * 0.3), round(letter_size * 1.35)
        self.taken = np.zeros((0, 4), int)
        """The box of each label so far."""

    def _width(self, text: str) -> float:
        return sum(font(self._letter_size, file).getlength(part) for part, file in split_by_font(text))

    def _write_line(self, text: str, left: float, middle: float, ink: Colour) -> None:
        for part, file in split_by_font(text):
            face = font(self._letter_size, file)
            self._draw.text((left, round(middle + self._baseline)), part, ink, face, anchor="ls")
            left += face.getlength(part)

    def _fitted(self, text: str) -> str:
        """One line that fits the picture. A long one loses its middle, as scores come last."""
        text = shown = printable(" ".join(text.split()))
        kept = min(len(text), _LONGEST)
        while True:
            if kept < len(text):
                shown = f"{text[: kept - kept // 3]}…{text[len(text) - kept // 3 :]}"
            if kept <= 1 or self._width(shown) + 2 * self._padding <= self._size[0]:
                return shown
            kept -= 1

    def _measure(self, lines: Sequence[str]) -> tuple[int, int]:
        return math.ceil(max(map(self._width, lines))) + 2 * self._padding, self._line * len(lines)

    def _write(self, lines: Sequence[str], colour: Colour, corners: ArrayLike, spare_boxes: bool) -> bool:
        """Write at the first of `corners`, [C, 2], that is clear once the label is moved into the picture."""
        size = np.array(self._measure(lines))
        if (size > self._size).any():
            return False
        low = np.clip(corners, 0, self._size - size).round().astype(int)
        places = np.hstack([low, low + size])
        clear = ~_shared(places, self.taken).any(1)
        if spare_boxes:
            areas = (self._boxes[:, 2:] - self._boxes[:, :2]).prod(1)
            clear &= ~(_shared(places, self._boxes) > areas / 2).any(1)
        if not clear.any():
            return False
        x0, y0, x1, y1 = place = places[clear.argmax()].tolist()
        self.taken = np.vstack([self.taken, place])
        self._draw.rectangle((x0, y0, x1 - 1, y1 - 1), colour)
        for row, line in enumerate(lines):
            self._write_line(line, x0 + self._padding, y0 + (row + 0.5) * self._line, ink_on(colour))
        return True

    def at_box(self, lines: Sequence[str], colour: Colour, box: Sequence[float]) -> bool:
        """Label a box at one of its corners, and tell whether there was room."""
        lines = [self._fitted(line) for line in lines]
        (width, height), (x0, y0, x1, y1) = self._measure(lines), box
        inside, outside = (y0, y1 - height), (y0 - height, y1)
        # Inside a box a label is least ambiguous, but it would hide a small object.
        roomy = x1 - x0 > 2 * width and y1 - y0 > 8 * height
        tops = inside + outside if roomy else (outside[0], inside[0], outside[1], inside[1])
        return self._write(lines, colour, [(x, y) for y in tops for x in (x0, x1 - width)], spare_boxes=True)

    def in_corner(self, text: str, colour: Colour) -> bool:
        """Add to a row of labels along the top, which wraps to at most three."""
        lines, gap = [self._fitted(text)], self._padding
        room = self._size[0] - self._measure(lines)[0]
        lefts = [left for left in (gap, *(self.taken[:, 2] + gap).tolist()) if left <= max(room, gap)]
        rows = (gap + row * (self._line + gap) for row in range(3))
        return self._write(lines, colour, [(x, y) for y in rows for x in lefts], spare_boxes=False)
