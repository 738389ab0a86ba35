"""What can go wrong in a long run: signals, numbers that are not finite, and a lack of memory."""

import signal
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from types import FrameType

import torch

from obj2seq.engine.processes import Processes
from obj2seq.tasks.errors import UserError
from obj2seq.training.learner import Outcome

MAX_STREAK = 10
"""This many skipped steps in a row stop a run."""


@dataclass
class Interruption:
    """Ctrl-C or SIGTERM, noted for the moment at which all processes can save and stop together."""

    number: int = 0

    def __bool__(self) -> bool:
        return self.number != 0

    def note(self, number: int, frame: FrameType | None) -> None:
        if number == self.number == signal.SIGINT:
            raise KeyboardInterrupt  # The user will not wait; the earlier save stands.
        self.number = number

    def exception(self) -> BaseException:
        return KeyboardInterrupt() if self.number == signal.SIGINT else SystemExit(128 + signal.SIGTERM)


@contextmanager
def deferred_signals() -> Iterator[Interruption]:
    interruption = Interruption()
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, interruption.note) for number in numbers}
    try:
        yield interruption
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def suspects(outcome: Outcome, processes: Processes) -> tuple[list[str], bool]:
    """Of a skipped step: the images that may have caused it, and whether a loss was at fault."""
    own = [(bool(loss.isfinite()), names) for loss, names in zip(outcome.losses, outcome.names, strict=True)]
    parts: Sequence[tuple[bool, list[str]]] = [part for parts in processes.gather(own) for part in parts]
    guilty = [name for finite, names in parts if not finite for name in names]
    return guilty or [name for _, names in parts for name in names], bool(guilty)


@contextmanager
def memory_advice(images: int, accumulation: int) -> Iterator[None]:
    """`images` is the size of a micro-batch."""
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if "shared memory" in str(error):
            raise UserError(
                "The loader's processes are out of shared memory. Repeat the command with fewer, as in "
                "`--set train.workers=0`, or enlarge /dev/shm (in Docker, with --shm-size=4g)."
            ) from error
        texts = ("out of memory", "can't allocate memory", "not enough memory", "bad_alloc")
        if not isinstance(error, MemoryError | torch.OutOfMemoryError) and not any(
            t in str(error) for t in texts
        ):
            raise
        fewer = (
            f"Repeat the command with `--set train.accumulation={2 * accumulation}`: the run goes on with "
            "the same batches, in smaller parts. Or start"
            if images > 1
            else "Start"
        )
        raise UserError(
            f"Out of memory with {images} image{'s' * (images > 1)} at a time. {fewer} a run with a smaller "
            "`--set input.size=N` or a smaller --model."
        ) from error
