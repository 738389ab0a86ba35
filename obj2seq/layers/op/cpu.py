"""The CPU kernels: the libraries that setup.py builds from csrc/cpu.cpp, one for each instruction set."""

import ctypes
from pathlib import Path

import torch

from obj2seq.layers.op.arguments import Arguments
from obj2seq.layers.op.kernel import Kernel

FOLDER = Path(__file__).parent


class CpuKernel(Kernel):
    """One loaded library. Raises OSError where it cannot be loaded."""

    def __init__(self, path: Path) -> None:
        self.name = path.stem.removeprefix("kernel_")
        self._library = ctypes.CDLL(str(path))

    def run(self, direction: str, arguments: Arguments) -> None:
        entry = getattr(self._library, f"obj2seq_{direction}")
        entry.restype = ctypes.c_char_p
        arguments.threads = torch.get_num_threads()
        if error := entry(ctypes.byref(arguments)):
            raise RuntimeError(f"Deformable attention failed: {error.decode()}")


def variants() -> list[str]:
    """The instruction sets that torch may use here, best first; ATEN_CPU_CAPABILITY lowers them."""
    faster = {"AVX512": ["avx512", "avx2"], "AVX2": ["avx2"]}
    return [*faster.get(torch.backends.cpu.get_cpu_capability(), []), "baseline"]


def built_libraries() -> list[Path]:
    """Those that can run here, best first."""
    paths = (FOLDER / f"kernel_{name}.so" for name in variants())
    return [path for path in paths if path.exists()]
