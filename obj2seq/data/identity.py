"""Telling image files apart by their content, so that a copy, a link or a renamed file is the same image."""

import hashlib
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from obj2seq.data.lookalikes import lookalikes
from obj2seq.data.stamps import Stamp, stamp
from obj2seq.tasks.table import Table

_ENDING = 1024  # bytes
_CHUNK = 1 << 20


def _paths(table: Table) -> list[str]:
    return [table.paths[image] for image in range(len(table))]


def _size(path: str) -> int:
    _, _, size, _ = stamp(path)
    return size


def _ending(path: str) -> int:
    """Stands for a file's last bytes, which tell most files of one size apart."""
    try:
        with Path(path).open("rb") as file:
            file.seek(max(_size(path) - _ENDING, 0))
            return hash(file.read())
    except OSError:
        return hash(path)


@lru_cache(maxsize=1 << 16)
def _digest(path: str, stamped: Stamp) -> str:
    """`stamped` is there so that a file is read again once it has changed."""
    digest = hashlib.sha256()
    try:
        with Path(path).open("rb") as file:
            while chunk := file.read(_CHUNK):
                digest.update(chunk)
    except OSError:  # Reading the data names such a file. Until then it equals only itself.
        digest.update(ascii(path).encode())
    return digest.hexdigest()[:12]


def identity(path: str) -> str:
    """Stands for a file's content."""
    return f"{_size(path)}-{_digest(path, stamp(path))}"


def identities(table: Table) -> list[str]:
    """For each image, its file's size and the start of its SHA-256, as `52311-9f86d081884c`."""
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(identity, _paths(table)))


def among(table: Table, wanted: Collection[str]) -> NDArray[np.bool_]:
    """Which images have one of these identities. Only the files of a fitting size are read."""
    if not wanted:
        return np.zeros(len(table), bool)
    wanted = set(wanted)
    sizes = {identity.partition("-")[0] for identity in wanted}
    return np.array([str(_size(path)) in sizes and identity(path) in wanted for path in _paths(table)], bool)


_TESTS: Sequence[Callable[[str], Hashable]] = (_size, _ending, identity)
"""Ways to tell two files apart, the cheapest first. Each is used only on the files that are still alike."""


def shared_images(table: Table, other: Table) -> NDArray[np.bool_]:
    """Which images of `table` are also in `other`, under any name, and perhaps resized or saved again."""
    paths = _paths(table)
    ours, theirs = set(paths), set(_paths(other))
    same_path = ours & theirs
    ours -= same_path
    for test in _TESTS:
        our_results = {path: test(path) for path in ours}
        their_results = {path: test(path) for path in theirs} if ours else {}
        common = set(our_results.values()) & set(their_results.values())
        ours = {path for path, result in our_results.items() if result in common}
        theirs = {path for path, result in their_results.items() if result in common}
    shared = np.array([path in ours or path in same_path for path in paths], bool)
    if not shared.all():
        shared[[image for image, _ in lookalikes(table, other)]] = True
    return shared


def first_copies(table: Table) -> NDArray[np.int64]:
    """For each image, the position of the first one that is the same picture, which is mostly its own."""
    paths = _paths(table)
    alike: dict[int, Hashable] = dict.fromkeys(range(len(paths)))
    for test in _TESTS:
        results = {image: (before, test(paths[image])) for image, before in alike.items()}
        counts = Counter(results.values())
        alike = {image: result for image, result in results.items() if counts[result] > 1}
    first = np.arange(len(paths))
    first_with: dict[Hashable, int] = {}
    for image, result in alike.items():
        first[image] = first_with.setdefault(result, image)
    for pair in lookalikes(table, table):
        earlier, later = sorted(first[list(pair)])
        first[first == later] = earlier
    return first
