"""Chooses each device's kernel, once."""

import functools
from typing import NamedTuple

import torch

from obj2seq.layers.op import cpu
from obj2seq.layers.op.check import check_kernel
from obj2seq.layers.op.cuda import CudaKernel
from obj2seq.layers.op.kernel import Kernel

_CONSEQUENCE = "so attention runs in plain torch, which is much slower"


class KernelChoice(NamedTuple):
    """A device's kernel or, where it should have one and has none, a message that says why."""

    kernel: Kernel | None = None
    lack: str | None = None


@functools.cache
def choose_kernel(device: torch.device) -> KernelChoice:
    if device.type == "cpu":
        return _choose_for_cpu()
    if device.type == "cuda" and not torch.version.hip:
        return _choose_for_cuda(device)
    return KernelChoice()


def _choose_for_cpu() -> KernelChoice:
    cause = "was not built"
    for path in cpu.built_libraries():
        try:
            return KernelChoice(cpu.CpuKernel(path))
        except OSError as error:
            cause = f"does not load ({error})"
    cure = "Install a C++ compiler (g++), then reinstall obj2seq with --no-cache-dir."
    return KernelChoice(lack=f"Obj2Seq's CPU kernel {cause}, {_CONSEQUENCE}. {cure}")


def _choose_for_cuda(device: torch.device) -> KernelChoice:
    if torch.cuda.is_current_stream_capturing():  # The check waits for the GPU, which a capture forbids.
        raise RuntimeError("Run deformable attention once on this GPU before capturing it in a CUDA graph")
    try:
        failure = "needs the package cuda-bindings, in torch's version of CUDA"
        from obj2seq.layers.op import driver, nvrtc

        failure = "could not be compiled"
        code = nvrtc.compiled_kernels(nvrtc.choose_target(torch.cuda.get_device_capability(device)))
        failure = "does not load"
        kernel = CudaKernel(driver.Module(code, device).launch)
        failure = "failed its check"
        check_kernel(kernel, device)
    except torch.OutOfMemoryError:
        raise  # That is no fault of the kernel, and the next call may find room.
    except Exception as error:  # Whatever went wrong, the reference still works.
        detail = str(error).strip().partition("\n")[0]
        return KernelChoice(lack=f"Obj2Seq's CUDA kernel {failure} ({detail}), {_CONSEQUENCE}.")
    return KernelChoice(kernel)
