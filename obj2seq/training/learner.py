"""One optimiser step, and all the state that steps change. Nothing here waits for a GPU."""

import copy
import hashlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import torch
from torch import Tensor

from obj2seq.core.network import Network
from obj2seq.engine.processes import Processes
from obj2seq.tasks.objects import Batch
from obj2seq.training.block import Block
from obj2seq.training.muon import Matrices, as_matrix
from obj2seq.training.recipe import Training
from obj2seq.training.sync_norm import learns_statistics, synchronise_norms

NETWORK = "network."
"""In the state, what the names of the network's own tensors start with."""


@dataclass(frozen=True)
class Outcome:
    """What became of a step. Its tensors stay on the device until someone reads them."""

    taken: Tensor  # bool; False if any process's loss or gradient was not finite
    losses: list[Tensor]  # of this process's micro-batches, as are the following
    terms: list[dict[str, Tensor]]
    names: list[list[str]]

    def read_terms(self) -> Iterator[tuple[str, float]]:
        for terms in self.terms:
            yield from zip(terms, torch.stack(list(terms.values())).tolist(), strict=True)


def seed_torch(device: torch.device, *keys: int) -> None:
    """Make torch's random numbers depend on the `keys` alone, so that no run has to store their state."""
    seed = int.from_bytes(hashlib.blake2b(repr(keys).encode(), digest_size=7).digest())
    torch.default_generator.manual_seed(seed)
    if device.type != "cpu":
        torch.get_device_module(device).manual_seed(seed)


class _Rule(NamedTuple):
    """How a parameter is updated. Those with the same rule lie together, and are updated at once."""

    matrix: tuple[int, ...]  # its rows and columns if Muon updates it; empty for AdamW
    factor: float  # of the learning rate
    decay: float


def _rules(network: Network, settings: Training, inherited: Collection[str]) -> dict[str, _Rule]:
    factors = {"backbone": settings.backbone_lr_factor, "sampling": settings.sampling_lr_factor, "normal": 1}
    rules = {}
    for name, role in network.parameter_roles().items():
        pretrained = name in inherited or (
            role.speed == "backbone" and network.architecture.backbone.pretrained
        )
        muon = settings.optimiser == "muon" and role.decay and not pretrained
        rules[name] = _Rule(
            as_matrix(network.get_parameter(name)) if muon else (),
            factors[role.speed] * (settings.inherited_lr_factor if name in inherited else 1),
            settings.weight_decay * role.decay,
        )
    return rules


class Learner:
    """A network, its optimisers and the average of its weights.

    Gradients are summed over the processes in one call, in an order that is the same in a resumed run.
    """

    def __init__(
        self,
        network: Network,
        settings: Training,
        processes: Processes,
        seed: int,
        inherited: Collection[str] = (),
    ) -> None:
        self.settings, self.processes, self.seed = settings, processes, seed
        self.device = device = processes.device
        self.scaler = processes.accelerator.scaler
        self._plain = copy.deepcopy(network)  # On the CPU, and without the changes that follow.
        self.network = network.to(device).train()
        rules = _rules(network, settings, set(inherited))
        self._norms = synchronise_norms(network, processes)

        parameters = {name: network.get_parameter(name) for name in sorted(rules, key=rules.__getitem__)}
        buffers = {
            f"{name}.{key}": buffer
            for name, module in network.named_modules()
            if learns_statistics(module)
            for key, buffer in module.named_buffers(recurse=False)
        }
        self._parameters = list(parameters.values())
        self._weights = Block(parameters, torch.float32, device)
        self._statistics, self._counters = (
            Block({name: buffer for name, buffer in buffers.items() if buffer.dtype == dtype}, dtype, device)
            for dtype in (torch.float32, torch.int64)
        )
        averaged = (self._weights, self._statistics) if settings.ema else ()
        self._averages = {block: block.values.clone() for block in averaged}
        # The loss travels between processes behind the gradient.
        self._message = torch.zeros(len(self._weights.values) + 1, device=device)
        self._gradient = self._message[:-1]
        self.gradients = self._weights.views(self._gradient)
        self._moments = {key: torch.zeros_like(self._gradient) for key in ("exp_avg", "exp_avg_sq")}
        self._optimiser, self._matrices = self._optimisers(rules)
        bfloat16 = processes.accelerator.mixed_precision == "bf16"
        self._matrix_dtype = torch.bfloat16 if bfloat16 else torch.float32

    def _optimisers(self, rules: Mapping[str, _Rule]) -> tuple[torch.optim.AdamW, list[Matrices]]:
        """They see one tensor for all parameters with the same rule: a stretch of the block of weights."""
        settings, spans = self.settings, self._weights.spans
        groups, state, matrices = [], {}, []
        for (matrix, factor, decay), members in groupby(spans, rules.__getitem__):
            names = list(members)
            if matrix:
                blocks = (self._weights.values, self._gradient, self._moments["exp_avg"])
                weights, gradient, momentum = (self._weights.stack(block, names, matrix) for block in blocks)
                matrices.append(Matrices(weights, gradient, momentum, factor, decay))
                continue
            span = slice(spans[names[0]].start, spans[names[-1]].stop)
            stretch = self._weights.values[span]
            stretch.grad = self._gradient[span]
            state[stretch] = {key: moment[span] for key, moment in self._moments.items()}
            state[stretch]["step"] = torch.zeros((), device=self.device)
            groups.append({"params": [stretch], "factor": factor, "weight_decay": decay})
        optimiser = torch.optim.AdamW(groups, betas=settings.betas, fused=True)
        optimiser.state.update(state)
        return optimiser, matrices

    def backward(self, step: int, batches: Sequence[Batch], divisors: Tensor) -> Outcome:
        """Leave the gradient of the whole batch's loss in `gradients`. `divisors` are summed over it."""
        losses, terms = [], []
        for position, batch in enumerate(batches, self.processes.rank * len(batches)):
            seed_torch(self.device, self.seed, step, position)
            with self.processes.accelerator.autocast(), self._norms:
                loss = self.network(batch, divisors)
            if loss.total.requires_grad:  # Not if only a field is trained, and no object here has it.
                (self.scaler.scale(loss.total) if self.scaler else loss.total).backward()
            losses.append(loss.total.detach())
            terms.append(loss.terms)
        found = [torch.zeros_like(p) if p.grad is None else p.grad for p in self._parameters]
        torch._foreach_copy_(list(self.gradients.values()), found)
        for parameter in self._parameters:
            parameter.grad = None
        self._message[-1] = torch.stack(losses).sum()
        self.processes.sum(self._message)
        if self.scaler:
            self._unscale(self.scaler)
        return Outcome(self._message[-1].isfinite(), losses, terms, [batch.names for batch in batches])

    def _unscale(self, scaler: torch.amp.GradScaler) -> None:
        """The scaler looks for overflow only in an optimiser's parameters, and has to see Muon's too."""
        weights = self._weights.values.detach()
        weights.grad = self._gradient
        scaler.scale(torch.ones((), device=self.device))  # Its state is made at first use.
        scaler.unscale_(torch.optim.SGD([weights]))

    def step(self, step: int, batches: Sequence[Batch], divisors: Tensor, lr: float) -> Outcome:
        """Learn from this process's micro-batches. Where anything is not finite, nothing changes."""
        before = {block: block.values.clone() for block in (self._statistics, self._counters)}
        outcome = self.backward(step, batches, divisors)
        norm = torch.dot(self._gradient, self._gradient).sqrt()
        taken = outcome.taken.logical_and_(norm.isfinite())
        if self.settings.clip:
            self._gradient.mul_((self.settings.clip / norm).clamp(max=1))
        for group in self._optimiser.param_groups:
            group["lr"] = lr * group["factor"]
        if self.device.type == "cuda":
            self._optimiser.found_inf = (~taken).float()  # type: ignore[attr-defined]
        if self.device.type == "cuda" or taken:  # The CUDA kernel skips by itself.
            self._optimiser.step()
            for matrices in self._matrices:
                matrices.step(lr, taken, self._matrix_dtype)
        if self.scaler:
            self.scaler.update()
        for block, values in before.items():
            torch.where(taken, block.values, values, out=block.values)
        # The average spans about the last ninth of the steps so far, which also suits the shortest run.
        weight = taken * (1 - min(self.settings.ema, step / (step + 9)))
        for block, average in self._averages.items():
            average.lerp_(block.values, weight)
        return outcome

    def _averaged_weights(self) -> dict[str, Tensor]:
        return {
            name: view
            for block, average in self._averages.items()
            for name, view in block.views(average).items()
        }

    def averaged(self) -> Network:
        """A copy of the network on the CPU, with the average of its weights. Frozen ones are untouched."""
        network = copy.deepcopy(self._plain)
        network.load_state_dict(self.network.state_dict() | self._averaged_weights())
        return network.eval()

    def state(self) -> dict[str, Tensor]:
        """All the tensors that a resumed run needs. They are no copies."""
        parts = {NETWORK: self.network.state_dict(), "average.": self._averaged_weights()}
        parts |= {f"{key}.": self._weights.views(moment) for key, moment in self._moments.items()}
        parts["step."] = {str(at): state["step"] for at, state in enumerate(self._optimiser.state.values())}
        return {prefix + name: tensor for prefix, part in parts.items() for name, tensor in part.items()}

    def restore(self, state: Mapping[str, Tensor], loss_scale: float | None) -> None:
        for name, tensor in self.state().items():
            tensor.copy_(state[name])
        if self.scaler and loss_scale:
            self.scaler.load_state_dict(self.scaler.state_dict() | {"scale": loss_scale})
