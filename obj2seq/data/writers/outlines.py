"""Masks as polygons, which are all that YOLO and some labelling tools take."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from pycocotools import mask as masks

from obj2seq.tasks.run_lengths import checked_counts

Ring = NDArray[np.float64]  # [points, 2]
Segmentation = list[list[float]] | dict[str, Any]


def _band(mask: dict[str, Any], size: tuple[int, int]) -> tuple[NDArray[np.bool_], int, int]:
    """The pixels of the rows and columns that a run-length mask touches, and their x and y in the image."""
    counts, height = checked_counts(mask, size), size[1]
    ends = counts.cumsum()
    starts, ends = (ends - counts)[1::2], ends[1::2]
    if not (ends > starts).any():
        return np.zeros((0, 0), bool), 0, 0
    left, right = int(starts[0]) // height, -(-int(ends[-1]) // height)
    edges = np.column_stack([starts, ends]).ravel() - left * height
    runs = np.diff(edges, prepend=0, append=(right - left) * height)
    pixels = np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(-1, height).T
    rows = np.flatnonzero(pixels.any(1))
    return pixels[rows[0] : rows[-1] + 1], left, int(rows[0])


def _corners(ring: Ring) -> Ring:
    """A ring without the points that lie on a straight line between their neighbours."""
    before, after = ring - np.roll(ring, 1, 0), np.roll(ring, -1, 0) - ring
    return ring[before[:, 0] * after[:, 1] != before[:, 1] * after[:, 0]]


def _joined(rings: list[Ring]) -> Ring:
    """One ring that runs around them all. It reaches each by a bridge of no width, which covers no pixel."""
    from scipy.spatial import KDTree

    first, *others = rings
    tree, detours = KDTree(first), []
    for ring in others:
        distances, nearest = tree.query(ring)
        start = int(distances.argmin())
        anchor = int(nearest[start])
        detours.append((anchor, np.concatenate([ring[start:], ring[: start + 1], first[anchor, None]])))
    parts, done = [], 0
    for anchor, detour in sorted(detours, key=lambda pair: pair[0]):
        parts += [first[done : anchor + 1], detour]
        done = anchor + 1
    return np.concatenate([*parts, first[done:]])


def _parts(mask: dict[str, Any], size: tuple[int, int]) -> list[list[Ring]]:
    """For each part of a run-length mask, its outline and then those of its holes."""
    from contourpy import FillType, contour_generator

    pixels, left, top = _band(mask, size)
    if not pixels.size:
        return []
    generator = contour_generator(z=np.pad(pixels, 1).astype(float), fill_type=FillType.OuterOffset)
    points_of_parts, offsets_of_parts = generator.filled(0.5, 2)[:2]
    corner = np.array([left, top]) - 0.5  # The grid counts pixels' centres, from the padding.
    return [
        [_corners(ring[:-1]) + corner for ring in np.split(np.asarray(points), np.asarray(offsets)[1:-1])]
        for points, offsets in zip(points_of_parts, offsets_of_parts, strict=True)
    ]


def polygons(mask: dict[str, Any], size: tuple[int, int]) -> list[list[float]]:
    """Polygons that cover the same pixels as a run-length mask, in an image of this width and height."""
    return [_joined(rings).ravel().tolist() for rings in _parts(mask, size)]


def one_polygon(segmentation: Segmentation, size: tuple[int, int]) -> list[float]:
    """One polygon that covers the same pixels. Empty if there are none."""
    if isinstance(segmentation, list):
        if len(segmentation) == 1:
            return segmentation[0]
        # Parts may overlap, so they are joined as pixels. The library walks along them, hence the limit.
        limit = 2 * max(size)
        parts = [np.clip(part, -limit, limit).astype(float).tolist() for part in segmentation]
        segmentation = masks.merge(masks.frPyObjects(parts, size[1], size[0]))
    assert isinstance(segmentation, dict)
    rings = [ring for part in _parts(segmentation, size) for ring in part]
    return _joined(sorted(rings, key=len, reverse=True)).ravel().tolist() if rings else []


def area(segmentation: Segmentation) -> float:
    """In pixels."""
    if isinstance(segmentation, dict):
        height, width = segmentation["size"]
        return float(checked_counts(segmentation, (width, height))[1::2].sum())
    total = 0.0
    for polygon in segmentation:
        x, y = np.reshape(polygon, (-1, 2)).T
        total += abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2
    return float(total)
