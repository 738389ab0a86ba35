"""An image's stored values: which bands are its colours, and which, if any, is its transparency."""

from dataclasses import dataclass
from typing import Any, BinaryIO, Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from obj2seq.data.pixel_ranges import to_eight_bits
from obj2seq.tasks.resize import PixelRange

Alpha = Literal["no", "doubtful", "likely", "premultiplied"]
"""What a file says of the band after the colours. Libraries mark any fourth band of a TIFF as alpha, so
there the mark is doubtful. A PNG has no other use for that band, so there it is likely."""

_PNG_DEPTH_AT = 24  # the byte that holds the bits per channel


class UnusableImage(Exception):
    """A sound file that is not one picture. The message says why, and what to do."""


@dataclass(frozen=True)
class Bands:
    """The values [H, W, C] of an image, in the type in which they are stored."""

    values: NDArray[Any]
    alpha: Alpha = "doubtful"
    no_data: float | None = None  # the value that the file gives to pixels without a measurement

    @property
    def colour(self) -> NDArray[Any]:
        """[H, W, 3], or [H, W, 1] for grey."""
        return self.values[..., : 3 if self.values.shape[2] >= 3 else 1]

    def _opacity(self) -> NDArray[np.uint8] | None:
        """The band after the colours, if it is transparency and not a measurement such as near infrared.

        Transparency is mostly all or nothing, and a measurement is mostly in between.
        """
        if self.alpha == "no" or self.values.shape[2] not in (2, 4):
            return None
        band = self.values[..., -1]
        if band.dtype != np.uint8:
            tops = (1, 255) if band.dtype.kind == "f" else (255, np.iinfo(band.dtype).max)
            opaque = tops[0] if band.max() == tops[0] else tops[1]
            band = (np.nan_to_num(band).clip(0, opaque) * np.float32(255 / opaque)).round().astype(np.uint8)
        opaque_share = np.count_nonzero(band == 255) / band.size
        clear_share = np.count_nonzero(band == 0) / band.size
        if self.alpha == "doubtful":
            is_alpha = opaque_share > 0 and opaque_share + clear_share >= 0.5
        else:
            is_alpha = opaque_share + clear_share >= 0.01 or band.min() == band.max()
        return band if (is_alpha or self.alpha == "premultiplied") and opaque_share < 1 else None

    def to_rgb(self, pixel_range: PixelRange) -> Image.Image:
        """The colours in 8 bits, white where the image is transparent."""
        pixels = to_eight_bits(self.colour, pixel_range, self.no_data)
        image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels).convert("RGB")
        opacity = self._opacity()
        if opacity is None:
            return image
        mode = "RGBa" if self.alpha == "premultiplied" else "RGBA"
        image = Image.merge(mode, [*image.split(), Image.fromarray(opacity)]).convert("RGBA")
        return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")


def is_deep(image: Image.Image) -> bool:
    """Whether Pillow holds more than 8 bits for each pixel of a grey image."""
    return image.mode.startswith("I") or image.mode == "F"


def of_image(image: Image.Image) -> Bands:
    """The bands of a deep grey image, or of an 8-bit one with transparency."""
    if is_deep(image):
        return Bands(np.asarray(image)[..., None], no_data=image.info.get("transparency"))
    return Bands(np.asarray(image.convert("RGBA")), "doubtful" if image.format == "TIFF" else "likely")


def read_deep(image: Image.Image, file: BinaryIO) -> Bands | None:
    """The bands of an opened file, or None if it has 8 bits. Pillow would cut 16-bit colour to 8."""
    if is_deep(image):
        return of_image(image)
    if image.format == "PNG":
        file.seek(_PNG_DEPTH_AT)
        if file.read(1) == bytes([16]):
            from imagecodecs import png_decode

            file.seek(0)
            return Bands(png_decode(file.read()), "likely")
    if image.format == "PPM":
        decoder, _, start, arguments = image.tile[0]  # type: ignore[attr-defined]
        if decoder == "ppm" and arguments == ("RGB", 65535):
            file.seek(start)
            values = np.frombuffer(file.read(), ">u2", image.height * image.width * 3)
            return Bands(values.astype(np.uint16).reshape(image.height, image.width, 3))
    return None
