"""TIFF files, which may hold pages, any number of bands, and any type of number."""

import logging
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from tifffile import EXTRASAMPLE, PHOTOMETRIC, TiffFile

from obj2seq.data.bands import Alpha, Bands, UnusableImage

MAX_TIFF_BYTES = 4 * 10**9
"""The most that a TIFF's values may take in memory."""

_GREY = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)
_ALPHA: dict[int, Alpha] = {EXTRASAMPLE.UNSPECIFIED: "no", EXTRASAMPLE.ASSOCALPHA: "premultiplied"}

# Damage that matters raises an error, which names the file. The library's own lines do not.
logging.getLogger("tifffile").setLevel(logging.CRITICAL)


class Page(NamedTuple):
    """What the header says of a TIFF's one picture."""

    size: tuple[int, int]  # as stored
    orientation: int
    suits_pillow: bool  # It is plain 8-bit grey or RGB, or needs converting from a palette or from CMYK.


def _count_pages(tiff: TiffFile) -> int:
    """Previews, masks and the smaller levels of a pyramid are not pictures of their own."""
    first = tiff.pages.first
    count = first.imagedepth
    for page in tiff.pages[1:]:
        page = page.aspage()
        is_small = 2 * page.imagewidth * page.imagelength <= first.imagewidth * first.imagelength
        count += not (page.is_reduced or page.is_mask or is_small)
    # ImageJ writes a large stack behind a single page.
    return max(count, (tiff.imagej_metadata or {}).get("images", 1))


def _refuse_unusable(tiff: TiffFile) -> None:
    page = tiff.pages.first
    if (pages := _count_pages(tiff)) > 1:
        raise UnusableImage(
            f"a TIFF of {pages} pages, and a model sees one picture. Save each page as a file or, if the "
            "pages are channels, save three of them as one RGB image."
        )
    bands = page.samplesperpixel
    has_alpha = any(extra != EXTRASAMPLE.UNSPECIFIED for extra in page.extrasamples)
    if page.photometric in _GREY and (bands > 4 or (bands == 2 and not has_alpha)):
        raise UnusableImage(
            f"a TIFF of {bands} bands that does not say which are red, green and blue. "
            "Save one band, or three, as an image."
        )
    if page.dtype is None or page.dtype.kind not in "buif":
        raise UnusableImage("a TIFF whose values are not real numbers. Save their magnitude as an image.")
    if page.nbytes > MAX_TIFF_BYTES:
        raise UnusableImage(f"its values take more than {MAX_TIFF_BYTES // 10**9} GB. Cut it into tiles.")


def read_page(file: BinaryIO) -> Page:
    """Read the header, and refuse a file that is not one picture."""
    with TiffFile(file, offset=0) as tiff:
        _refuse_unusable(tiff)
        page = tiff.pages.first
        colours = 1 if page.photometric in _GREY else 3
        is_plain = page.samplesperpixel == colours and page.dtype in (np.uint8, np.bool_)
        needs_converting = page.photometric not in (*_GREY, PHOTOMETRIC.RGB)
        orientation = page.tags.valueof("Orientation")
        return Page(
            (page.imagewidth, page.imagelength),
            int(orientation) if orientation in range(1, 9) else 1,
            is_plain or needs_converting,
        )


def _alpha(page: Any) -> Alpha:
    return _ALPHA.get(page.extrasamples[0], "doubtful") if page.extrasamples else "doubtful"


def read_bands(file: BinaryIO) -> Bands:
    with TiffFile(file, offset=0) as tiff:
        page = tiff.pages.first
        # The bands lie either in planes, one after another, or side by side in each pixel.
        planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]
        values = np.moveaxis(planes, 0, -1).reshape(page.imagelength, page.imagewidth, -1)
        if page.photometric == PHOTOMETRIC.MINISWHITE:
            grey = values[..., 0]
            values[..., 0] = 2**page.bitspersample - 1 - grey if grey.dtype.kind == "u" else -grey
        return Bands(values, _alpha(page), page.nodata if "GDAL_NODATA" in page.tags else None)
