"""Running a network on a stream of images: resizing, batching, and mapping back to the originals."""

import math
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import chain, islice

import torch
from torch import Tensor

from obj2seq.core.network import Network
from obj2seq.core.postprocess import Prediction, Request
from obj2seq.inference import tiling
from obj2seq.inference.batches import as_images, input_pixels, prediction_on_host
from obj2seq.inference.options import MAX_INPUT_PIXELS
from obj2seq.inference.result import Result
from obj2seq.inference.sources import Source
from obj2seq.tasks import geometry
from obj2seq.tasks.errors import UserError
from obj2seq.tasks.geometry import Affine
from obj2seq.tasks.objects import BOX, Images, Objects
from obj2seq.tasks.resize import Resize

_MOST_SPAN = 32
_SPARE_TOPS = 10  # times the model's limit: more objects are asked for where some will be dropped
_BATCH_PIXELS = 8_000_000
_CPU_BUSY_PIXELS = 512 * 512  # A CPU gains nothing from a larger batch.


@dataclass(frozen=True)
class _Crop:
    """One window of an image, as the network sees it."""

    source: Source
    windows: list[tiling.Window]  # all of the image's, the whole image first
    index: int
    pixels: Tensor  # [H, W, 3] uint8


@dataclass(frozen=True)
class _Found:
    """What the network saw in one window, in the pixels of the original."""

    labels: Tensor  # [K]
    objects: Objects


def _ahead[Item, Made](function: Callable[[Item], Made], items: Iterable[Item], depth: int) -> Iterator[Made]:
    """`map`, in threads that stay at most `depth` items ahead of the caller."""
    with ThreadPoolExecutor(min(depth, 8)) as pool:
        pending: deque[Future[Made]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > depth:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


@dataclass(frozen=True)
class Runner:
    """A prepared network and all that is asked of it. Nothing is padded, so no image affects another."""

    network: Network
    device: torch.device
    resize: Resize
    request: Request
    tile: int | None = None
    thresholds: Tensor | None = None  # [K] each class's own, where they differ; `request` has the lowest

    @property
    def span(self) -> int:
        """Among how many consecutive images those of equal size are batched."""
        if self.device.type != "cpu":
            return _MOST_SPAN
        return min(max(_CPU_BUSY_PIXELS // self.resize.size**2, 1), _MOST_SPAN) if self.resize.size else 1

    def run(self, sources: Iterable[Source]) -> Iterator[Result | UserError]:
        """For each source in order, its result or why it has none."""
        # A tiled image stays in memory at its full size until its last tile is cut.
        crops = chain.from_iterable(_ahead(self._open, sources, 1 if self.tile else self.span))
        found: list[_Found] = []
        while chunk := list(islice(crops, self.span)):
            seen = self._look([crop for crop in chunk if isinstance(crop, _Crop)])
            for crop in chunk:
                if isinstance(crop, UserError):
                    yield crop
                    continue
                found.append(next(seen))
                if len(found) == len(crop.windows):
                    yield self._result(crop, found)
                    found = []

    def _rule_for_whole(self, is_tiled: bool) -> Resize:
        """Beside tiles the whole image is there for its large objects, so it is no larger than a tile."""
        if is_tiled and self.tile and self.resize.size is None:
            return Resize(size=self.tile, max_size=self.tile, multiple=self.resize.multiple)
        return self.resize

    def _open(self, source: Source) -> Iterable[_Crop | UserError]:
        source = replace(source, pixel_range=self.resize.pixel_range)
        try:
            image = source.open()
        except UserError as error:
            return [error]
        try:
            windows = tiling.windows(image.size, self.tile)
            resize = self._rule_for_whole(is_tiled=len(windows) > 1)
            _check_input_size(resize.target(*image.size))
            if len(windows) > 1:
                _check_input_size(self.resize.target(*windows[1][2:]))
        except UserError as error:
            return [UserError(f"{source.name or 'The image'}: {error}")]
        whole = _Crop(source, windows, 0, input_pixels(image, resize))
        if len(windows) == 1:
            return [whole]
        tiles = (input_pixels(image.crop(window), self.resize) for window in windows[1:])
        return chain([whole], (_Crop(source, windows, at, pixels) for at, pixels in enumerate(tiles, 1)))

    def _look(self, crops: list[_Crop]) -> Iterator[_Found]:
        by_size = defaultdict(list)
        for position, crop in enumerate(crops):
            by_size[crop.pixels.shape[:2]].append(position)
        found = {}
        for (height, width), positions in by_size.items():
            step = max(_BATCH_PIXELS // (height * width), 1)
            for batch in (positions[start : start + step] for start in range(0, len(positions), step)):
                images = as_images([crops[position].pixels for position in batch], self.device)
                prediction = self._predict(images)
                for at, position in enumerate(batch):
                    objects = self._in_original(self._confident(prediction.objects[at]), crops[position])
                    found[position] = _Found(prediction.labels[at], objects)
        return (found[position] for position in range(len(crops)))

    @property
    def _top(self) -> int:
        return self.request.top or self.network.top

    def _confident(self, objects: Objects) -> Objects:
        """The best of the objects that reach their own class's threshold."""
        if self.thresholds is None:
            return objects
        return objects[objects.score >= self.thresholds[objects.classes]][: self._top]

    def _predict(self, images: Images) -> Prediction:
        request = self.request
        if self.thresholds is not None:
            # Objects that miss their class's threshold must not use up the places of those that reach theirs.
            request = replace(request, top=self._top + _SPARE_TOPS * self.network.top)
        try:
            with torch.inference_mode():
                prediction = self.network.predict(images, request)
            prediction = prediction_on_host(prediction)
        except torch.OutOfMemoryError as error:
            raise UserError(
                f"{self.device} is out of memory. Use a smaller --size, or --device cpu."
            ) from error
        if prediction.labels.isnan().all(1).any():
            raise UserError("The model's outputs are not finite. Try --precision fp32.")
        return prediction

    def _in_original(self, objects: Objects, crop: _Crop) -> Objects:
        x0, y0, x1, y1 = window = crop.windows[crop.index]
        height, width = crop.pixels.shape[:2]
        back = Affine.scaling((x1 - x0) / width, (y1 - y0) / height, x0, y0)
        objects = self.network.schema.transform(objects, back)
        if BOX not in objects.fields:
            return objects
        return objects.with_fields({BOX: geometry.clip(objects.box, torch.tensor(window).float())})

    def _result(self, crop: _Crop, found: list[_Found]) -> Result:
        schema, size, objects = self.network.schema, crop.windows[0][2:], found[0].objects
        if len(found) > 1 and BOX in objects.fields:
            objects = tiling.merge([part.objects for part in found], crop.windows)[: self.request.top]
        for field in schema.fields.values():
            objects = field.kind.finish(objects, size, schema.names)
        scores = zip(schema.names, torch.stack([part.labels for part in found]).amax(0).tolist(), strict=True)
        labels = sorted((pair for pair in scores if not math.isnan(pair[1])), key=lambda pair: -pair[1])
        return Result(dict(labels), objects, size, crop.source, schema)


def _check_input_size(size: tuple[int, int]) -> None:
    if size[0] * size[1] > MAX_INPUT_PIXELS:
        raise UserError(
            f"an input of {size[0]} x {size[1]} pixels is past the network's limit of "
            f"{MAX_INPUT_PIXELS // 10**6} million. Use a smaller --size, or --tile."
        )
