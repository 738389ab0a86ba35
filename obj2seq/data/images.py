"""Opening images. Training and prediction see the same picture: upright, RGB, 8 bits a channel."""

import io
import logging
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO, NamedTuple

from PIL import ExifTags, Image, UnidentifiedImageError

from obj2seq.data import bands
from obj2seq.data.bands import Bands, UnusableImage
from obj2seq.engine.extras import require
from obj2seq.tasks.errors import UserError
from obj2seq.tasks.resize import PixelRange

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".jpe", ".mpo", ".png", ".bmp", ".webp", ".tif", ".tiff", ".gif", ".avif"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".heic", ".heif", ".hif"),
)
UNREAD_SUFFIXES = (
    *(".jp2", ".j2k", ".jpx", ".jxl", ".jxr", ".exr", ".hdr", ".pfm", ".psd", ".svg", ".tga", ".pcx", ".qoi"),
    *(".dng", ".raw", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".raf", ".rw2", ".pef", ".srw"),  # cameras
    *(".dcm", ".dicom", ".nii", ".nii.gz", ".nrrd", ".mha", ".fits", ".fit", ".ecw", ".sid"),
    *(".svs", ".ndpi", ".mrxs", ".czi", ".nd2", ".lif", ".lsm"),  # microscopes
)
"""The endings of images that cannot be read. Such files are named to the user, never passed over."""
MAX_IMAGE_PIXELS = 500_000_000

# Pillow's own limit is below the size of aerial and slide images.
Image.MAX_IMAGE_PIXELS = MAX_IMAGE_PIXELS

ImageFile = str | Path | bytes
"""A file's path, or its content."""

# Pillow knows further formats, and hands some of them to other programs.
_FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "TIFF", "GIF", "AVIF", "PPM")
_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
# What the parsers raise on damaged bytes.
_DAMAGE = (
    *(OSError, SyntaxError, ValueError, EOFError, RuntimeError, LookupError, TypeError, ArithmeticError),
    struct.error,
)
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


def is_unread_image(name: str) -> bool:
    """Whether a file name is that of an image in a format that cannot be read, such as DICOM."""
    return name.lower().endswith(UNREAD_SUFFIXES) and not name.startswith(".")


def _orientation(image: Image.Image) -> int:
    """The EXIF orientation in the header. Pillow turns a TIFF itself."""
    if image.format == "TIFF" or not image.info.keys() & {"exif", "xmp", "Raw profile type exif"}:
        return 1
    try:
        # Not PNG's own method, which would decode the pixels.
        orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation)
    except _DAMAGE:
        return 1
    return orientation if orientation in _UPRIGHT else 1


def _upright(image: Image.Image, orientation: int) -> Image.Image:
    image.info = {}  # Or the next reader would turn it again.
    return image.transpose(_UPRIGHT[orientation]) if orientation in _UPRIGHT else image


def to_rgb(image: Image.Image, pixel_range: PixelRange = None) -> Image.Image:
    """The picture as a viewer shows it: upright, RGB, and white where it is transparent."""
    orientation = _orientation(image)
    if bands.is_deep(image) or image.has_transparency_data:
        return _upright(bands.of_image(image).to_rgb(pixel_range), orientation)
    return _upright(image.convert("RGB"), orientation)


class OpenedImage(NamedTuple):
    """A file whose header has been read."""

    file: BinaryIO
    image: Image.Image | None  # None for a TIFF that Pillow would read wrongly, or not at all
    size: tuple[int, int]  # as stored
    orientation: int

    def deep_bands(self) -> Bands | None:
        """The decoded values, unless this is an 8-bit picture that Pillow reads."""
        if self.image is None:
            from obj2seq.data import tiff

            return tiff.read_bands(self.file)
        return bands.read_deep(self.image, self.file)


def _formats_for(start: bytes) -> tuple[str, ...]:
    """The formats that Pillow may try on a file. The HEIC library is loaded only for a file that needs it."""
    if start[4:8] != b"ftyp" or start[8:12] not in _HEIF_BRANDS or b"avif" in start:
        return _FORMATS
    try:
        require("pillow_heif", "Reading HEIC", "heic").register_heif_opener()
    except UserError as error:
        raise UnusableImage(str(error)) from error
    return ("HEIF",)


def _check_size(width: int, height: int) -> None:
    if width * height > MAX_IMAGE_PIXELS:
        raise Image.DecompressionBombError


@lru_cache(maxsize=1000)  # Each file is named once.
def _note_animation(name: str) -> None:
    logging.getLogger(__name__).warning(
        "%s: only the first frame of an animation is read. To use all, save them as images or as a video.",
        name,
    )


@contextmanager
def _named_errors(name: str) -> Iterator[None]:
    try:
        yield
    except UnusableImage as error:
        raise ImageError(name, str(error)) from error
    except Image.DecompressionBombError as error:
        reason = f"larger than the limit of {MAX_IMAGE_PIXELS:,} pixels. Cut it into tiles, or shrink it."
        raise ImageError(name, reason) from error
    except FileNotFoundError as error:
        raise ImageError(name, "no such file.") from error
    except UnidentifiedImageError as error:
        formats = ", ".join([*_FORMATS, "HEIC"])
        reason = f"not an image in a format that can be read ({formats}), or damaged. Convert or replace it."
        raise ImageError(name, reason) from error
    except _DAMAGE as error:
        raise ImageError(name, f"the image cannot be read ({error}). Replace or remove it.") from error


@contextmanager
def open_image_file(source: ImageFile) -> Iterator[OpenedImage]:
    name = "The image in memory" if isinstance(source, bytes) else str(source)
    with (
        _named_errors(name),
        io.BytesIO(source) if isinstance(source, bytes) else open(source, "rb") as file,  # noqa: PTH123
    ):
        start = file.read(32)
        if start.startswith(_TIFF_STARTS):
            if is_unread_image(name):  # Raw files are TIFFs whose first page is only a preview.
                raise UnidentifiedImageError
            from obj2seq.data import tiff

            page = tiff.read_page(file)
            _check_size(*page.size)
            if not page.suits_pillow:
                yield OpenedImage(file, None, page.size, page.orientation)
                return
        with Image.open(file, formats=_formats_for(start)) as image:
            _check_size(*image.size)
            if image.format in ("GIF", "PNG", "WEBP", "AVIF") and getattr(image, "is_animated", False):
                _note_animation(name)
            yield OpenedImage(file, image, image.size, _orientation(image))


def _decode_smaller(image: Image.Image, needed: tuple[int, int]) -> None:
    for factor in (8, 4, 2):
        sides = zip(image.size, needed, strict=True)
        if all(side % factor == 0 and side >= factor * least for side, least in sides):
            image.draft(None, (image.width // factor, image.height // factor))
            return


def read_image(
    path: ImageFile, at_least: tuple[int, int] | None = None, pixel_range: PixelRange = None
) -> Image.Image:
    """An image file as an upright RGB picture.

    Args:
        path: The file, or its content.
        at_least: An upright size that is enough. A JPEG may then come smaller by a whole factor, which
            decodes faster.
        pixel_range: The model's `Resize.pixel_range`, for images of more than 8 bits.
    """
    with open_image_file(path) as opened:
        if deep := opened.deep_bands():
            return _upright(deep.to_rgb(pixel_range), opened.orientation)
        assert opened.image is not None
        if at_least is not None and opened.image.format in ("JPEG", "MPO"):
            _decode_smaller(opened.image, at_least[::-1] if opened.orientation > 4 else at_least)
        return to_rgb(opened.image)


def read_header(path: str | Path, whole: bool = False) -> Header:
    """An image's size, once it is seen not to be cut short or, with `whole`, to have no damage anywhere."""
    with open_image_file(path) as opened:
        file, image, (width, height), orientation = opened
        header = Header(height, width, True) if orientation > 4 else Header(width, height, False)
        if image is None:
            opened.deep_bands()
            return header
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
