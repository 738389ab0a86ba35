"""The published style, which Obj2Seq shares with DETR: a flip, half of the time a crop, and a resize."""

from collections.abc import Callable
from random import Random

from obj2seq.data.augment.labels import Cropping
from obj2seq.data.augment.layout import Layout, SourceImage, Tile
from obj2seq.data.augment.picture import Picture, Size
from obj2seq.data.augment.settings import Augment
from obj2seq.tasks.kind import Change
from obj2seq.tasks.resize import Resize
from obj2seq.tasks.schema import Schema

_LONGEST = 20
"""Short sides. The published resize before a crop has no limit, but a strip of an image would fill memory."""


class PaperStyle:
    def __init__(self, augment: Augment, schema: Schema, changes: frozenset[Change], resize: Resize) -> None:
        self._augment, self._changes = augment, changes
        self._before_crop = [Resize(size=size, max_size=size * _LONGEST) for size in augment.crop_sizes]
        jittered = [resize.model_copy(update={"size": size}) for size in augment.sizes]
        self._final = jittered if "scale" in self._changes else [resize]
        self.cropping = Cropping(schema, least_visible=None, crowds_are_background=True)

    def detail(self, size: Size) -> Size:
        return size

    def lay_out(
        self, source: SourceImage, another: Callable[[], SourceImage], random: Random, late: bool
    ) -> Layout:
        picture = source.picture
        if source.may_mirror and random.random() < 0.5:
            picture = picture.flipped()
        # A tag is known to be true only of the whole image.
        crops = {"move", "scale"} <= self._changes and not source.labels.tags and random.random() < 0.5
        if crops:
            picture = self._crop(picture, random)
        picture = picture.resized_by_pillow(random.choice(self._final).target(*picture.size))
        return Layout(picture.size, [Tile(source, picture, whole=not crops)])

    def _crop(self, picture: Picture, random: Random) -> Picture:
        picture = picture.resized_by_pillow(random.choice(self._before_crop).target(*picture.size))
        least, most = self._augment.crop
        width, height = (random.randint(min(least, side), min(most, side)) for side in picture.size)
        x, y = random.randint(0, picture.size[0] - width), random.randint(0, picture.size[1] - height)
        return picture.cropped(x, y, x + width, y + height)
