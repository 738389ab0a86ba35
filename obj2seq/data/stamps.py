"""Telling whether a file has changed, without reading it."""

import os

Stamp = tuple[int, int, int, int]

_SECOND = 10**9


def stamp(path: str) -> Stamp:
    """What changes when a file is edited or replaced, or a folder's entries are; zeros if it is missing."""
    try:
        status = os.stat(path)  # noqa: PTH116
    except (OSError, ValueError):
        return 0, 0, 0, 0
    return status.st_ctime_ns, status.st_mtime_ns, status.st_size, status.st_ino


def settled(stamped: Stamp, since: int) -> bool:
    """Whether a file last changed so long before the time `since` that any later edit changes its stamp."""
    tick = _SECOND // 50 if stamped[0] % _SECOND else 2 * _SECOND
    return stamped[0] < since - tick
