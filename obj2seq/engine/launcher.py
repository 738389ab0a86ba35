"""What the user asked of `accelerate launch`.

The launcher passes only some options on, and it passes `no` for a precision that nobody gave. So that none is
ignored, they are read from its own command line, with its own parser.
"""

import os
from argparse import Namespace
from dataclasses import dataclass
from pathlib import Path

from obj2seq.tasks.errors import UserError

_PRECISIONS = {"no": "fp32", "bf16": "bf16", "fp16": "fp16"}
_SHARDING = ("DEEPSPEED", "FSDP", "MEGATRON_LM", "PARALLELISM_CONFIG")
_REFUSED = (
    "deepspeed_",
    "downcast_bf16",
    "fp8_",
    "fsdp_",
    "megatron_lm_",
    "offload_",
    "parallelism_config_",
    "tpu",
    "zero",
)
"""How the names begin of the options for sharding, float8 and TPUs."""


@dataclass(frozen=True)
class LaunchOptions:
    """Each is None where the launcher was not told, or where there is no launcher."""

    precision: str | None = None  # as `--precision` spells it
    accumulation: int | None = None
    clip: float | None = None
    processes: int | None = None


def is_launched() -> bool:
    """Whether a launcher started this process, be it Accelerate's, torchrun or mpirun."""
    return any(name in os.environ for name in ("ACCELERATE_MIXED_PRECISION", "WORLD_SIZE", "PMI_SIZE"))


def is_set(variable: str) -> bool:
    """Whether one of Accelerate's flags in the environment is on."""
    return os.environ.get(variable, "").lower() in ("1", "true", "yes", "y", "on", "t")


def launch_arguments(command: list[str]) -> list[str] | None:
    """The arguments of a command line if it is the launcher's, in any of its spellings."""
    for position, word in enumerate(command):
        rest = command[position + 1 :]
        if word == "accelerate.commands.launch" or Path(word).stem == "accelerate-launch":
            return rest
        is_accelerate = word == "accelerate.commands.accelerate_cli" or Path(word).stem == "accelerate"
        if is_accelerate and rest[:1] == ["launch"]:
            return rest[1:]
    return None


def _typed_arguments() -> list[str] | None:
    import psutil

    for ancestor in psutil.Process().parents():
        try:
            arguments = launch_arguments(ancestor.cmdline())
        except psutil.Error:
            continue  # It belongs to another user, or has ended.
        if arguments is not None:
            return arguments
    return None


def _configured_precision(typed: Namespace) -> str | None:
    from accelerate.commands.config import default_config_file, load_config_from_file

    # The launcher's own rule: --cpu passes over the default file.
    if typed.config_file or (Path(default_config_file).is_file() and not typed.cpu):
        return load_config_from_file(typed.config_file).mixed_precision
    return None


def _precision(mixed_precision: str | None) -> str | None:
    if mixed_precision is not None and mixed_precision not in _PRECISIONS:
        raise UserError(f"--mixed_precision {mixed_precision} is not supported. Choose bf16, fp16 or no.")
    return _PRECISIONS.get(mixed_precision or "")


def parse_options(arguments: list[str]) -> LaunchOptions:
    """The options in the launcher's `arguments` and config file. Those that we cannot honour raise."""
    from accelerate.commands.launch import launch_command_parser

    typed = launch_command_parser().parse_args(arguments)
    for name in sorted(getattr(typed, "nondefault", ())):
        if name.startswith(_REFUSED):
            raise UserError(
                f"accelerate launch --{name}: sharding, float8 and TPUs are not supported. Leave it out."
            )
    if typed.gradient_accumulation_steps is not None and typed.gradient_accumulation_steps < 1:
        raise UserError("accelerate launch --gradient_accumulation_steps: give a number from 1.")
    return LaunchOptions(
        _precision(typed.mixed_precision or _configured_precision(typed)),
        typed.gradient_accumulation_steps,
        typed.gradient_clipping,
        typed.num_processes,
    )


def launch_options() -> LaunchOptions:
    """Those of this process's launcher."""
    if any(is_set(f"ACCELERATE_USE_{name}") for name in _SHARDING):
        raise UserError("Sharded training is not supported. Start with `accelerate launch --multi_gpu`.")
    exported = os.environ.get("ACCELERATE_MIXED_PRECISION")
    arguments = None if exported is None else _typed_arguments()
    if arguments is not None:
        return parse_options(arguments)
    return LaunchOptions(None if exported == "no" else _precision(exported))
