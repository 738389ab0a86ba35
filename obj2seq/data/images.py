"""Opening images. Training and prediction see the same picture: upright, RGB, 8 bits a channel."""

import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from obj2seq.tasks.errors import UserError

IMAGE_SUFFIXES = (
    ".jpg",
    ".jpeg",
    ".jfif",
    ".png",
    ".bmp",
    ".webp",
    ".tif",
    ".tiff",
    ".gif",
    ".avif",
    ".ppm",
    ".pgm",
)
MAX_IMAGE_PIXELS = 500_000_000

# Pillow's own limit is below the size of aerial and slide images.
Image.MAX_IMAGE_PIXELS = MAX_IMAGE_PIXELS

# Pillow knows further formats, and hands some of them to other programs.
_FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "TIFF", "GIF", "AVIF", "PPM")
# What Pillow's parsers raise on damaged bytes.
_DAMAGE = (OSError, SyntaxError, ValueError, EOFError, RuntimeError, LookupError, TypeError, struct.error)
_ENDINGS = {"JPEG": b"\xff\xd9", "PNG": b"IEND\xaeB`\x82"}
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class ImageError(UserError):
    """An image that cannot be read."""

    def __init__(self, path: str | Path, reason: str) -> None:
        super().__init__(path, reason)
        self.reason = reason

    def __str__(self) -> str:
        return f"{self.args[0]}: {self.reason}"


class Header(NamedTuple):
    """An image's upright size."""

    width: int
    height: int
    turned: bool  # its EXIF orientation exchanges the stored width and height


def is_image(name: str) -> bool:
    """Whether a file name is an image's, and not that of a hidden file such as macOS leaves beside one."""
    return name.lower().endswith(IMAGE_SUFFIXES) and not name.startswith(".")


def _orientation(image: Image.Image) -> int:
    """The EXIF orientation in the header. Pillow turns a TIFF itself."""
    if image.format == "TIFF" or not image.info.keys() & {"exif", "xmp"}:
        return 1
    try:
        # Not PNG's own method, which would decode the pixels.
        orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation)
    except _DAMAGE:
        return 1
    return orientation if orientation in _UPRIGHT else 1


def to_rgb(image: Image.Image) -> Image.Image:
    """The picture as a viewer shows it: upright, RGB, and white where it is transparent."""
    turn = _UPRIGHT.get(_orientation(image))
    if image.mode.startswith("I") or image.mode == "F":
        values = np.nan_to_num(np.asarray(image, np.float32))
        white = 65535 if image.mode != "F" else 1 if values.max() <= 1 else 255
        image = Image.fromarray((values * (255 / white)).round().clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image.convert("RGB")
    image.info = {}  # Or the next reader would turn it again.
    return image if turn is None else image.transpose(turn)


@contextmanager
def _opened(path: str | Path) -> Iterator[tuple[Image.Image, BinaryIO]]:
    try:
        with open(path, "rb") as file, Image.open(file, formats=_FORMATS) as image:  # noqa: PTH123
            if image.width * image.height > MAX_IMAGE_PIXELS:
                raise Image.DecompressionBombError
            yield image, file
    except Image.DecompressionBombError as error:
        reason = f"larger than the limit of {MAX_IMAGE_PIXELS:,} pixels. Cut it into tiles, or shrink it."
        raise ImageError(path, reason) from error
    except FileNotFoundError as error:
        raise ImageError(path, "no such file.") from error
    except UnidentifiedImageError as error:
        reason = f"not an image in a format that can be read ({', '.join(_FORMATS)}). Convert or replace it."
        raise ImageError(path, reason) from error
    except _DAMAGE as error:
        raise ImageError(path, f"the image cannot be read ({error}). Replace or remove it.") from error


def read_image(path: str | Path, at_least: tuple[int, int] | None = None) -> Image.Image:
    """An image file as an upright RGB picture.

    Given an upright size that is enough, a JPEG may come smaller by a whole factor, which decodes faster.
    """
    with _opened(path) as (image, _):
        if at_least is not None:
            needed = at_least[::-1] if _orientation(image) > 4 else at_least
            for factor in (8, 4, 2):
                sides = zip(image.size, needed, strict=True)
                if all(side % factor == 0 and side >= factor * least for side, least in sides):
                    image.draft(None, (image.width // factor, image.height // factor))
                    break
        return to_rgb(image)


def read_header(path: str | Path, whole: bool = False) -> Header:
    """An image's size, once it is seen not to be cut short or, with `whole`, to have no damage anywhere."""
    with _opened(path) as (image, file):
        turned = _orientation(image) > 4
        header = Header(image.height, image.width, True) if turned else Header(*image.size, False)
        ending = _ENDINGS.get(image.format or "", b"")
        file.seek(-len(ending), os.SEEK_END)
        if not ending or file.read() != ending:
            image.load()
        elif whole and image.format == "PNG":
            image.verify()  # Its checksums tell, without decoding.
        elif whole:
            image.draft("L", (1, 1))
            image.load()
        return header
