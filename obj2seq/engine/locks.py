"""Keeping two commands from writing one file at the same time."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from obj2seq.tasks.errors import UserError


@contextmanager
def sole_writer(path: Path, patience: float) -> Iterator[None]:
    """Hold the right to write `path`, waiting up to `patience` seconds for another command to give it up.

    The system frees the lock when its process ends, so a killed command blocks nobody.
    """
    lock = FileLock(path.with_name(f".{path.name}.lock"))
    try:
        lock.acquire(timeout=patience)
    except Timeout:
        raise UserError(
            f"{path}: another command is writing it. Wait for that one to end, or choose another name."
        ) from None
    try:
        yield
    finally:
        # Removed while still held, since afterwards it may be another's; filelock never settles for a lock
        # on a removed file. Windows refuses this, and there filelock removes the file itself.
        with suppress(OSError):
            Path(lock.lock_file).unlink()
        lock.release()
