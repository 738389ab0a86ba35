"""The tensors from which a run continues, under the names that `state.safetensors` gives them."""

from collections.abc import Mapping

from torch import Tensor

from obj2seq.training.optimizer import MuonAdamW
from obj2seq.training.trainer import Trainer

NETWORK = "network."
"""What the names of the network's own tensors start with."""
_STEP = "step.0"  # AdamW's count, which is the same for all parameters


def _state_pairs(trainer: Trainer) -> list[tuple[str, Tensor]]:
    pairs = [(NETWORK + name, tensor) for name, tensor in trainer.network.state_dict().items()]
    pairs += [(f"average.{name}", tensor) for name, tensor in trainer.average.tensors.items()]
    optimizer = trainer.optimizer
    assert isinstance(optimizer, MuonAdamW)
    for group in optimizer.param_groups:
        for name, parameter in zip(group["param_names"], group["params"], strict=True):
            for key, tensor in optimizer.state_of(parameter, group).items():
                pairs.append((_STEP if key == "step" else f"{key}.{name}", tensor))
    return pairs


def training_state(trainer: Trainer) -> dict[str, Tensor]:
    """The weights, their average and the optimiser's moments. They are not copied."""
    return dict(_state_pairs(trainer))


def restore_state(trainer: Trainer, state: Mapping[str, Tensor], loss_scale: float | None) -> None:
    for name, tensor in _state_pairs(trainer):
        tensor.copy_(state[name])
    if (scaler := trainer.accelerator.scaler) and loss_scale:
        scaler.load_state_dict(scaler.state_dict() | {"scale": loss_scale})


def network_weights(state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name.removeprefix(NETWORK): value for name, value in state.items() if name.startswith(NETWORK)}
