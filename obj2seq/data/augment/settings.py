"""The settings of augmentation."""

from typing import Annotated, Literal

from pydantic import Field, PositiveInt, field_validator

from obj2seq.tasks.settings import Settings

Share = Annotated[float, Field(ge=0, le=1)]
Zoom = Annotated[float, Field(ge=0.05, le=10)]
Side = Annotated[int, Field(gt=0, le=16384)]
Sides = Annotated[tuple[Side, ...], Field(min_length=1)]


class Augment(Settings):
    """How training images are varied. A change that would make any field's label false is never made."""

    style: Literal["mosaic", "paper"] = "mosaic"
    """`mosaic`: one canvas size for all images. `paper`: the published pipeline, with padded batches."""
    flip: bool | Literal["auto"] = True
    """Mirror half of the images. `auto`: those whose classes a trial has shown to hold in a mirror."""
    pad_multiple: Side = 1
    """Pad every batch's sides to a multiple of this, so that there are few different shapes."""
    pad_to: tuple[Side, Side] | None = None
    """Pad every batch to at least this width and height, so that its shape does not depend on its images."""
    at_least: dict[str, PositiveInt] = {}
    """Train only on images that add this much to a term's divisor, as in `{FIELD.TERM: 10}`."""

    scale: tuple[Zoom, Zoom] = (0.5, 1.5)
    """Style mosaic: the least and greatest zoom, where 1 is the size at inference."""
    canvas: Annotated[float, Field(gt=0, le=1)] = 1.0
    """Style mosaic: the canvas's sides as a share of the size at inference. Less trains on crops, sooner."""
    translate: Annotated[float, Field(ge=0, le=0.5)] = 0.1
    """Style mosaic: the greatest extra shift, as a share of the canvas."""
    turn: bool | Literal["auto"] = False
    """Style mosaic: turn by random quarter turns. `auto`: once a trial shows that the images have no up."""
    colour: Share = 0.4
    """Style mosaic: how much brightness, contrast, saturation and white balance vary."""
    mosaic: Share = 0.5
    """Style mosaic: the share of samples that are tiled from four images."""
    least_visible: Share = 0.15
    """Style mosaic: where a crop leaves less of its box than this, an object no longer counts as one."""

    sizes: Sides = tuple(range(480, 801, 32))
    """Style paper: the short sides to choose from. `input.max_size` limits the long side."""
    crop_sizes: Sides = (400, 500, 600)
    """Style paper: the short sides to choose from before a crop."""
    crop: tuple[Side, Side] = (384, 600)
    """Style paper: the least and greatest side of a crop."""

    @field_validator("scale", "crop")
    @classmethod
    def _check_order(cls, bounds: tuple[float, float]) -> tuple[float, float]:
        if bounds[0] > bounds[1]:
            raise ValueError(f"give the smaller number first: [{bounds[1]:g}, {bounds[0]:g}]")
        return bounds
