"""Looking at the headers of many images, and only once at those that do not change."""

import os
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from io import FileIO
from pathlib import Path

from obj2seq.data import cache
from obj2seq.data.images import Header, ImageError, read_header
from obj2seq.data.stamps import Stamp, settled, stamp
from obj2seq.engine.marks import is_our_drawing

MOST_WHOLE, MOST_WHOLE_BYTES = 2500, 256 * 2**20
"""Images that are no more than these together are read from end to end, which takes a few seconds."""

DRAWING = "is a drawing that Obj2Seq made, with labels painted on it. Use the original image."
"""Why a drawing of ours is not read."""

_CHUNK = 256
_THREADS = 8
_SLOW_FILE = 1e-3
"""Seconds. Threads help where a file takes longer, as on a network; on a fast disk they double the time."""
_PAGE = 4096


def _header_or_reason(path: str, whole: bool) -> Header | str:
    try:
        path.encode()
        return DRAWING if is_our_drawing(path) else read_header(path, whole)
    except UnicodeEncodeError:
        return "the file's name is not valid UTF-8. Rename it."
    except ImageError as error:
        return error.reason


def _fetch_ends(paths: Sequence[str]) -> None:
    """Have the disk read each file's first and last page together, rather than one after another."""
    for path in paths if hasattr(os, "posix_fadvise") else ():
        with suppress(OSError, ValueError), FileIO(path) as file:
            for start in {0, max(file.seek(0, os.SEEK_END) - 1, 0) // _PAGE * _PAGE}:
                os.posix_fadvise(file.fileno(), start, _PAGE, os.POSIX_FADV_WILLNEED)


def _read_all(paths: Sequence[str]) -> list[Header | str]:
    whole = len(paths) <= MOST_WHOLE and sum(stamp(path)[2] for path in paths) <= MOST_WHOLE_BYTES
    read = partial(_header_or_reason, whole=whole)
    found: list[Header | str] = []
    for start in range(0, len(paths), _CHUNK):
        began, rest = time.perf_counter(), paths[start + _THREADS : start + _CHUNK]
        found += map(read, paths[start : start + _THREADS])
        if time.perf_counter() - began > _THREADS * _SLOW_FILE:
            with ThreadPoolExecutor(_THREADS) as pool:
                found += pool.map(read, rest)
        else:
            _fetch_ends(rest)
            found += map(read, rest)
    return found


def read_headers(paths: Sequence[str]) -> list[Header | str]:
    """For each image its header, or why it cannot be read."""
    if len(paths) < cache.SMALLEST:
        return _read_all(paths)
    started = time.time_ns()
    key = ["headers", ascii(Path(paths[0]).parent)]
    known = cache.recall(key, dict[str, tuple[Stamp, Header]]) or {}
    stamps = {path: stamp(path) for path in paths}
    changed = [path for path in stamps if path not in known or known[path][0] != stamps[path]]
    fresh = dict(zip(changed, _read_all(changed), strict=True))
    if fresh:
        known |= {
            path: (stamps[path], header)
            for path, header in fresh.items()
            if isinstance(header, Header) and settled(stamps[path], started)
        }
        cache.remember(key, known)
    return [fresh.get(path) or known[path][1] for path in paths]
