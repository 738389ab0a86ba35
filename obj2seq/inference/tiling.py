"""Finding small objects in a large image: cutting it into overlapping tiles, and merging what they show."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from obj2seq.tasks import geometry
from obj2seq.tasks.errors import UserError
from obj2seq.tasks.objects import Objects

Window = tuple[int, int, int, int]
"""x0, y0, x1, y1 in the image's pixels."""

MAX_TILES = 10_000
_OVERLAP = 0.25  # of a tile's side, at least
_EDGE = 0.01  # a box this near a tile's edge, in tile sides, may have been cut by it
_SAME = 0.5  # the IoU above which two windows show the same object


def _starts(length: int, tile: int) -> list[int]:
    steps = math.ceil(max(length - tile, 0) / (tile * (1 - _OVERLAP)))
    return [round((length - tile) * step / steps) for step in range(steps + 1)] if steps else [0]


def windows(size: tuple[int, int], tile: int | None) -> list[Window]:
    """The whole image, which shows the large objects, and then its tiles."""
    width, height = size
    whole = (0, 0, width, height)
    if tile is None or max(size) <= tile:
        return [whole]
    columns, rows = _starts(width, tile), _starts(height, tile)
    if len(columns) * len(rows) > MAX_TILES:
        raise UserError(
            f"--tile {tile} cuts {width} x {height} pixels into {len(columns) * len(rows):,} tiles, "
            f"past the limit of {MAX_TILES:,}. Use larger tiles."
        )
    return [whole, *((x, y, min(x + tile, width), min(y + tile, height)) for y in rows for x in columns)]


def _is_cut(box: Tensor, window: Tensor, whole: Tensor) -> Tensor:
    """Whether each box touches an edge of its window that is not the image's own."""
    margin = _EDGE * (window[2:] - window[:2]).max()
    inside = torch.cat([box[:, :2] - window[:2], window[2:] - box[:, 2:]], 1)
    return ((inside <= margin) & (window != whole)).any(1)


def merge(found: Sequence[Objects], shown: Sequence[Window]) -> Objects:
    """One list of objects, by falling score, from those of each of `windows`, in the image's pixels.

    Two sightings are one object if they agree on the part of the image that both windows show. An uncut
    one is kept before a cut one, then the higher score. A window never suppresses its own objects.
    """
    frames = torch.tensor(shown, dtype=torch.float32)
    objects = Objects.join(found)
    cut = torch.cat([_is_cut(part.box, frame, frames[0]) for part, frame in zip(found, frames, strict=True)])
    rank = objects.score - cut.float()
    rows = torch.arange(len(objects)).split([len(part) for part in found])

    # Only windows that overlap are compared, so the work grows with the image's area and no faster.
    duplicates: list[list[int]] = [[] for _ in range(len(objects))]
    for first, frame in enumerate(frames):
        shared = geometry.clip(frames, frame)
        for second in (geometry.area(shared[first + 1 :]) > 0).nonzero()[:, 0].add(first + 1).tolist():
            a, b = rows[first], rows[second]
            seen = (
                geometry.clip(objects.box[a], shared[second]),
                geometry.clip(objects.box[b], shared[second]),
            )
            same = geometry.iou(seen[0][:, None], seen[1][None]) > _SAME
            i, j = (same & (objects.classes[a, None] == objects.classes[b])).nonzero().T
            for one, other in zip(a[i].tolist(), b[j].tolist(), strict=True):
                duplicates[one].append(other)
                duplicates[other].append(one)

    kept = np.zeros(len(objects), bool)
    for row in rank.argsort(descending=True, stable=True).tolist():
        kept[row] = not kept[duplicates[row]].any()
    objects = objects[torch.from_numpy(kept)]
    return objects[objects.score.argsort(descending=True, stable=True)]
