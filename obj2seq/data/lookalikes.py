"""Finding images that are one picture in different bytes, since it was resized or saved again.

Decoding every image would take too long, so only those whose names or labels agree are compared.
"""

import re
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import combinations, product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from obj2seq.data.images import ImageError, read_image
from obj2seq.data.stamps import Stamp, stamp
from obj2seq.tasks.table import Table

Pair = tuple[int, int]

_MOST_ALIKE = 8  # More images than this with one name or the same labels are a numbering, or a still scene.
_NAMES_TRIED = 256  # pairs. If none of them is a copy, equal names mean nothing in this data.
_BOX_PIXELS = 1.5  # by which rounding moves a box
_FARTHEST_BOX = 0.05  # of the image's side
_NEAR_FRAMES = 30

_THUMBNAIL = (32, 32)
_LEAST_CONTRAST = 8.0  # grey levels, as the rest. Near-blank images all look alike.
_MOST_GREY_ERROR, _MOST_MEAN_ERROR = 8.0, 3.0
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_LOSSLESS = (".png", ".bmp", ".tif", ".tiff", ".ppm", ".pgm")

_ENDING = re.compile(r"(_[a-z]{3,4}\.rf\.[0-9a-z]+)*\.[^.]*$")  # Roboflow writes a.jpg as a_jpg.rf.HASH.jpg.
_NUMBERED = re.compile(r"(.*?)(\d+)(\D*)")


class _Image(NamedTuple):
    table: Table
    position: int

    @property
    def path(self) -> str:
        return self.table.paths[self.position]

    @property
    def size(self) -> NDArray[np.int32]:
        return self.table.sizes[self.position]

    @property
    def classes(self) -> set[str]:
        return {self.table.categories[own].name for own in self.table.present(self.position)}

    @property
    def corners(self) -> NDArray[np.float64]:
        """Its boxes' corners in units of its sides, each coordinate sorted on its own."""
        start, end = self.table.starts[self.position : self.position + 2]
        return np.sort(self.table.box[start:end], 0) / np.tile(self.size, 2)


def _stem(path: str) -> str:
    return _ENDING.sub("", path.replace("\\", "/").rpartition("/")[2].lower())


@lru_cache(maxsize=1 << 12)
def _thumbnail(path: str, stamped: Stamp) -> NDArray[np.uint8]:
    """`stamped` is there so that a file is read again once it has changed."""
    picture = read_image(path, (4 * _THUMBNAIL[0], 4 * _THUMBNAIL[1]))
    return np.asarray(picture.resize(_THUMBNAIL, Image.Resampling.BILINEAR))


def _look_alike(one: _Image, other: _Image) -> bool:
    paths, is_resized = (one.path, other.path), not np.array_equal(one.size, other.size)
    most_error = _MOST_GREY_ERROR * (2 if is_resized else 1)  # Crude resizing moves edges.
    try:
        first, second = (_thumbnail(path, stamp(path)).astype(np.float32) for path in paths)
        difference = first - second
        if (
            (first @ _LUMA).std() < _LEAST_CONTRAST
            or np.abs(difference @ _LUMA).max() > most_error
            or np.abs(difference).mean() > _MOST_MEAN_ERROR
        ):
            return False
        # Saving without loss changes no pixel.
        is_lossless = all(path.lower().endswith(_LOSSLESS) for path in paths)
        if is_lossless and not is_resized:
            return read_image(paths[0]).tobytes() == read_image(paths[1]).tobytes()
    except ImageError:  # Reading the data names such a file.
        return False
    return True


def _by_stem(table: Table) -> dict[str, list[int]]:
    images = defaultdict(list)
    for image in range(len(table)):
        images[_stem(table.paths[image])].append(image)
    return images


def _same_names(table: Table, other: Table) -> Iterator[Pair]:
    """The pairs with one stem that agree on which of both tables' classes they show."""
    common = {own.name for own in table.categories} & {own.name for own in other.categories}
    ours = _by_stem(table)
    theirs = ours if other is table else _by_stem(other)
    for stem, images in ours.items():
        if stem not in theirs or max(len(images), len(theirs[stem])) > _MOST_ALIKE:
            continue
        for i, j in combinations(images, 2) if other is table else product(images, theirs[stem]):
            if common.isdisjoint(_Image(table, i).classes ^ _Image(other, j).classes):
                yield i, j


def _label_points(table: Table) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """The images with objects, and for each a point: a number for its objects' classes, and its mean box."""
    counts = np.diff(table.starts)
    images = np.flatnonzero(counts)
    if not len(images):
        return images, np.zeros((0, 5))
    numbers = np.array([zlib.crc32(ascii(own.name).encode()) for own in table.categories], np.float64)
    classes = np.add.reduceat(numbers[table.category], table.starts[images])
    sides = np.tile(table.sizes[images], 2).clip(min=1)
    boxes = np.add.reduceat(table.box, table.starts[images]) / counts[images, None] / sides
    return images, np.nan_to_num(np.column_stack([classes, boxes]), posinf=0, neginf=0)


def _are_near_frames(one: _Image, other: _Image) -> bool:
    """Whether they have one size and type of file, and names that differ only a little in a number."""
    first, second = (_NUMBERED.fullmatch(_stem(own.path)) for own in (one, other))
    types = {own.path.rpartition(".")[2] for own in (one, other)}
    if not (first and second) or len(types) > 1 or not np.array_equal(one.size, other.size):
        return False
    return first.group(1, 3) == second.group(1, 3) and abs(int(first[2]) - int(second[2])) <= _NEAR_FRAMES


def _same_labels(table: Table, other: Table) -> Iterator[Pair]:
    """The pairs with the same objects in the same places, unless they are frames of a video."""
    from scipy.spatial import KDTree

    tables = [table] if other is table else [table, other]
    positions, of_tables = zip(*map(_label_points, tables), strict=True)
    if not all(map(len, positions)):
        return
    images, points, ours = np.concatenate(positions), np.concatenate(of_tables), len(positions[0])
    sides = np.concatenate([own.sizes[at].min(1) for own, at in zip(tables, positions, strict=True)])
    slack = np.minimum(_BOX_PIXELS / sides.clip(min=1), _FARTHEST_BOX)
    # Between two tables, it is enough to look around the images of the smaller one.
    asked = np.arange(ours) if other is table or 2 * ours <= len(points) else np.arange(ours, len(points))
    tree = KDTree(points, balanced_tree=False)
    distance, nearest = tree.query(points[asked], _MOST_ALIKE + 1, p=np.inf, distance_upper_bound=slack.max())
    nearest = nearest.clip(max=len(points) - 1)  # A neighbour that is missing is infinitely far away.
    is_close = distance <= np.maximum(slack[asked, None], slack[nearest])
    rows, columns = np.nonzero(is_close & ~is_close.all(1, keepdims=True) & (nearest != asked[:, None]))
    for a, b in np.unique(np.sort([asked[rows], nearest[rows, columns]], 0), axis=1).T.tolist():
        if other is not table and not a < ours <= b:
            continue
        one, two = _Image(table, int(images[a])), _Image(other, int(images[b]))
        first, second = one.corners, two.corners
        agree = first.shape == second.shape and np.abs(first - second).max() <= max(slack[a], slack[b])
        if agree and not _are_near_frames(one, two):
            yield one.position, two.position


def lookalikes(table: Table, other: Table) -> list[Pair]:
    """Pairs of an image of `table` and one of `other`, which may be the same table, that are one picture.

    Files of equal length are not compared, since they are copies by their bytes or not at all.
    """

    def alike(pairs: Sequence[Pair]) -> list[Pair]:
        images = ((_Image(table, i), _Image(other, j)) for i, j in pairs)
        return [
            (one.position, two.position)
            for one, two in images
            if stamp(one.path)[2] != stamp(two.path)[2] and _look_alike(one, two)
        ]

    by_name = list(_same_names(table, other))
    if not alike(by_name[:: len(by_name) // _NAMES_TRIED + 1]):
        by_name = []
    return alike(sorted({*by_name, *_same_labels(table, other)}))
