"""Running a module on the pretend device, from a test."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

ROOT = Path(__file__).parents[2]


def run_on_pretend_device(module, *arguments, processes=1, options=()):
    """Give what the module printed. Several processes share the device and talk over gloo."""
    if sys.platform != "linux" or not torch.version.cuda or not shutil.which("g++"):
        pytest.skip("the pretend device needs Linux, g++ and a build of torch for CUDA")
    return run_module("tests.pretend_cuda", *options, module, *arguments, processes=processes)


def run_module(module, *arguments, processes=1, **variables):
    """The same on the machine's real devices, with these environment variables."""
    launcher = []
    if processes > 1:
        launcher = ["-m", "torch.distributed.run", f"--nproc-per-node={processes}", "--local-addr=127.0.0.1"]
        launcher += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    command = [sys.executable, *launcher, "-m", module, *map(str, arguments)]
    variables = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"} | variables
    done = subprocess.run(command, cwd=ROOT, env=variables, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
