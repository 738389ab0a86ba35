"""A pretend `cuda:0`: its tensors say that they are on a GPU, and compute on the CPU.

Torch's own CUDA autocast, loss scaler, autograd and DDP run on it, and so does Accelerate. It refuses to mix
host and device tensors, and counts operators, host waits and collectives (see `counts`). It says nothing of
real kernels, cuDNN, NCCL, memory or time.

It changes torch for good, so it needs a process of its own:

    python -m tests.pretend_cuda obj2seq train --data scenes --model nano --out runs/pretend
"""

import ctypes
import subprocess
import sys
import tempfile
from pathlib import Path


def install(capability=(9, 0), kernel=True):
    """Make the device appear. Without `kernel`, deformable attention runs on it in plain torch."""
    assert "torch" not in sys.modules, "torch has already been linked to the real CUDA runtime"
    with tempfile.TemporaryDirectory() as folder:
        source, library = Path(__file__).with_name("runtime.cpp"), Path(folder, "runtime.so")
        # Under the driver's name, it is also what torch gets when it opens the driver.
        command = ["g++", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", source, "-o", library]
        subprocess.run(command, check=True)
        ctypes.CDLL(str(library), ctypes.RTLD_GLOBAL)

    from tests.pretend_cuda import patches

    patches.apply(capability, kernel)
