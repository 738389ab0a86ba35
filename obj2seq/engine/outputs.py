"""Writing the files that commands are asked for, without harming any other."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from obj2seq.engine.locks import sole_writer
from obj2seq.tasks.errors import UserError

_PATIENCE = 0.5
"""Seconds to wait for another command, which may only be checking the same file."""


@dataclass(frozen=True)
class Output:
    """A sort of file that we write. It replaces an earlier one of its sort, and nothing else."""

    what: str
    start: bytes  # a pattern that the first 64 KB of such a file match

    def check(self, path: str | Path) -> Path:
        """Refuse `path` before the work is done if it could not be written afterwards."""
        path = Path(path).expanduser()
        with os_errors(path):
            if path.is_dir():
                raise UserError(f"{path}: is a folder. Name a file for the {self.what}.")
            if is_stream(path):
                return path
            if path.is_file():
                with path.open("rb") as file:
                    start = file.read(2**16)
                if start and not re.match(self.start, start, re.DOTALL):
                    raise UserError(
                        f"{path}: exists, and holds no earlier {self.what} of ours. "
                        "Choose another name, or remove the file."
                    )
            path.parent.mkdir(parents=True, exist_ok=True)
            with sole_writer(path.resolve(), _PATIENCE):
                if not _partial(path).exists():
                    _partial(path).touch()
                    _partial(path).unlink()
        return path

    @contextmanager
    def writing(self, path: str | Path) -> Iterator[Path]:
        """A file to fill, which takes the place of `path` at the end. After a failure it keeps its name.

        Meanwhile, any other command that wants to write `path` is refused.
        """
        path = self.check(path)
        with os_errors(path):
            if is_stream(path):
                yield path
                return
            partial = _partial(path)
            with sole_writer(path.resolve(), _PATIENCE):
                try:
                    yield partial
                    partial.replace(path.resolve())
                finally:
                    if partial.exists() and not partial.stat().st_size:
                        partial.unlink()

    def write_json(self, path: str | Path, content: Any, indent: int | None = 2) -> None:
        with self.writing(path) as file:
            file.write_text(json.dumps(content, indent=indent) + "\n", encoding="utf-8")


PREDICTIONS = Output("predictions", rb'\{"image": [^\n]*, "height": \d+, "labels": \{')
SCORES = Output("scores", rb'\{(\s*+"[^"]*+": \{(\s*+"[^"]*+": [-+.e\d]++,?)++\s*+\},?)*+\s*+\}\s*+$')
DATA_SUMMARY = Output("summary", rb'\{\s+"splits": \{(\},\s+"problems"|\s+"[^"]*": \{\s+"images": \d)')
COCO_RESULTS = Output("results", rb'\[(\]|\{"image_id": )')
REPORT = Output("report", rb"\s*<!doctype html>.{0,200}<meta name=.generator. content=.Obj2Seq")
REVIEW_LIST = Output("list of images to review", rb"image,expected_corrections,")
ONNX_MODEL = Output("export", rb"\x08.\x12\x07obj2seq")


def is_stream(path: Path) -> bool:
    """Whether it is a pipe, a terminal or the like, which is written to and never replaced."""
    return path.exists() and (not path.is_file() or path.parent.as_posix() in ("/dev", "/dev/fd"))


def _partial(path: Path) -> Path:
    target = path.resolve()
    return target.with_name(f"{target.name}.partial")


@contextmanager
def os_errors(path: Path) -> Iterator[None]:
    """Report a failure to write `path` as something that the user can fix."""
    try:
        yield
    except OSError as error:
        is_file = isinstance(error, FileExistsError | NotADirectoryError)
        reason = "a file stands where a folder is needed" if is_file else error.strerror or error
        raise UserError(f"{path}: cannot be written: {reason}. Choose another place.") from error
