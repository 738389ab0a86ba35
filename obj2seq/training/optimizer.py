"""The optimiser: Muon for the matrices that start from scratch, and AdamW for everything else."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from obj2seq.core.network import Network
from obj2seq.engine.device import choose_precision
from obj2seq.training.muon import muon_step, suits_muon
from obj2seq.training.recipe import Training
from obj2seq.training.setup import find_network, setup_of


class MuonAdamW(torch.optim.Optimizer):
    """Updates the parameter groups that have `muon: True` with Muon, and the others with AdamW.

    Like torch's fused optimisers, it skips a step by itself where its attribute `found_inf` is 1. So a
    `GradScaler` need not wait for the device.

    Args:
        params: Parameters, or groups of them with settings of their own.
        lr, betas, weight_decay: As for AdamW. Muon's update is scaled so that it takes the same rate.
        precision: In which Muon orthogonalises: "fp32", "bf16", or "auto" for the faster on the device.
    """

    _step_supports_amp_scaling = True

    def __init__(
        self,
        params: Iterable[Tensor] | Iterable[dict[str, Any]],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        weight_decay: float = 0.0,
        precision: str = "auto",
    ) -> None:
        defaults = {"lr": lr, "betas": betas, "weight_decay": weight_decay, "precision": precision}
        # `fused` makes `load_state_dict` put the step counts on the parameters' device.
        super().__init__(params, defaults | {"muon": False, "fused": True})

    def state_of(self, parameter: Tensor, group: dict[str, Any]) -> dict[str, Tensor]:
        """A parameter's state, which is made at first use."""
        state = self.state[parameter]
        if not state:
            state["exp_avg"] = torch.zeros_like(parameter)
            if not group["muon"]:
                state["exp_avg_sq"] = torch.zeros_like(parameter)
                state["step"] = torch.zeros((), device=parameter.device)
        return state

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        for group in self.param_groups:
            if parameters := [parameter for parameter in group["params"] if parameter.grad is not None]:
                self._step_group(group, parameters)
        return loss

    def _step_group(self, group: dict[str, Any], parameters: list[Any]) -> None:
        found_inf, grad_scale = getattr(self, "found_inf", None), getattr(self, "grad_scale", None)
        gradients = [parameter.grad for parameter in parameters]
        states = [self.state_of(parameter, group) for parameter in parameters]
        momenta = [state["exp_avg"] for state in states]
        lr, weight_decay, device = group["lr"], group["weight_decay"], parameters[0].device
        if group["muon"]:
            taken = torch.ones((), dtype=torch.bool, device=device) if found_inf is None else found_inf == 0
            dtype = choose_precision(group["precision"], device)
            muon_step(parameters, gradients, momenta, lr, weight_decay, taken, grad_scale, dtype)
            return
        adamw(
            parameters,
            gradients,
            momenta,
            exp_avg_sqs=[state["exp_avg_sq"] for state in states],
            max_exp_avg_sqs=[],
            state_steps=[state["step"] for state in states],
            fused=True,
            grad_scale=grad_scale,
            found_inf=found_inf,
            amsgrad=False,
            beta1=group["betas"][0],
            beta2=group["betas"][1],
            lr=lr,
            weight_decay=weight_decay,
            eps=1e-8,
            maximize=False,
        )


def parameter_groups(
    network: Network, settings: Training, inherited: Collection[str]
) -> list[dict[str, Any]]:
    """The trained parameters, grouped by their optimiser, learning rate and weight decay."""
    factors = {"backbone": settings.backbone_lr_factor, "sampling": settings.sampling_lr_factor, "normal": 1}
    has_pretrained_backbone = network.architecture.backbone.pretrained
    groups = defaultdict(list)
    for name, role in network.parameter_roles().items():
        parameter = network.get_parameter(name)
        is_inherited = name in inherited
        is_pretrained = is_inherited or (role.speed == "backbone" and has_pretrained_backbone)
        muon = settings.optimiser == "muon" and role.matrix and not is_pretrained and suits_muon(parameter)
        factor = factors[role.speed] * (settings.inherited_lr_factor if is_inherited else 1)
        groups[muon, factor, settings.weight_decay * role.decay].append((name, parameter))
    return [
        {"params": named, "muon": muon, "lr": settings.lr * factor, "weight_decay": decay}
        for (muon, factor, decay), named in groups.items()
    ]


def create_optimizer(
    network: nn.Module, lr: float | None = None, weight_decay: float | None = None, precision: str = "auto"
) -> torch.optim.Optimizer:
    """The optimiser that `train` uses, at its peak learning rates. Any of torch's schedulers can drive it.

    Args:
        network: From `create_model`, whose settings under `train` apply. Frozen parameters are left out.
        lr: In place of `train.lr`. The backbone and inherited weights keep their share of it.
        weight_decay: In place of `train.weight_decay`.
        precision: In which Muon orthogonalises: "fp32", "bf16", or "auto" for the faster on the device.

    >>> optimizer = obj2seq.create_optimizer(network, lr=1e-3)
    """
    setup = setup_of(network)
    given = {"lr": lr, "weight_decay": weight_decay}
    settings = setup.recipe.train.model_copy(update={key: v for key, v in given.items() if v is not None})
    groups = parameter_groups(find_network(network), settings, set(setup.inherited))
    return MuonAdamW(groups, settings.lr, settings.betas, precision=precision)
