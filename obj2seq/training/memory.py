"""Advice for a run that is out of memory."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from obj2seq.tasks.errors import UserError

_WORDINGS = ("out of memory", "can't allocate memory", "not enough memory", "bad_alloc")


def _is_out_of_memory(error: Exception) -> bool:
    if isinstance(error, MemoryError | torch.OutOfMemoryError):
        return True
    return any(wording in str(error) for wording in _WORDINGS)


@contextmanager
def memory_advice(images: int, accumulation: int) -> Iterator[None]:
    """`images` is the size of a micro-batch."""
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if not _is_out_of_memory(error):
            raise
        advice = "Start"
        if images > 1:
            advice = (
                f"Repeat the command with `--set train.accumulation={2 * accumulation}`: the run goes on "
                "with the same batches, in smaller parts. Or start"
            )
        raise UserError(
            f"Out of memory with {images} image{'s' * (images > 1)} at a time. {advice} a run with a smaller "
            "`--set input.size=N` or a smaller --model."
        ) from error
