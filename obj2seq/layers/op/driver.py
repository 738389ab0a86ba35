"""Loads compiled kernels on a GPU and launches them, through CUDA's driver."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from cuda.bindings import driver

_DEFAULT_STREAM = 1  # CU_STREAM_LEGACY. Torch calls it 0, which cuda-bindings can be set to read otherwise.


def checked(result: tuple[Any, ...]) -> Any:
    """A call of cuda-bindings returns a status, and perhaps a value. Give the value, or raise."""
    status, *values = result
    if status.value:
        raise RuntimeError(status.name)
    return values[0] if values else None


class Module:
    """Compiled kernels on one device. They stay loaded until the process ends."""

    def __init__(self, code: bytes, device: torch.device) -> None:
        self._device = device
        checked(driver.cuInit(0))
        # Torch's tensors and streams belong to the device's primary context.
        self._context = checked(driver.cuDevicePrimaryCtxRetain(checked(driver.cuDeviceGet(device.index))))
        with self._in_context():
            self._module = checked(driver.cuModuleLoadData(code))
        self._functions: dict[str, Any] = {}

    def launch(self, name: str, blocks: int, threads: int, parameter: ctypes.Structure) -> None:
        """Queue a kernel on torch's current stream. The driver copies `parameter` at once."""
        stream = torch.cuda.current_stream(self._device).cuda_stream or _DEFAULT_STREAM
        parameters = ((parameter,), (None,))  # values and their types, where None stands for a struct
        with self._in_context():
            if name not in self._functions:
                self._functions[name] = checked(driver.cuModuleGetFunction(self._module, name.encode()))
            grid, block, shared_bytes = (blocks, 1, 1), (threads, 1, 1), 0
            function = self._functions[name]
            checked(driver.cuLaunchKernel(function, *grid, *block, shared_bytes, stream, parameters, 0))

    @contextmanager
    def _in_context(self) -> Iterator[None]:
        """This thread may be on another device or, like autograd's threads, have no context yet."""
        checked(driver.cuCtxPushCurrent(self._context))
        try:
            yield
        finally:
            driver.cuCtxPopCurrent()
