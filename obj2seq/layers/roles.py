"""How the optimiser treats each parameter. Modules declare it; nothing is read from attribute names."""

from dataclasses import dataclass, replace
from typing import Any, Literal

from torch import nn

Speed = Literal["backbone", "sampling", "normal"]

_DECLARED = "_declared_roles"
_WHOLE_MODULE = ""
_LINEAR_MAPS = (
    nn.Linear,
    nn.Conv1d,
    nn.Conv2d,
    nn.Conv3d,
    nn.ConvTranspose1d,
    nn.ConvTranspose2d,
    nn.ConvTranspose3d,
)


@dataclass(frozen=True)
class Role:
    """How the optimiser treats a parameter."""

    speed: Speed = "normal"
    """Which learning rate it gets: `train.lr` times `backbone_lr_factor`, `sampling_lr_factor` or 1."""
    decay: bool = False
    """Whether weight decay applies."""
    matrix: bool = False
    """Whether it is the matrix of a linear map, which Muon may update in place of AdamW."""


def declare_role[AnyModule: nn.Module](
    module: AnyModule,
    *parameters: str,
    speed: Speed | None = None,
    decay: bool | None = None,
    matrix: bool | None = None,
) -> AnyModule:
    """Declare the role of the module's own `parameters` or, without names, of everything inside it.

    Without a declaration, the weights of linear and convolutional layers have `decay` and `matrix`, and no
    other parameter has either. What a call leaves out stays as it is, and an inner module's declaration
    beats an outer one's. A declaration for a whole module gives neither `decay` nor `matrix` to vectors,
    such as biases. Returns `module`.
    """
    own = dict(module.named_parameters(recurse=False))
    if missing := [name for name in parameters if name not in own]:
        raise ValueError(f"{type(module).__name__} has no parameter '{missing[0]}' of its own")
    given = {"speed": speed, "decay": decay, "matrix": matrix}
    # The module holds the declaration, because copying or moving a parameter drops its attributes.
    declared = vars(module).setdefault(_DECLARED, {})
    for name in parameters or [_WHOLE_MODULE]:
        declared.setdefault(name, {}).update(
            {key: value for key, value in given.items() if value is not None}
        )
    return module


def parameter_roles(root: nn.Module) -> dict[str, Role]:
    """The role of each parameter that is trained, by its name in `root`."""
    roles: dict[nn.Parameter, Role] = {}

    def visit(module: nn.Module, inherited: dict[str, Any]) -> None:
        declared = vars(module).get(_DECLARED, {})
        inherited = inherited | declared.get(_WHOLE_MODULE, {})
        for name, parameter in module.named_parameters(recurse=False):
            is_linear_map = isinstance(module, _LINEAR_MAPS)
            role = replace(Role(decay=is_linear_map, matrix=is_linear_map), **inherited)
            if parameter.ndim < 2:
                role = Role(role.speed)
            roles.setdefault(parameter, replace(role, **declared.get(name, {})))
        for child in module.children():
            visit(child, inherited)

    visit(root, {})
    return {name: roles[parameter] for name, parameter in root.named_parameters() if parameter.requires_grad}
