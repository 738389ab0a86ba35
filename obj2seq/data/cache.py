"""The cache of data sets that were read. It holds JSON and plain arrays, so loading it runs nothing."""

import hashlib
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, fields
from importlib.util import find_spec
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

import msgspec
import numpy as np
from filelock import FileLock
from numpy.typing import NDArray
from platformdirs import user_cache_path

from obj2seq.data.stamps import Stamp, settled, stamp
from obj2seq.tasks.reader import Dataset, Problem
from obj2seq.tasks.table import Category, Column, Table

SMALLEST = 500
"""Fewer images than this are quick to read again, and are not cached."""
KEPT = 60
"""How many files the cache keeps; those unused for longest go first."""

_READING_CODE = ("data", "engine", "tasks")
_ALIGNMENT = 64


def cache_folder() -> Path:
    """The user's cache folder for Obj2Seq, or that named by OBJ2SEQ_CACHE."""
    return Path(os.environ.get("OBJ2SEQ_CACHE") or user_cache_path("obj2seq"))


def digest(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value)).hexdigest()[:32]


def _file(key: object) -> Path:
    return cache_folder() / "tables" / f"{digest(key)}.cache"


def _version(stamps: Sequence[Stamp] = ()) -> str:
    """Stands for these stamps and for our own code, since an upgrade may read the same files differently."""
    package = Path(__file__).parents[1]
    code = [file for folder in _READING_CODE for file in sorted((package / folder).rglob("*.py"))]
    # Installing the library for HEIC makes images readable that were not.
    reads_heic = find_spec("pillow_heif") is not None
    return digest([stamps, [stamp(str(file)) for file in code], reads_heic])


def _write(file: Path, parts: Iterable[Any]) -> None:
    """Write atomically. A cache that cannot be written costs only time, so that is no error."""
    with suppress(OSError):
        file.parent.mkdir(parents=True, exist_ok=True)
        with NamedTemporaryFile(dir=file.parent, suffix=".cache", delete=False) as partial:
            try:
                partial.writelines(parts)
                partial.flush()
                os.fsync(partial.fileno())
                partial.close()
                Path(partial.name).replace(file)
            finally:
                Path(partial.name).unlink(missing_ok=True)
        for old in sorted(file.parent.glob("*.cache"), key=lambda path: stamp(str(path)))[:-KEPT]:
            old.unlink()


def recall[Value](key: object, shape: type[Value]) -> Value | None:
    """What `remember` was given under this key, if it is still there."""
    try:
        version, _, content = _file(key).read_bytes().partition(b"\n")
        return msgspec.json.decode(content, type=shape) if version == _version().encode() else None
    except (OSError, msgspec.DecodeError):
        return None


def remember(key: object, value: object) -> None:
    _write(_file(key), [_version().encode(), b"\n", msgspec.json.encode(value)])


@dataclass(frozen=True)
class _Array:
    """Where an array lies behind the index."""

    dtype: str
    shape: tuple[int, ...]
    start: int
    end: int


@dataclass(frozen=True)
class _Split:
    categories: list[Category]
    members: dict[str, list[_Array]]  # the table's other members: an array, or a column's two
    columns: dict[str, list[_Array]]


@dataclass(frozen=True)
class _Index:
    sources: list[str]
    version: str
    problems: list[Problem]
    splits: dict[str, _Split]


def _save(file: Path, dataset: Dataset, version: str) -> None:
    parts: list[Any] = []
    size = 0

    def place(member: Column | NDArray[Any]) -> Iterator[_Array]:
        nonlocal size
        for array in (member.starts, member.content) if isinstance(member, Column) else (member,):
            yield _Array(array.dtype.str, array.shape, size, size + array.nbytes)
            padding = bytes(-array.nbytes % _ALIGNMENT)
            parts.extend([array.ravel().view(np.uint8), padding])
            size += array.nbytes + len(padding)

    members = [member.name for member in fields(Table) if member.name not in ("categories", "columns")]
    splits = {
        name: _Split(
            table.categories,
            {member: list(place(getattr(table, member))) for member in members},
            {key: list(place(column)) for key, column in table.columns.items()},
        )
        for name, table in dataset.splits.items()
    }
    index = msgspec.json.encode(_Index(dataset.sources, version, dataset.problems, splits))
    _write(file, [index, b" " * (-(len(index) + 1) % _ALIGNMENT), b"\n", *parts])


def _load(file: Path) -> Dataset | None:
    """The cached data set, mapped into memory; None if there is none, or it is stale or damaged."""

    def member(places: Sequence[_Array]) -> Any:
        arrays = [body[at.start : at.end].view(at.dtype).reshape(at.shape) for at in places]
        return Column(*arrays) if len(arrays) == 2 else arrays[0]

    try:
        with file.open("rb") as opened:
            index = msgspec.json.decode(opened.readline(), type=_Index)
            if index.version != _version([stamp(source) for source in index.sources]):
                return None
            body = np.asarray(np.memmap(opened, np.uint8, "c", opened.tell()))
        splits = {
            name: Table(
                categories=split.categories,
                columns={key: member(places) for key, places in split.columns.items()},
                **{key: member(places) for key, places in split.members.items()},
            )
            for name, split in index.splits.items()
        }
    except (OSError, ValueError, TypeError, msgspec.DecodeError):
        return None
    with suppress(OSError):
        os.utime(file)
    return Dataset(splits, index.problems, index.sources)


@contextmanager
def _alone(file: Path) -> Iterator[None]:
    """Let one process read a data set while the others wait for its cache."""
    with ExitStack() as stack:
        with suppress(OSError, NotImplementedError):
            file.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(file.with_name(f"{file.name[:2]}.lock")))
        yield


def cached(key: object, read: Callable[[], Dataset]) -> Dataset:
    """What `read` gives, from the cache as long as none of its sources has changed."""
    file = _file(key)
    with _alone(file):
        if found := _load(file):
            return found
        started = time.time_ns()
        dataset = read()
        if dataset.sources and sum(map(len, dataset.splits.values())) >= SMALLEST:
            stamps = [stamp(source) for source in dataset.sources]
            if all(settled(stamped, started) for stamped in stamps):
                _save(file, dataset, _version(stamps))
                return _load(file) or dataset
        return dataset
