"""csrc/cuda.cu compiled for the CPU, so that the kernels and the code that launches them can be tested."""

import ctypes
import functools
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

HERE = Path(__file__).parent
SOURCES = HERE.parents[2] / "csrc"
_folder = tempfile.TemporaryDirectory()


@functools.cache
def build(architecture="90", sources=SOURCES):
    """The path of a library with the kernels in `sources`, as they are for "80" or "90"."""
    if not shutil.which("g++"):
        pytest.skip("no g++")
    library = Path(tempfile.mkdtemp(dir=_folder.name), "libcuda.so.1")
    flags = ["-std=c++17", "-shared", "-fPIC", "-Wl,-Bsymbolic", f"-D__CUDA_ARCH__={architecture}0"]
    flags += ["-fsanitize=alignment", "-fsanitize-undefined-trap-on-error"]  # as a GPU would
    subprocess.run(["g++", *flags, f"-I{sources}", HERE / "driver.cpp", "-o", library], check=True)
    return library


def launcher(path):
    """Launches that library's kernels directly, so that it never takes the place of a real driver."""
    library = ctypes.CDLL(str(path))

    def launch(name, blocks, threads, parameter):
        assert ctypes.sizeof(parameter) == library.launch_bytes()
        library.run_kernel(getattr(library, name), blocks, threads, ctypes.byref(parameter))

    return launch
