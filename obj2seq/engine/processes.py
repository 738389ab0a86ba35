"""The processes of a run, as Accelerate starts them, and what they tell each other."""

import atexit
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from accelerate import Accelerator, InitProcessGroupKwargs
from accelerate.state import AcceleratorState
from accelerate.utils import parse_flag_from_env
from torch import Tensor

from obj2seq.engine.device import choose_device, choose_precision
from obj2seq.tasks.errors import UserError

Value = TypeVar("Value")

_MIXED = {torch.float32: "no", torch.bfloat16: "bf16", torch.float16: "fp16"}
_PATIENCE = timedelta(hours=2)  # One process may be downloading or scoring. A dead one is noticed at once.


def _accelerator(device: torch.device, dtype: torch.dtype) -> Accelerator:
    if any(parse_flag_from_env(f"ACCELERATE_USE_{name}") for name in ("DEEPSPEED", "FSDP", "MEGATRON_LM")):
        raise UserError("Sharded training is not supported. Start with `accelerate launch --multi_gpu`.")
    if dtype == torch.float16 and device.type == "cpu":
        raise UserError("--precision: training in fp16 needs a GPU. On a CPU, choose bf16 or fp32.")
    local = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    sharing = device.type == "cuda" and local > torch.cuda.device_count()  # which NCCL refuses
    # Accelerate remembers the first run's device and precision, and would refuse others in this program.
    AcceleratorState._reset_state(reset_partial_state=True)
    return Accelerator(
        cpu=device.type == "cpu",
        mixed_precision=_MIXED[dtype],
        kwargs_handlers=[InitProcessGroupKwargs(backend="gloo")] if sharing else None,
    )


class Processes:
    """This process among all. Every method has to be called by all of them, in the same order."""

    def __init__(self, device: str | None = None, precision: str = "auto") -> None:
        chosen = choose_device("cpu" if parse_flag_from_env("ACCELERATE_USE_CPU") else device)
        launched_with = os.environ.get("ACCELERATE_MIXED_PRECISION", "no")
        precision = launched_with if precision == "auto" and launched_with != "no" else precision
        self.dtype = choose_precision(precision, chosen)
        self.accelerator = _accelerator(chosen, self.dtype)
        self.rank: int = self.accelerator.process_index
        self.count: int = self.accelerator.num_processes
        self.is_main = self.rank == 0
        assigned = self.count > 1 and chosen.type != "cpu"
        self.device: torch.device = self.accelerator.device if assigned else chosen
        if self.device.type == "cuda" and self.device.index is not None:
            torch.cuda.set_device(self.device)
        # Small messages go from host to host, so that they never wait for a GPU.
        self.hosts: Any = dist.new_group(backend="gloo", timeout=_PATIENCE) if self.count > 1 else None

    def sum(self, tensor: Tensor) -> Tensor:
        """Add a tensor up over the processes, in place."""
        if self.count > 1:
            dist.all_reduce(tensor, group=self.hosts if tensor.is_cpu else None)
        return tensor

    def gather(self, value: Value) -> list[Value]:
        """Every process's value, in their order."""
        values = [value] * self.count
        if self.count > 1:
            dist.all_gather_object(values, value, group=self.hosts)
        return values

    def from_main(self, work: Callable[[], Value]) -> Value:
        """Do `work` in the main process alone. All get its result, or its `UserError`."""
        if self.count == 1:
            return work()
        outcome: list[Any] = [None]
        if self.is_main:
            try:
                outcome = [work()]
            except UserError as error:
                outcome = [error]
        dist.broadcast_object_list(outcome, 0, group=self.hosts)
        if isinstance(outcome[0], UserError):
            raise outcome[0]
        return outcome[0]

    def main_first(self, work: Callable[[], Value]) -> Value:
        """Do `work` everywhere, but in the main process first: the others find its downloads and caches."""
        done: list[Value] = []
        self.from_main(lambda: done.append(work()))
        return done[0] if done else work()


@contextmanager
def joined(device: str | None, precision: str) -> Iterator[Processes]:
    """After a failure nothing waits for the others: the launcher ends them once this process is gone."""
    atexit.unregister(_leave)
    yield Processes(device, precision)
    atexit.register(_leave)


def _leave() -> None:
    if dist.is_available() and dist.is_initialized():
        dist.destroy_process_group()
