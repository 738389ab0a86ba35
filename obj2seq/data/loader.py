"""Training batches. Sample i depends only on the seed, i, whether turns are on, and whether it is late."""

import itertools
import logging
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from random import Random

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import DataLoader, Dataset

from obj2seq.data.augment import Augment
from obj2seq.data.augment.labels import Labels, Seen
from obj2seq.data.augment.layout import Source, Style
from obj2seq.data.augment.mosaic import MosaicStyle
from obj2seq.data.augment.paper import PaperStyle
from obj2seq.data.augment.picture import Picture, Size
from obj2seq.data.images import ImageError, read_image
from obj2seq.data.stream import Stream, usable_images
from obj2seq.tasks import Objects, Table
from obj2seq.tasks.errors import UserError
from obj2seq.tasks.objects import Batch, Images, Targets
from obj2seq.tasks.resize import Resize
from obj2seq.tasks.schema import Schema

CACHE_BYTES = 2**30
"""Decoded images are kept if all of them fit in this, counting every worker of every process."""

_WORTH_SHRINKING = 1.4

_TRIES = 3
"""So many unreadable images in a row mean a failing disk rather than a damaged file."""


@dataclass(frozen=True)
class Sample:
    pixels: NDArray[np.uint8]  # [H, W, 3]
    seen: Seen
    labelled: NDArray[np.bool_]  # [K] the classes of its table; nothing is known of the others
    name: str


class TrainingData:
    """The augmented samples of some tables. Its length is that of an epoch, and indices go on past it."""

    def __init__(
        self,
        tables: Sequence[Table],
        weights: Sequence[float],
        schema: Schema,
        resize: Resize,
        augment: Augment,
        seed: int,
    ) -> None:
        self.tables, self._schema, self._augment, self._seed = tables, schema, augment, seed
        self._images = [usable_images(table, schema, augment.at_least) for table in tables]
        sizes = np.concatenate([t.sizes[images] for t, images in zip(tables, self._images, strict=True)])
        if not len(sizes):
            cause = f": none meets augment.at_least, {augment.at_least}. Lower it" if augment.at_least else ""
            raise UserError(f"There are no images to train on{cause}.")
        self._stream = Stream([len(images) for images in self._images], weights, seed)
        self._labelled = [np.isin(schema.names, [c.name for c in table.categories]) for table in tables]
        width, height = np.quantile(sizes, 0.5, axis=0, method="higher").tolist()
        self._resize, self._typical = resize, (width, height)
        self._style = self._new_style()
        distinct, counts = np.unique(sizes, axis=0, return_counts=True)
        self._bytes = 4 * int(np.prod([self._kept_size((w, h)) for w, h in distinct.tolist()], 1) @ counts)
        self._cache: dict[tuple[int, int], Source] = {}
        self._reported: set[str] = set()
        self.share_cache(1)

    def __len__(self) -> int:
        return len(self._stream)

    def _new_style(self) -> Style:
        if self._augment.style == "paper":
            return PaperStyle(self._augment, self._schema, self._resize)
        return MosaicStyle(self._augment, self._schema, self._resize, self._typical)

    @property
    def awaits_turns(self) -> bool:
        """Whether images stay upright only until `allow_turns`."""
        kinds = [field.kind for field in self._schema.fields.values()]
        sure = all("turn" in kind.survives - kind.presumes for kind in kinds)
        return self._augment.turn == "auto" and self._augment.style == "mosaic" and sure

    def allow_turns(self) -> None:
        """Workers that are running keep their own copy, and go on as before."""
        self._augment = self._augment.model_copy(update={"turn": True})
        self._style = self._new_style()

    def share_cache(self, readers: int) -> None:
        """Say how many processes will read samples. A set too large for each to keep is not kept at all."""
        self._cache.clear()
        self._room = CACHE_BYTES // readers if self._bytes * readers <= CACHE_BYTES else 0

    def _kept_size(self, size: Size) -> Size:
        detail = self._style.detail(size)
        return detail if size[0] * size[1] > _WORTH_SHRINKING**2 * detail[0] * detail[1] else size

    def _source(self, position: int, number: int) -> Source:
        """An image or, if it cannot be read, the next: removing it from the data would end the run."""
        count = len(self._images[position])
        for later in range(_TRIES - 1):
            try:
                return self._read(position, (number + later) % count)
            except ImageError as error:
                if str(error) not in self._reported:
                    self._reported.add(str(error))
                    logging.getLogger(__name__).warning("%s The next image stands in for it.", error)
        return self._read(position, (number + _TRIES - 1) % count)

    def _read(self, position: int, number: int) -> Source:
        if source := self._cache.get((position, number)):
            return source
        table, image = self.tables[position], int(self._images[position][number])
        path, (width, height) = table.paths[image], table.sizes[image].tolist()
        kept = self._kept_size((width, height))
        picture = Picture.of(read_image(path, at_least=kept), (width, height)).resized(kept)
        source = Source(path, (width, height), picture, Labels.read(self._schema, table, image))
        size = picture.pixels.nbytes + sum(value.nbytes for value in source.labels.objects.fields.values())
        if size <= self._room:
            self._room -= size
            self._cache[position, number] = source
        return source

    def sample(self, index: int, late: bool = False) -> Sample:
        random = Random(f"{self._seed} {index}")
        table, number = self._stream[index]

        def another() -> Source:
            return self._source(table, random.randrange(len(self._images[table])))

        layout = self._style.lay_out(self._source(table, number), another, random, late)
        name = " + ".join(tile.source.name for tile in layout.tiles)
        return Sample(layout.paint(), layout.label(self._style.cropping), self._labelled[table], name)

    def batch(self, indices: Sequence[int], late: bool = False) -> Batch:
        samples = [self.sample(index, late) for index in indices]
        return Batch(_images(samples, self._augment.pad_to), _targets(samples), [s.name for s in samples])


def _images(samples: Sequence[Sample], pad_to: Size | None) -> Images:
    sizes = np.array([sample.pixels.shape[1::-1] for sample in samples])
    width, height = canvas = np.maximum(sizes.max(0), pad_to or 0)
    padded = bool((sizes != canvas).any())
    pixels = (np.zeros if padded else np.empty)((len(samples), height, width, 3), np.uint8)
    for slot, sample in zip(pixels, samples, strict=True):
        slot[: sample.pixels.shape[0], : sample.pixels.shape[1]] = sample.pixels
    return Images(torch.from_numpy(pixels).permute(0, 3, 1, 2), torch.from_numpy(sizes).float(), padded)


def _targets(samples: Sequence[Sample]) -> Targets:
    absent = np.stack([sample.labelled for sample in samples])
    present, complete = np.zeros_like(absent), absent.copy()
    for row, sample in enumerate(samples):
        present[row, list(sample.seen.present)] = True
        absent[row, list(sample.seen.possible)] = False
        complete[row, list(sample.seen.unlisted)] = False
    objects = [sample.seen.objects for sample in samples]
    image = np.repeat(np.arange(len(samples)), list(map(len, objects)))
    return Targets(Objects.join(objects), *map(torch.from_numpy, (image, present, absent, complete)))


@dataclass(frozen=True)
class _Steps(Dataset[list[Batch] | UserError]):
    """One process's micro-batches of each step."""

    data: TrainingData
    batch_size: int
    parts: list[NDArray[np.int64]]  # their places in the global batch

    def __getitem__(self, key: tuple[int, bool]) -> list[Batch] | UserError:
        step, late = key
        try:
            return [self.data.batch((step * self.batch_size + part).tolist(), late) for part in self.parts]
        except UserError as error:
            return error  # Raised in a worker, it would reach the user inside a traceback.


def _leave_signals_to_parent(worker: int) -> None:
    """Ctrl-C and job schedulers signal all processes, but training needs its workers until it has saved."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if not hasattr(signal, "sigwaitinfo"):
        return

    def wait_for_parent() -> None:
        while signal.sigwaitinfo({signal.SIGTERM}).si_pid != os.getppid():
            pass
        os._exit(0)

    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
    threading.Thread(target=wait_for_parent, daemon=True).start()


def _raise_errors(steps: DataLoader[list[Batch] | UserError]) -> Iterator[list[Batch]]:
    for step in steps:
        if isinstance(step, UserError):
            raise step
        yield step


def batches(
    data: TrainingData,
    batch_size: int,
    start_step: int = 0,
    rank: int = 0,
    world_size: int = 1,
    accumulation: int = 1,
    workers: int = 0,
    late: Callable[[int], bool] = lambda step: False,
    pin: bool = False,
) -> Iterator[list[Batch]]:
    """For each optimiser step from `start_step` on, this process's micro-batches of the global batch.

    All processes get equally many, `accumulation` or fewer so that none is empty, and their sizes differ
    by at most one image. `late(step)` is asked in this process, a few steps ahead if there are workers.
    """
    if batch_size < world_size:
        raise UserError(
            f"train.batch_size is {batch_size}, which leaves some of the {world_size} processes without an "
            f"image. It counts the images of all processes: raise it to {world_size}, or start fewer."
        )
    own = np.array_split(np.arange(batch_size), world_size)[rank]
    parts = np.array_split(own, min(accumulation, batch_size // world_size))
    # Workers inherit the data: kinds from plugin files, and terms that are closures, cannot be pickled.
    workers = workers if "fork" in multiprocessing.get_all_start_methods() else 0
    data.share_cache(world_size * max(workers, 1))
    loader = DataLoader(
        _Steps(data, batch_size, parts),
        batch_size=None,
        sampler=((step, late(step)) for step in itertools.count(start_step)),
        num_workers=workers,
        pin_memory=pin,
        worker_init_fn=_leave_signals_to_parent,
        multiprocessing_context="fork" if workers else None,
        generator=torch.Generator(),  # Or starting it would draw from the network's random numbers.
    )
    return _raise_errors(loader)
