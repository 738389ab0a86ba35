"""What a checkpoint remembers of the images that it was trained and validated on."""

import re
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from obj2seq.data.holdout import Mask, last_images
from obj2seq.data.identity import among, identities, shared_images
from obj2seq.tasks.reader import Dataset
from obj2seq.tasks.table import Table

MOST_LISTED = 50_000
"""A run on more images than this lists only those that it held out, so that its checkpoint stays small."""

_UNLISTED = "some images that are not listed"


def fingerprint(table: Table) -> str:
    """Changes with a table's labels and file names, but not with the folder that it lies in."""
    names = [category.name for category in table.categories]
    names += [re.split(r"[/\\]", table.paths[image])[-1] for image in range(len(table))]
    checksum = zlib.crc32(ascii(names).encode())
    columns = (table.tags, table.provenance, *(table.columns[key] for key in sorted(table.columns)))
    arrays = (table.sizes, table.listed, table.starts, table.category, table.box, table.crowd)
    for array in (*arrays, *(column.content for column in columns)):
        checksum = zlib.crc32(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data, checksum)
    return f"{len(table):,} images with the checksum {checksum:08x}"


@dataclass(frozen=True)
class History:
    """The two members of a checkpoint that have these names. Format 1 has only the fingerprints."""

    trained_on: Sequence[str] = ()  # fingerprints of tables, identities of single images, and `_UNLISTED`
    held_out: Sequence[str] = ()  # identities of the images that were validated on and never trained on

    @property
    def trained_images(self) -> list[str]:
        return [entry for entry in self.trained_on if " " not in entry]

    def may_hide(self, table: Table, dataset: Dataset) -> bool:
        """Whether the model may have learned from images of this table that `trained` cannot name."""
        if _UNLISTED not in self.trained_on or next(self._trained_tables(dataset), None) is not None:
            return False
        return not among(table, self.held_out).all()

    def trained(self, table: Table, dataset: Dataset) -> Mask:
        """Which images of a table of `dataset` the model is known to have learned from."""
        trained = among(table, self.trained_images)
        for whole in self._trained_tables(dataset):
            trained |= shared_images(table, whole)
        return trained

    def _trained_tables(self, dataset: Dataset) -> Iterator[Table]:
        """What training may have made of a data set, where a fingerprint shows that it did."""
        table = dataset.splits.get("train", next(iter(dataset.splits.values())))
        by_count = {entry.split()[0] for entry in self.trained_on if " " in entry}
        if not by_count:
            return
        if f"{len(table):,}" in by_count and fingerprint(table) in self.trained_on:
            yield table
        elif len(table) > 1 and f"{len(kept := np.flatnonzero(~last_images(table))):,}" in by_count:
            rest = table.take(kept)
            if fingerprint(rest) in self.trained_on:
                yield rest

    def divide(self, table: Table, dataset: Dataset) -> tuple[Mask, Mask]:
        """Of a table that training would have split: the images that were trained on, and those held out."""
        trained = self.trained(table, dataset)
        held = among(table, self.held_out) & ~trained
        # Without a full list of the trained images, each is taken to be either the one or the other.
        if held.any() and (_UNLISTED in self.trained_on or not self.trained_images):
            return ~held, held
        if trained.any() and not self.trained_images:
            return trained, ~trained
        return trained, held

    def after_run(self, train: Sequence[Table], val: Sequence[Table]) -> "History":
        """The history of the model once it has also been trained and validated on these tables."""
        trained_on = [*self.trained_on, *map(fingerprint, train)]
        held_out = [*self.held_out, *(identity for table in val for identity in identities(table))]
        is_listed = sum(map(len, train)) <= MOST_LISTED
        spoilt = set(self.trained_images)
        for table in train:
            own = identities(table if is_listed else table.take(np.flatnonzero(among(table, held_out))))
            trained_on += own if is_listed else [_UNLISTED]
            spoilt.update(own)
        held_out = [identity for identity in held_out if identity not in spoilt]
        return History(list(dict.fromkeys(trained_on)), list(dict.fromkeys(held_out)))
