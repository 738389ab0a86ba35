"""Drawing where a network looked."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageEnhance

from obj2seq.viz.canvas import Canvas
from obj2seq.viz.labels import Labeller
from obj2seq.viz.style import DARK, LETTER_SIZE, tint_colour

_PANEL_SIDE = 420
_MOST_DOTS = 400  # dots a panel


@dataclass(frozen=True)
class SampledPoints:
    """Where one step of a sequence looked."""

    title: str
    positions: ArrayLike  # [tokens, ..., 2] in the image's pixels
    weights: ArrayLike  # [tokens, ...] the attention that each position got


def _panel(
    dimmed: Image.Image, size: tuple[int, int], sampled: SampledPoints, box: Sequence[float] | None
) -> Image.Image:
    canvas = Canvas(dimmed, size, _PANEL_SIDE)
    if box is not None:
        x0, y0, x1, y1 = box
        canvas.line([(x0, y0), (x1, y0), (x1, y1), (x0, y1), (x0, y0)], (255, 255, 255), 1.0)
    weights, positions = np.atleast_1d(sampled.weights), np.reshape(sampled.positions, (-1, 2))
    per_token, weights = math.prod(weights.shape[1:]), weights.ravel()
    for index in weights.argsort()[-_MOST_DOTS:].tolist():
        if weights[index] > 0:
            radius = 4.5 * math.sqrt(weights[index] / weights.max())
            canvas.dot(positions[index].tolist(), tint_colour(index // per_token), radius, rim=0)
    panel = canvas.finish()
    Labeller(panel, LETTER_SIZE).in_corner(sampled.title, DARK)
    return panel


def draw_sampling(
    image: Image.Image, steps: Sequence[SampledPoints], box: Sequence[float] | None = None
) -> Image.Image:
    """A panel a step, with a colour a token and dots whose areas are their weights, around an object's `box`.

    >>> draw_sampling(image, [SampledPoints("keypoints", positions, weights)], box).save("explained.jpg")
    """
    dimmed = ImageEnhance.Brightness(Canvas(image, image.size, _PANEL_SIDE).image).enhance(0.55)
    panels = [_panel(dimmed, image.size, sampled, box) for sampled in steps] or [dimmed]
    columns = min(len(panels), max(math.isqrt(len(panels)), 3))
    width, height = (side + 4 for side in panels[0].size)
    sheet = Image.new("RGB", (columns * width - 4, math.ceil(len(panels) / columns) * height - 4), "white")
    for number, panel in enumerate(panels):
        sheet.paste(panel, (number % columns * width, number // columns * height))
    return sheet
