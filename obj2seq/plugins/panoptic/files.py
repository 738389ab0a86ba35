"""Reading COCO's panoptic PNG files, in which a pixel's colour is the id of its segment."""

from functools import lru_cache
from pathlib import Path

import numpy as np
from PIL import Image

from obj2seq.plugins.masks.encoding import Integers
from obj2seq.tasks.run_lengths import RunLengths, from_changes

# Pillow reports a damaged file with any of these.
_UNREADABLE = (OSError, SyntaxError, ValueError, Image.DecompressionBombError)


@lru_cache(maxsize=2)
def _segments(file: str, modified: int) -> tuple[tuple[int, int], dict[int, Integers]]:
    """A file's width and height, and the positions down its columns at which each id begins and ends.

    An image's segments are asked for one after another, so the cache spares all but one pass over the pixels.
    """
    with Image.open(file) as picture:
        size = picture.size
        columns = picture.convert("RGBA").transpose(Image.Transpose.TRANSPOSE)
    ids = np.asarray(columns).view("<u4").ravel() & 0xFFFFFF
    edges = np.concatenate([[0], np.flatnonzero(ids[1:] != ids[:-1]) + 1, [len(ids)]])
    runs, run_ids = np.column_stack([edges[:-1], edges[1:]]), ids[edges[:-1]]
    order = run_ids.argsort(kind="stable")
    segment_ids, firsts = np.unique(run_ids[order], return_index=True)
    groups = np.split(runs[order], firsts[1:])
    return size, {int(number): group.ravel() for number, group in zip(segment_ids, groups, strict=True)}


def read_segment(file: str, segment_id: int, size: tuple[int, int]) -> RunLengths:
    """One segment of an image of this width and height. ValueError if the file is damaged or does not fit."""
    try:
        file_size, changes = _segments(file, Path(file).stat().st_mtime_ns)
    except _UNREADABLE as error:
        raise ValueError(f"{file} cannot be read: {error}") from error
    if file_size != size:
        raise ValueError(f"{file} is {file_size} pixels, but its image is {size}")
    return from_changes(changes.get(segment_id, np.zeros(0, np.int64)), size)
