"""Recognising what Obj2Seq itself wrote, which may lie among a data set's files under any name."""

import os
import re
from pathlib import Path

from obj2seq.data.images import is_image
from obj2seq.engine import outputs
from obj2seq.engine.marks import is_our_drawing

_OUTPUTS = [output.start for output in vars(outputs).values() if isinstance(output, outputs.Output)]
_FOLDER_MARKS = {
    "run.json": rb'\{\s*"command": \{.*"scores": ',
    "config.json": rb'\{\s*"format": "obj2seq"',
}
"""The file that makes a folder a run or a checkpoint, and how that file starts."""
_ANNOTATIONS = (".json", ".xml", ".txt", ".csv", ".tsv")
_START = 2**16
_DEEPEST = 16


def _starts_as(path: str | Path, patterns: list[bytes]) -> bool:
    if not Path(path).is_file():
        return False
    try:
        with Path(path).open("rb") as file:
            start = file.read(_START)
    except OSError:
        return False
    return any(re.match(pattern, start, re.DOTALL) for pattern in patterns)


def is_own_file(path: str | Path) -> bool:
    """Whether it is a drawing, a report, or a file of predictions, scores or settings that we wrote."""
    return is_our_drawing(path) or _starts_as(path, [*_OUTPUTS, *_FOLDER_MARKS.values()])


def _count_own(folder: Path, depth: int, in_run: bool) -> int | None:
    """How many of our outputs lie in and below a folder; None as soon as anything of the user's is seen."""
    in_run = in_run or any(_starts_as(folder / name, [start]) for name, start in _FOLDER_MARKS.items())
    count = 0
    with os.scandir(folder) as entries:
        for entry in entries:
            name = entry.name.lower()
            if name.startswith(".") or name in ("thumbs.db", "desktop.ini"):
                continue
            if entry.is_dir(follow_symlinks=False) and depth < _DEEPEST:
                found = _count_own(Path(entry.path), depth + 1, in_run)
            else:
                # A run's weights and logs carry no mark, but a checkpoint may also be saved among the data.
                could_be_data = is_image(name) or name.endswith(_ANNOTATIONS) or entry.is_symlink()
                found = 1 if (in_run and not could_be_data) or is_own_file(entry.path) else None
            if found is None:
                return None
            count += found
    return count


def is_own_folder(folder: Path) -> bool:
    """Whether it holds runs, checkpoints or other outputs of ours, and nothing else."""
    try:
        return bool(_count_own(folder, 0, in_run=False))
    except OSError:
        return False
