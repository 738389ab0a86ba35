"""Builds the op's CPU kernels: plain C libraries, which need neither torch nor Python's headers.

The CUDA kernels are compiled at first use instead, by obj2seq/layers/op/nvrtc.py.
"""

import os
import platform
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError

COMMON_FLAGS = ["-O3", "-std=c++17", "-shared", "-fPIC", "-fvisibility=hidden"]
X86_FLAGS = {
    "avx2": ["-mavx2", "-mfma"],
    "avx512": ["-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl", "-mfma"],
}


def library(name: str, flags: list[str]) -> Extension:
    return Extension(
        f"obj2seq.layers.op.kernel_{name}",
        sources=["csrc/cpu.cpp"],
        extra_compile_args=flags,
        optional=True,  # the op falls back to plain torch, and says so when first used
    )


def libraries() -> list[Extension]:
    variants = {"baseline": [], **(X86_FLAGS if platform.machine() == "x86_64" else {})}
    threads = [] if sys.platform == "darwin" else ["-fopenmp"]  # Apple's compiler has no OpenMP
    return [library(name, flags + threads) for name, flags in variants.items()]


class BuildLibraries(build_ext):
    """One compiler call for each library."""

    def get_ext_filename(self, fullname: str) -> str:
        return f"{Path(*fullname.split('.'))}.so"

    def build_extension(self, ext: Extension) -> None:
        target = Path(self.get_ext_fullpath(ext.name))
        target.parent.mkdir(parents=True, exist_ok=True)
        target.unlink(missing_ok=True)  # a failed build must not ship an earlier one's library
        compiler = shlex.split(os.environ.get("CXX", "c++"))
        flags = [*COMMON_FLAGS, *ext.extra_compile_args]
        try:
            subprocess.run([*compiler, *flags, *ext.sources, "-o", target], check=True)
        except (OSError, subprocess.CalledProcessError) as error:
            raise CompileError(str(error)) from error

    def copy_file(self, infile, outfile, *args, **kwargs):
        # Replaced in one step, because a running process may be loading the library.
        Path(shutil.copy(infile, f"{outfile}.new")).replace(outfile)
        return outfile, True


setup(ext_modules=libraries(), cmdclass={"build_ext": BuildLibraries})
