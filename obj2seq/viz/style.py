"""The colours and lettering that drawings and reports share."""

import colorsys
import hashlib
from functools import lru_cache

Colour = tuple[int, int, int]

LETTER_SIZE = 13
DARK: Colour = (30, 33, 40)
WHITE: Colour = (255, 255, 255)
ALARM: Colour = (220, 0, 0)

_GOLDEN = 0.381966  # of a turn; its multiples stay far apart
_TONES = ((0.85, 1.0), (1.0, 0.92), (0.55, 1.0))  # saturation and value


def _colour(hue: float, saturation: float, value: float) -> Colour:
    red, green, blue = (round(255 * part) for part in colorsys.hsv_to_rgb(hue % 1, saturation, value))
    return red, green, blue


@lru_cache(4096)
def class_colour(name: str) -> Colour:
    """A colour that depends on the name alone, so it is the same in every picture and for every model."""
    *_, hue, tone = hashlib.sha256(name.encode(errors="replace")).digest()
    return _colour(0.5 - hue / 256, *_TONES[tone % len(_TONES)])


def tint_colour(number: int, value: float = 1.0) -> Colour:
    """One of a series of colours, each unlike the few before it."""
    return _colour(0.58 + number * _GOLDEN, 0.85, value)


def ink_on(background: Colour) -> Colour:
    """Black or white, whichever reads better on a colour."""
    weights = (0.2126, 0.7152, 0.0722)
    light = sum(weight * (part / 255) ** 2.2 for weight, part in zip(weights, background, strict=True))
    return (0, 0, 0) if light > 0.2 else (255, 255, 255)
