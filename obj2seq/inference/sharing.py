"""Dividing the files of one `predict` command among processes."""

import math
from collections.abc import Mapping, Sequence
from itertools import count, groupby
from pathlib import Path

from obj2seq.inference.video import is_video

_MOST_IMAGES = 256  # in a block. A round's results wait in memory until all processes have finished it.


def blocks_of(files: Sequence[Path], processes: int) -> list[list[Path]]:
    """The files in order, cut into runs of images and single videos. The processes take them in turn."""
    size = min(math.ceil(len(files) / processes), _MOST_IMAGES)
    blocks = []
    for are_videos, group in groupby(files, is_video):
        run, step = list(group), 1 if are_videos else size
        blocks += [run[start : start + step] for start in range(0, len(run), step)]
    return blocks


def drawing_names(files: Mapping[Path, Path]) -> dict[Path, Path]:
    """For each file a name for its drawing that no other has, so that processes need not ask each other."""
    names: dict[Path, Path] = {}
    taken: set[str] = set()  # in lower case, since many file systems take A.jpg and a.jpg for one file
    numbers: dict[str, count[int]] = {}
    for file, name in files.items():
        suffix = ".mp4" if is_video(file) else ".png" if file.suffix.lower() == ".png" else ".jpg"
        wanted = free = name.parent / f"{name.stem}{suffix}"
        while str(free).lower() in taken:
            number = next(numbers.setdefault(str(wanted).lower(), count(2)))
            free = wanted.with_stem(f"{wanted.stem}-{number}")
        taken.add(str(free).lower())
        names[file] = free
    return names
