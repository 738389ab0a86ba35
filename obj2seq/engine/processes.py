"""The processes of a command, as a launcher starts them, and what they tell each other."""

import atexit
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import cached_property
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from obj2seq.engine.device import choose_device, choose_precision, choose_training_precision
from obj2seq.engine.interfaces import reachable_interface
from obj2seq.engine.launcher import is_launched, is_set, launch_options
from obj2seq.engine.terminal import note
from obj2seq.tasks.errors import UserError

_MIXED = {torch.float32: "no", torch.bfloat16: "bf16", torch.float16: "fp16"}
_PATIENCE = timedelta(hours=2)  # One process may be downloading or scoring. A dead one is noticed at once.


class Processes:
    """This process among all. Every method but `note` has to be called by all of them, in the same order."""

    def __init__(self, device: str | None = None, precision: str = "auto", training: bool = False) -> None:
        self.launch = launch_options()
        self.device = choose_device("cpu" if is_set("ACCELERATE_USE_CPU") else device)
        asked = self.launch.precision or "auto" if precision == "auto" else precision
        self.dtype = (choose_training_precision if training else choose_precision)(asked, self.device)
        self.rank, self.count = 0, 1
        self._hosts: Any = None
        if is_launched():
            self._join()
        self.is_main = self.rank == 0
        if self.device.type == "cuda" and self.device.index is not None:
            torch.cuda.set_device(self.device)
        if self.launch.precision not in (None, asked.lower()):
            self.note(f"--precision {asked} takes the place of the launcher's --mixed_precision.")

    def _join(self) -> None:
        with reachable_interface():
            self.rank, self.count = self.accelerator.process_index, self.accelerator.num_processes
        if (self.launch.processes or 1) > self.count:
            raise UserError(
                f"accelerate launch --num_processes {self.launch.processes} started only {self.count}. "
                "Add --multi_gpu. On a CPU, also leave out --cpu and set ACCELERATE_USE_CPU=true."
            )
        if self.count > 1:
            # Small messages go from host to host, so that they never wait for a GPU.
            self._hosts = dist.new_group(backend="gloo", timeout=_PATIENCE)
            if self.device.type != "cpu":
                self.device = self.accelerator.device

    @cached_property
    def accelerator(self) -> Any:
        """Accelerate's `Accelerator`. A lone process that does not train never imports it."""
        from accelerate import Accelerator, DistributedDataParallelKwargs, InitProcessGroupKwargs
        from accelerate.state import AcceleratorState
        from accelerate.utils import TorchDynamoPlugin

        handlers = [DistributedDataParallelKwargs(gradient_as_bucket_view=True)]
        local = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        if self.device.type == "cuda" and local > torch.cuda.device_count():
            handlers.append(InitProcessGroupKwargs(backend="gloo"))  # NCCL refuses to share a GPU.
        # Accelerate remembers the first run's device and precision, and would refuse others in this program.
        AcceleratorState._reset_state(reset_partial_state=True)
        return Accelerator(
            cpu=self.device.type == "cpu",
            device_placement=False,  # Alone, it would take the first GPU whatever --device says.
            mixed_precision=_MIXED[self.dtype],
            dynamo_plugin=TorchDynamoPlugin(backend="no"),  # Training compiles only the fixed shapes.
            kwargs_handlers=handlers,
        )

    def note(self, message: str) -> None:
        """Tell the user something once, however many processes there are."""
        if self.is_main:
            note(message)

    def sum(self, tensor: Tensor) -> Tensor:
        """Add a tensor up over the processes, in place."""
        if self.count > 1:
            dist.all_reduce(tensor, group=self._hosts if tensor.is_cpu else None)
        return tensor

    def gather[Value](self, value: Value) -> list[Value]:
        """Every process's value, in their order."""
        values = [value] * self.count
        if self.count > 1:
            dist.all_gather_object(values, value, group=self._hosts)
        return values

    def from_main[Value](self, work: Callable[[], Value]) -> Value:
        """Do `work` in the main process alone. All get its result, or its `UserError`."""
        if self.count == 1:
            return work()
        outcome: list[Any] = [None]
        if self.is_main:
            try:
                outcome = [work()]
            except UserError as error:
                outcome = [error]
        dist.broadcast_object_list(outcome, 0, group=self._hosts)
        if isinstance(outcome[0], UserError):
            raise outcome[0]
        return outcome[0]

    def main_first[Value](self, work: Callable[[], Value]) -> Value:
        """Do `work` everywhere, but in the main process first: the others find its downloads and caches."""
        done: list[Value] = []
        self.from_main(lambda: done.append(work()))
        return done[0] if done else work()


@contextmanager
def joined(device: str | None, precision: str, training: bool = False) -> Iterator[Processes]:
    """After a failure nothing waits for the others: the launcher ends them once this process is gone."""
    atexit.unregister(_leave)
    yield Processes(device, precision, training)
    atexit.register(_leave)


def _leave() -> None:
    if dist.is_available() and dist.is_initialized():
        dist.destroy_process_group()
