"""Choosing where a model runs, and in which number format."""

import torch

from obj2seq.tasks.errors import UserError, unknown

PRECISIONS = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def available_devices() -> list[str]:
    """The names that `choose_device` accepts here, the best first."""
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    if accelerator is None:
        return ["cpu"]
    numbered = [f"{accelerator.type}:{index}" for index in range(torch.accelerator.device_count())]
    return [accelerator.type, *numbered, "cpu"]


def choose_device(name: str | torch.device | None = None) -> torch.device:
    """The device of this name; for None or "auto", a CUDA GPU if there is one."""
    if name is None or name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    typed = str(name).strip().lower()
    typed = f"cuda:{typed}" if typed.isdigit() else typed
    if typed not in available_devices():
        valid = ", ".join(["auto", *available_devices()])
        raise UserError(f"--device: this machine and build of torch have no '{name}'. Valid: {valid}.")
    return torch.device(typed)


def _has_native_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    if device.type == "cpu" and torch.backends.mkldnn.is_available():
        capabilities = torch.cpu.get_capabilities()
        return any(capabilities.get(name) for name in ("avx512_bf16", "amx_bf16"))
    return False


def choose_precision(name: str | torch.dtype, device: torch.device) -> torch.dtype:
    """The number format of this name; for "auto", bfloat16 where the device has it natively."""
    if isinstance(name, torch.dtype):
        return name
    if name.lower() == "auto":
        return torch.bfloat16 if _has_native_bfloat16(device) else torch.float32
    if name.lower() not in PRECISIONS:
        raise UserError(f"--precision: {unknown('precision', name, ['auto', *PRECISIONS])}")
    return PRECISIONS[name.lower()]


def choose_training_precision(name: str, device: torch.device) -> torch.dtype:
    """As `choose_precision`. With a loss scale, training can also use a GPU that is fast only in float16."""
    dtype = choose_precision(name, device)
    if dtype == torch.float16 and device.type == "cpu":
        raise UserError("--precision: training in fp16 needs a GPU. On a CPU, choose bf16 or fp32.")
    is_open = name.lower() == "auto" and dtype == torch.float32
    if is_open and device.type == "cuda" and torch.cuda.get_device_capability(device)[0] == 7:
        return torch.float16  # V100, T4 and the RTX 20 series
    return dtype
