"""Data loaders over training samples: one epoch at a time, or the steps of a whole run."""

import itertools
import multiprocessing
import os
import pickle
import signal
import sys
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import DataLoader, Dataset, Sampler, get_worker_info

from obj2seq.data.collation import Sample
from obj2seq.data.samples import TrainingData
from obj2seq.tasks.errors import UserError
from obj2seq.tasks.objects import Batch


def start_method() -> str:
    """How workers are started: by fork on Linux, which copies no data, unless the program chose spawn."""
    can_fork = sys.platform == "linux" and multiprocessing.get_start_method(allow_none=True) != "spawn"
    return "fork" if can_fork else "spawn"


@dataclass(frozen=True)
class _ThroughPipe:
    """Arrives in the training process as the batch itself, without using shared memory."""

    batch: Batch

    def __reduce__(self) -> tuple[Any, ...]:
        return pickle.loads, (pickle.dumps(self.batch),)


class _Sender:
    """Readies a worker's batches for their way to the training process. Each worker has its own copy.

    torch moves a batch to shared memory in a thread that drops it if there is no room, and training then
    hangs. Moved here, the failure can be caught, and the batch takes the pipe. Docker gives only 64 MB.
    """

    def __init__(self) -> None:
        self._has_room = True

    def __call__(self, batch: Batch) -> Any:
        if get_worker_info() is None:
            return batch
        if self._has_room:
            try:
                return batch.map(torch.Tensor.share_memory_)
            except RuntimeError:
                self._has_room = False  # It is not tried again, since each failure leaves a file behind.
        return _ThroughPipe(batch)


def _leave_signals_to_parent(worker: int) -> None:
    """Ctrl-C and job schedulers signal all processes, but training needs its workers until it has saved."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    parent = multiprocessing.parent_process()
    if parent is None or not hasattr(signal, "sigwaitinfo"):
        return

    def wait_for_parent() -> None:
        while signal.sigwaitinfo({signal.SIGTERM}).si_pid != parent.pid:
            pass
        os._exit(0)

    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
    threading.Thread(target=wait_for_parent, daemon=True).start()


def _data_loader(dataset: Dataset[Any], workers: int, pin: bool, **options: Any) -> DataLoader[Any]:
    return DataLoader(
        dataset,
        num_workers=workers,
        pin_memory=pin,
        multiprocessing_context=start_method() if workers else None,
        generator=torch.Generator(),  # Or starting it would draw from the network's random numbers.
        **options,
    )


class _EpochSampler(Sampler[int]):
    """Each pass gives the indices of the next epoch's samples."""

    def __init__(self, length: int) -> None:
        self.length, self.epoch = length, 0

    def __len__(self) -> int:
        return self.length

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __iter__(self) -> Iterator[int]:
        # A generator, since a loader with workers asks for an iterator that it never uses.
        start = self.epoch * self.length
        self.epoch += 1
        yield from range(start, start + self.length)


@dataclass(frozen=True)
class _Collate:
    data: TrainingData
    send: _Sender = field(default_factory=_Sender)

    def __call__(self, samples: Sequence[Sample]) -> Any:
        return self.send(self.data.collate(samples))


def epoch_loader(data: TrainingData, batch_size: int, workers: int = 0, pin: bool = False) -> DataLoader[Any]:
    """A loader of `Batch`es. Each pass over it is one epoch, in a new order and augmented anew."""
    data.share_cache(int(os.environ.get("LOCAL_WORLD_SIZE", 1)) * max(workers, 1))
    options = {"sampler": _EpochSampler(len(data)), "collate_fn": _Collate(data)}
    return _data_loader(data, workers, pin, batch_size=batch_size, persistent_workers=workers > 0, **options)


@dataclass(frozen=True)
class _MicroBatches(Dataset[list[Batch] | UserError]):
    """One process's micro-batches of each step."""

    data: TrainingData
    batch_size: int
    parts: list[NDArray[np.int64]]  # their positions in the global batch
    send: _Sender = field(default_factory=_Sender)

    def __getitem__(self, key: tuple[int, bool]) -> list[Batch] | UserError:
        step, late = key
        try:
            batches = [self.data.batch((step * self.batch_size + part).tolist(), late) for part in self.parts]
        except UserError as error:
            return error  # Raised in a worker, it would reach the user inside a traceback.
        return [self.send(batch) for batch in batches]


def _raising_errors(steps: DataLoader[Any]) -> Generator[list[Batch], None, None]:
    for step in steps:
        if isinstance(step, UserError):
            raise step
        yield step


def step_batches(
    data: TrainingData,
    batch_size: int,
    start_step: int = 0,
    rank: int = 0,
    world_size: int = 1,
    accumulation: int = 1,
    workers: int = 0,
    late: Callable[[int], bool] = lambda step: False,
    pin: bool = False,
) -> Generator[list[Batch], None, None]:
    """For each optimiser step from `start_step` on, this process's micro-batches of the global batch.

    All processes get equally many, `accumulation` or fewer so that none is empty, and their sizes differ
    by at most one image. `late(step)` is asked in this process, a few steps ahead if there are workers.
    """
    if batch_size < world_size:
        raise UserError(
            f"train.batch_size is {batch_size}, which leaves some of the {world_size} processes without an "
            f"image. It counts the images of all processes: raise it to {world_size}, or start fewer."
        )
    own = np.array_split(np.arange(batch_size), world_size)[rank]
    parts = np.array_split(own, min(accumulation, batch_size // world_size))
    data.share_cache(world_size * max(workers, 1))
    loader = _data_loader(
        _MicroBatches(data, batch_size, parts),
        workers,
        pin,
        batch_size=None,
        sampler=((step, late(step)) for step in itertools.count(start_step)),
        worker_init_fn=_leave_signals_to_parent,
    )
    return _raising_errors(loader)
