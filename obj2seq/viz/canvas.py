"""A picture being drawn on, and the pen that kinds draw with."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from obj2seq.tasks.kind import Point
from obj2seq.viz.style import WHITE, Colour, tint_colour

LEAST_SIDE = 640
"""Smaller images are enlarged until their long side has this many pixels, to make room for labels."""

_OVERSAMPLED_PIXELS = 9_000_000
_SHADING = 0.45
_FRAME_GAP = 3.5  # units from a box to the frame around it
_STRIPE = 7  # units


class Canvas:
    """Takes positions in the original image. Strokes go to a finer layer, whose reduction smooths them."""

    def __init__(self, image: Image.Image, original: tuple[int, int], long_side: int | None = None) -> None:
        zoom = (long_side or max(LEAST_SIDE, *image.size)) / max(image.size)
        width, height = (max(round(side * zoom), 1) for side in image.size)
        self.image = image.convert("RGB").resize((width, height), Image.Resampling.BICUBIC)
        self.zoom = np.array([width / original[0], height / original[1]])
        self.unit = max(math.sqrt(width * height) / LEAST_SIDE, 1.0)
        """Strokes and letters are multiples of this many pixels, so they look alike at any size."""
        self._fine = min(max(math.isqrt(_OVERSAMPLED_PIXELS // (width * height)), 1), 3)
        self._layer = Image.new("RGBA", (width * self._fine, height * self._fine))
        self._draw = ImageDraw.Draw(self._layer)

    def _on_layer(self, points: Sequence[Point], margin: float) -> list[list[float]]:
        """Positions on the layer. A stroke along the image's edge is moved inside, where all of it shows."""
        fine = np.array([point[:2] for point in points], float).reshape(-1, 2) * self.zoom * self._fine
        fine, size = fine[np.isfinite(fine).all(1)], np.array(self._layer.size)
        inside = (fine > -1) & (fine < size + 1)
        return np.where(inside, fine.clip(margin, size - margin), fine.clip(-9 * size, 10 * size)).tolist()

    def _disc(self, x: float, y: float, radius: float, fill: Colour) -> None:
        self._draw.ellipse((x - radius, y - radius, x + radius, y + radius), fill)

    def line(self, points: Sequence[Point], colour: Colour, width: float = 2.0) -> None:
        thickness = round(width * self.unit * self._fine)
        fine = self._on_layer(points, thickness / 2)
        if fine:
            self._draw.line([value for point in fine for value in point], colour, thickness)
        for x, y in fine:
            self._disc(x, y, (thickness - 1) / 2, colour)

    def dot(self, point: Point, colour: Colour, radius: float = 2.5, rim: float = 0.8) -> None:
        pixel = self.unit * self._fine
        for x, y in self._on_layer([point], 0):
            self._disc(x, y, (radius + rim) * pixel, WHITE)
            self._disc(x, y, radius * pixel, colour)

    def striped_frame(self, box: Sequence[float], colour: Colour) -> list[float]:
        """Frame a box in stripes, which no class has. Returns the frame's box in the drawing's pixels."""
        gap = _FRAME_GAP * self.unit / self.zoom
        low, high = np.subtract(box[:2], gap), np.add(box[2:], gap)
        size = self.image.size / self.zoom
        (x0, y0), (x1, y1) = low.clip(0, size), high.clip(0, size)
        if math.isfinite(x0 + y0 + x1 + y1):
            corners = [(x0, y0), (x1, y0), (x1, y1), (x0, y1), (x0, y0)]
            self.line(corners, WHITE, 3.0)
            for start, end in pairwise(corners):
                length = math.dist(start * self.zoom, end * self.zoom) / self.unit
                stripes = math.ceil(length / (2 * _STRIPE))
                for stripe in np.linspace(start, end, 2 * stripes + 2).reshape(-1, 2, 2):
                    self.line(stripe.tolist(), colour, 3.0)
        return (np.array([x0, y0, x1, y1]) * np.tile(self.zoom, 2)).tolist()

    def shade(self, mask: Any, colour: Colour, corner: Point | None = None) -> None:
        """Tint the image where `mask`, [H, W], is set. It lies at `corner`, or else spans the whole image."""
        mask = np.asarray(mask, bool)
        if not mask.size:
            return
        alpha = Image.fromarray(np.ascontiguousarray(mask) * np.uint8(255 * _SHADING))
        if (bounds := alpha.getbbox()) is None:
            return
        size = np.array(self.image.size)
        zoom, offset = (size / alpha.size, (0, 0)) if corner is None else (self.zoom, corner)
        # Only the part around the mask is resized, with a margin in which its edge fades out.
        margin = math.ceil(1 / zoom.min())
        low, high = np.subtract(bounds[:2], margin), np.add(bounds[2:], margin)
        alpha = alpha.crop((*low.tolist(), *high.tolist()))
        low, high = low + offset, high + offset
        first, last = np.ceil(low * zoom).clip(0, size), np.floor(high * zoom).clip(0, size)
        if (last <= first).any():
            return
        source = (np.stack([first, last]) / zoom - low).clip(0, alpha.size).ravel()
        width, height = (last - first).astype(int).tolist()
        alpha = alpha.resize((width, height), Image.Resampling.BILINEAR, tuple(source.tolist()))
        self.image.paste(colour, tuple(first.astype(int).tolist()), alpha)

    def finish(self) -> Image.Image:
        strokes = self._layer.reduce(self._fine)
        self.image.paste(strokes, mask=strokes)
        return self.image


class ObjectPen:
    """The `Pen` of one object."""

    def __init__(self, canvas: Canvas, colour: Colour) -> None:
        self._canvas, self.colour = canvas, colour
        self.captions: list[str] = []

    def _colour(self, tint: int | None) -> Colour:
        return self.colour if tint is None else tint_colour(tint)

    def line(self, points: Sequence[Point], closed: bool = False, tint: int | None = None) -> None:
        self._canvas.line([*points, *points[:1]] if closed else points, self._colour(tint))

    def dot(self, point: Point, tint: int | None = None) -> None:
        self._canvas.dot(point, self._colour(tint))

    def region(self, mask: Any, corner: Point | None = None) -> None:
        self._canvas.shade(mask, self.colour, corner)

    def caption(self, text: str) -> None:
        self.captions.append(text)
