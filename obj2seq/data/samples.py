"""Training samples. Sample i depends only on the seed, i, the allowed changes, and whether it is late."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import replace
from random import Random

import numpy as np
from torch.utils.data import Dataset

from obj2seq.data.augment import Augment
from obj2seq.data.augment.labels import Labels
from obj2seq.data.augment.layout import SourceImage, Style
from obj2seq.data.augment.mosaic import MosaicStyle
from obj2seq.data.augment.paper import PaperStyle
from obj2seq.data.augment.picture import Picture, Size
from obj2seq.data.collation import Sample, collate_images, collate_targets
from obj2seq.data.images import ImageError, read_image
from obj2seq.data.stream import Stream
from obj2seq.data.teacher_weights import TeacherWeight
from obj2seq.data.unlabelled import Unlabelled
from obj2seq.data.usable import usable_images
from obj2seq.engine.terminal import printable
from obj2seq.tasks import Table
from obj2seq.tasks.errors import UserError
from obj2seq.tasks.objects import Batch
from obj2seq.tasks.resize import Resize
from obj2seq.tasks.schema import Schema

CACHE_BYTES = 2**30
"""Decoded images are kept if all of them fit in this, counting every worker of every process."""

_WORTH_SHRINKING = 1.4

_MOST_DAMAGED = 0.01
"""The share of the images that may turn out to be unreadable before a run is stopped."""

_ROUND_SAMPLES = 48
"""Where samples are repeated, about so many come before the first comes again."""

_TRIES = 3
"""So many unreadable images in a row mean a failing disk rather than a damaged file."""


class TrainingData(Dataset[Sample]):
    """The augmented samples of some tables. Its length is that of an epoch, and indices go on past it."""

    def __init__(
        self,
        tables: Sequence[Table],
        weights: Sequence[float],
        schema: Schema,
        resize: Resize,
        augment: Augment,
        seed: int,
        unlabelled: Unlabelled | None = None,
        teacher_weight: TeacherWeight = 1,
        fields: Collection[str] | None = None,
    ) -> None:
        """Without `unlabelled`, nothing is known of a class in the tables that do not label it.

        Augmentation keeps the labels of `fields` true, by default those of all.
        """
        self._kinds = [own.kind for name, own in schema.fields.items() if fields is None or name in fields]
        self._changes = schema.changes if fields is None else schema.changes_for(fields)
        self.tables, self._schema, self._augment, self._seed = tables, schema, augment, seed
        self._images = [usable_images(table, schema, augment.at_least) for table in tables]
        sizes = np.concatenate([t.sizes[images] for t, images in zip(tables, self._images, strict=True)])
        if not len(sizes):
            cause = f": none meets augment.at_least, {augment.at_least}. Lower it" if augment.at_least else ""
            raise UserError(f"There are no images to train on{cause}.")
        self._stream = Stream([len(images) for images in self._images], weights, seed)
        self._labelled = [np.isin(schema.names, [c.name for c in table.categories]) for table in tables]
        self._unlabelled = unlabelled or Unlabelled.unknown(len(schema.names))
        width, height = np.quantile(sizes, 0.5, axis=0, method="higher").tolist()
        self._resize, self._typical = resize, (width, height)
        self._style = self._new_style()
        distinct, counts = np.unique(sizes, axis=0, return_counts=True)
        self._bytes = 4 * int(np.prod([self._kept_size((w, h)) for w, h in distinct.tolist()], 1) @ counts)
        self._teacher_weight = teacher_weight
        self._cache: dict[tuple[int, int], SourceImage] = {}
        self._damaged: set[str] = set()
        self._mirrored_classes: set[int] = set()
        self._classes = set(np.flatnonzero(np.any(self._labelled, 0)).tolist())
        self._repeats, self._round = 1, 1
        self.revision = 0  # It changes whenever the samples do.
        self.share_cache(1)

    def __len__(self) -> int:
        return len(self._stream)

    def __getitem__(self, index: int) -> Sample:
        return self.sample(index)

    def _new_style(self) -> Style:
        if self._augment.style == "paper":
            return PaperStyle(self._augment, self._schema, self._changes, self._resize)
        return MosaicStyle(self._augment, self._schema, self._changes, self._resize, self._typical)

    @property
    def awaits_turns(self) -> bool:
        """Whether images stay upright only until `allow` says otherwise."""
        sure = all("turn" in kind.survives - kind.presumes for kind in self._kinds)
        return self._augment.turn == "auto" and self._augment.style == "mosaic" and sure

    @property
    def awaits_mirrors(self) -> bool:
        """Whether `allow` could let more images be mirrored."""
        is_open = self._augment.flip == "auto" and "flip" in self._changes
        return is_open and not self._classes <= self._mirrored_classes

    def allow(self, mirrored_classes: Sequence[str], turns: bool) -> None:
        """Settle `auto`. Workers that are running keep their own copy, and go on as before."""
        mirrored = {self._schema.index[name] for name in mirrored_classes}
        if mirrored != self._mirrored_classes:
            self._mirrored_classes = mirrored
            self.revision += 1
        if turns and self.awaits_turns:
            self._augment = self._augment.model_copy(update={"turn": True})
            self._style = self._new_style()
            self.revision += 1

    def repeat(self, times: int, batch_size: int) -> None:
        """Give every round of a few whole batches so many times in a row, augmented in the same way."""
        self._repeats, self._round = times, max(_ROUND_SAMPLES // batch_size, 1) * batch_size

    def _may_mirror(self, labels: Labels) -> bool:
        if self._augment.flip != "auto":
            return self._augment.flip and "flip" in self._changes
        # A mirrored background could look like a class, so it is mirrored only once all classes are.
        return (labels.classes or self._classes) <= self._mirrored_classes

    def share_cache(self, readers: int) -> None:
        """Say how many processes will read samples. A set too large for each to keep is not kept at all."""
        self._cache.clear()
        self._room = CACHE_BYTES // readers if self._bytes * readers <= CACHE_BYTES else 0

    def _kept_size(self, size: Size) -> Size:
        detail = self._style.detail(size)
        return detail if size[0] * size[1] > _WORTH_SHRINKING**2 * detail[0] * detail[1] else size

    def _source(self, position: int, number: int) -> SourceImage:
        """An image or, if it cannot be read, the next: removing it from the data would end the run."""
        count = len(self._images[position])
        for later in range(_TRIES):
            try:
                source = self._read(position, (number + later) % count)
            except ImageError as error:
                self._note_damage(error)
                if later == _TRIES - 1:
                    raise
            else:
                break
        return replace(source, may_mirror=self._may_mirror(source.labels))

    def _note_damage(self, error: ImageError) -> None:
        if str(error) in self._damaged:
            return
        self._damaged.add(str(error))
        if len(self._damaged) > max(_MOST_DAMAGED * len(self), 1):
            raise UserError(
                f"{error} That makes {len(self._damaged):,} of the {len(self):,} training images, too many "
                "to go on without. `obj2seq check` lists them all. Once they are replaced, the same command "
                "continues the run."
            ) from error
        logging.getLogger(__name__).warning("%s The next image stands in for it.", printable(error))

    def _read(self, position: int, number: int) -> SourceImage:
        if source := self._cache.get((position, number)):
            return source
        table, image = self.tables[position], int(self._images[position][number])
        path, (width, height) = table.paths[image], table.sizes[image].tolist()
        kept = self._kept_size((width, height))
        decoded = read_image(path, kept, self._resize.pixel_range)
        picture = Picture.of(decoded, (width, height)).resized(kept)
        labels = Labels.read(self._schema, table, image, self._teacher_weight)
        source = SourceImage(path, (width, height), picture, labels)
        size = picture.pixels.nbytes + sum(value.nbytes for value in source.labels.objects.fields.values())
        if size <= self._room:
            self._room -= size
            self._cache[position, number] = source
        return source

    def sample(self, index: int, late: bool = False) -> Sample:
        index = index // (self._repeats * self._round) * self._round + index % self._round
        random = Random(f"{self._seed} {index}")
        table, number = self._stream[index]

        def another() -> SourceImage:
            return self._source(table, random.randrange(len(self._images[table])))

        layout = self._style.lay_out(self._source(table, number), another, random, late)
        name = " + ".join(tile.source.name for tile in layout.tiles)
        labelled, presumed = self._unlabelled.flags(self._labelled[table], index)
        return Sample(layout.paint(), layout.label(self._style.cropping), labelled, name, presumed)

    def batch(self, indices: Sequence[int], late: bool = False) -> Batch:
        return self.collate([self.sample(index, late) for index in indices])

    def collate(self, samples: Sequence[Sample]) -> Batch:
        return Batch(
            collate_images(samples, self._augment), collate_targets(samples), [s.name for s in samples]
        )
