"""The size and the brightness at which a network sees an image."""

from typing import Any, Literal

from pydantic import PositiveFloat, PositiveInt, ValidationError, field_validator

from obj2seq.tasks.settings import Settings

PixelRange = tuple[float, float] | Literal["per-image", "full"] | None
"""How images of more than 8 bits are brought to 8. See `Resize.pixel_range`."""


class Resize(Settings):
    """How an image is scaled before the network sees it. Stored in the checkpoint."""

    size: PositiveInt | None = 640
    """The short side in pixels; null keeps the original size."""
    max_size: PositiveInt = 1333
    """The long side is at most this."""
    multiple: PositiveInt = 1
    """Each side is stretched to the nearest multiple of this, so that no padding is needed."""
    aspect: PositiveFloat | None = None
    """Stretch every image to this width over height; null keeps its shape."""
    antialias: bool = True
    """Average over all pixels when shrinking. Some imported models were trained without."""
    pixel_range: PixelRange = None
    """The values that become black and white in 16-bit and float images, such as [0, 4095]. With null,
    training finds them in the data. `per-image` finds them in each image, and `full` takes all that
    the type can hold. 8-bit images are never changed."""

    @field_validator("pixel_range", mode="wrap")
    @classmethod
    def _check_range(cls, given: Any, parse: Any) -> PixelRange:
        advice = "give [black, white] with black below white, such as [0, 4095], or `per-image`, or `full`"
        try:
            pixel_range = parse(given)
        except ValidationError:
            raise ValueError(advice) from None
        if isinstance(pixel_range, tuple) and pixel_range[0] >= pixel_range[1]:
            raise ValueError(advice)
        return pixel_range

    def with_size(self, size: int | None) -> "Resize":
        """The same rule at another short side; the long side's limit keeps its proportion."""
        limit = round(self.max_size * size / self.size) if size and self.size else self.max_size
        return self.model_copy(update={"size": size, "max_size": max(limit, size or 0)})

    def target(self, width: int, height: int) -> tuple[int, int]:
        """The width and height to which an image is resized."""
        if self.size is not None and self.aspect is not None:
            width, height = (round(self.size * max(ratio, 1)) for ratio in (self.aspect, 1 / self.aspect))
        elif self.size is not None:
            short, long = sorted((width, height))
            new_short = self.size
            if long * new_short > self.max_size * short:
                new_short = max(round(self.max_size * short / long), 1)
            new_long = min(new_short * long // short, self.max_size)
            width, height = (new_short, new_long) if width <= height else (new_long, new_short)
        return self._snap(width), self._snap(height)

    def _snap(self, side: int) -> int:
        return max(round(side / self.multiple), 1) * self.multiple
