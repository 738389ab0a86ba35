"""One optimiser step, through Accelerate. Nothing here waits for a GPU."""

import hashlib
import math
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass

import torch
from accelerate.utils import TorchDynamoPlugin, patch_environment
from torch import Tensor, nn

from obj2seq.checkpoints.blank import blank_network
from obj2seq.core.divisors import Divisors
from obj2seq.core.network import Network
from obj2seq.engine.processes import Processes
from obj2seq.tasks.errors import UserError
from obj2seq.tasks.objects import Batch
from obj2seq.training.average import WeightAverage
from obj2seq.training.optimizer import create_optimizer
from obj2seq.training.setup import setup_of
from obj2seq.training.sync_norm import ENOUGH_IMAGES, SynchronisedNorms


@dataclass(frozen=True)
class BatchLosses:
    """One micro-batch's share of a step's loss, still on the device."""

    total: Tensor
    terms: dict[str, Tensor]
    images: list[str]  # their files


@dataclass(frozen=True)
class StepOutcome:
    taken: Tensor  # bool, on the device; False if any process's loss or gradient was not finite
    batches: list[BatchLosses]  # of this process


def seed_torch(device: torch.device, *keys: int) -> None:
    """Make torch's random numbers depend on the `keys` alone, so that no run has to store their state."""
    seed = int.from_bytes(hashlib.blake2b(repr(keys).encode(), digest_size=7).digest())
    torch.default_generator.manual_seed(seed)
    if device.type != "cpu":
        torch.get_device_module(device).manual_seed(seed)


def _running_statistics(network: Network) -> dict[str, Tensor]:
    """The buffers of the batch norms that are trained."""
    return {
        f"{name}.{key}": buffer
        for name, module in network.named_modules()
        if isinstance(module, nn.modules.batchnorm._BatchNorm) and module.training
        for key, buffer in module.named_buffers(recurse=False)
    }


class _Snapshot:
    """The values that some small tensors of one type had before a step."""

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        self._vectors = [tensor.view(-1) for tensor in tensors]
        self._before = torch.cat(self._vectors)

    def restore_unless(self, taken: Tensor) -> None:
        values = torch.where(taken, torch.cat(self._vectors), self._before)
        torch._foreach_copy_(self._vectors, list(values.split([len(vector) for vector in self._vectors])))


def _compile_fixed_shapes(network: Network) -> None:
    """As `accelerate launch --dynamo_backend` asks. The other parts see new shapes in every step."""
    plugin = TorchDynamoPlugin()
    if (backend := plugin.backend.value.lower()) == "no":
        return
    if backend not in torch.compiler.list_backends(exclude_tags=()):
        raise UserError(f"--dynamo_backend {backend}: this torch does not have it. Try inductor.")
    mode = {} if plugin.mode == "default" else {"mode": plugin.mode}
    for module in network.fixed_shape_modules():
        module.compile(backend=backend, fullgraph=plugin.fullgraph, dynamic=plugin.dynamic, **mode)


class Trainer:
    """A network from `create_model` on this process's device, with its optimiser and its weight average."""

    def __init__(self, network: Network, processes: Processes, seed: int) -> None:
        self.processes, self.accelerator, self.seed = processes, processes.accelerator, seed
        self.settings = setup_of(network).recipe.train
        self.network = network.to(processes.device).train()
        self.parameters = {name: p for name, p in network.named_parameters() if p.requires_grad}
        self.statistics = _running_statistics(network)
        averaged = {
            name: t for name, t in (self.parameters | self.statistics).items() if t.is_floating_point()
        }
        self.average = WeightAverage(averaged, self.settings.ema)

        precision = "bf16" if processes.dtype == torch.bfloat16 else "fp32"
        self.optimizer = create_optimizer(network, precision=precision)
        self._peak_rates = [group["lr"] for group in self.optimizer.param_groups]
        _compile_fixed_shapes(network)
        # Otherwise DDP is told that the n-th process has the n-th GPU, which is untrue where they share one.
        with patch_environment(accelerate_bypass_device_map="true"):
            self._prepared_network, self._prepared_optimizer = self.accelerator.prepare(
                network, self.optimizer
            )
        if processes.count > 1:
            # Training never reads the running statistics of batch norm, so no step has to send them.
            self._prepared_network.broadcast_buffers = False

        has_few_images = self.settings.batch_size // processes.count < ENOUGH_IMAGES
        self.synchronises_norms = bool(processes.count > 1 and has_few_images and self.statistics)

    def backward(self, step: int, batches: Sequence[Batch], divisors: Divisors) -> list[BatchLosses]:
        """Leave in each parameter the gradient of the whole step's loss, which `divisors` are summed over."""
        accelerator, processes = self.accelerator, self.processes
        # Each batch gives its share of one loss, so the averaging of DDP and of Accelerate is undone.
        weight = processes.count * accelerator.gradient_accumulation_steps
        self.optimizer.zero_grad()
        results = []
        for position, batch in enumerate(batches):
            seed_torch(processes.device, self.seed, step, processes.rank * len(batches) + position)
            is_last = position == len(batches) - 1
            with nullcontext() if is_last else accelerator.no_sync(self._prepared_network):
                with SynchronisedNorms(processes) if self.synchronises_norms else nullcontext():
                    losses = self._prepared_network(batch, divisors)
                total = losses.total.detach()
                # A loss that is not finite makes its gradient NaN, which tells every process to skip.
                accelerator.backward(losses.total * (weight + 0 * total))
            results.append(BatchLosses(total, losses.terms, batch.names))
        for parameter in self.parameters.values():
            if parameter.grad is None:  # Under DDP it gets zeros, and one process has to step as several do.
                parameter.grad = torch.zeros_like(parameter)
        return results

    def step(self, step: int, batches: Sequence[Batch], divisors: Divisors, lr_factor: float) -> StepOutcome:
        """Learn from this process's micro-batches. Where anything is not finite, nothing changes."""
        by_type = [
            [tensor for tensor in self.statistics.values() if tensor.is_floating_point() == is_float]
            for is_float in (True, False)
        ]
        snapshots = [_Snapshot(tensors) for tensors in by_type if tensors]
        results = self.backward(step, batches, divisors)
        norm = self.accelerator.clip_grad_norm_(self.parameters.values(), self.settings.clip or math.inf)
        taken = norm.isfinite()

        for group, peak in zip(self.optimizer.param_groups, self._peak_rates, strict=True):
            group["lr"] = peak * lr_factor
        if self.accelerator.scaler is None:  # A scaler sets this itself.
            self.optimizer.found_inf = (~taken).float()  # type: ignore[attr-defined]
        self._prepared_optimizer.step()
        for snapshot in snapshots:
            snapshot.restore_unless(taken)
        self.average.update(step, taken)
        return StepOutcome(taken, results)

    def averaged_network(self) -> Network:
        """A copy on the CPU with the averaged weights, the same in all processes, which all have to call."""
        weights = self.network.state_dict() | self.average.tensors
        weights |= self.processes.from_main(lambda: {name: weights[name].cpu() for name in self.statistics})
        network = blank_network(self.network.architecture, self.network.schema)
        network.load_state_dict(weights)
        return network.eval()
