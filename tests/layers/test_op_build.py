"""Building the CPU kernels, running them under sanitizers, and doing without them."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from obj2seq.layers.op import active_kernel, attention, cpu, deformable_attention, library

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
FLAGS = {"baseline": [], "native": ["-march=native"], "simulated_cuda": ["-D__CUDA_ARCH__=900"]}


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"no {program}")


def build(folder, **environment):
    """Run setup.py on a copy of what it reads, and name the libraries that it made."""
    shutil.copy(ROOT / "setup.py", folder)
    shutil.copytree(ROOT / "csrc", folder / "csrc", dirs_exist_ok=True)
    command = [sys.executable, "setup.py", "build_ext", "--build-lib", "built"]
    subprocess.run(command, cwd=folder, env=os.environ | environment, check=True, capture_output=True)
    return {path.name: path for path in (folder / "built").rglob("*.so")}


@needs("g++")
@pytest.mark.parametrize("kernel", FLAGS)
@pytest.mark.slow
def test_hostile_positions_are_clean_under_sanitizers(kernel, tmp_path):
    checks = ["-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
    sources = [f"-I{ROOT}/csrc", *FLAGS[kernel], HERE / "hostile_positions.cpp"]
    subprocess.run(["g++", "-std=c++17", *checks, *sources, "-o", tmp_path / "run"], check=True)
    # The leak checker needs ptrace, which containers often forbid.
    environment = os.environ | {"ASAN_OPTIONS": "detect_leaks=0"}
    result = subprocess.run([tmp_path / "run"], env=environment, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (0, "48\n"), result.stderr


@needs("aarch64-linux-gnu-g++")
def test_compiles_for_arm():
    command = ["aarch64-linux-gnu-g++", "-std=c++17", "-fopenmp", "-Wall", "-Werror", "-fsyntax-only"]
    result = subprocess.run([*command, ROOT / "csrc/cpu.cpp"], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_build_succeeds_with_no_compiler(tmp_path):
    assert build(tmp_path, CXX=str(tmp_path / "absent")) == {}


@pytest.fixture
def kernel_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(cpu, "FOLDER", tmp_path)
    library.choose_kernel.cache_clear()
    attention._say_once.cache_clear()
    yield tmp_path
    library.choose_kernel.cache_clear()


@pytest.mark.parametrize("cause", ["was not built", "does not load"])
def test_without_a_kernel_the_reference_runs_and_one_line_says_why(kernel_folder, caplog, cause):
    if cause == "does not load":
        (kernel_folder / "kernel_baseline.so").write_text("damaged")
    centre, offsets = torch.full((1, 1, 2), 0.5), torch.zeros(1, 1, 1, 1, 1, 2)
    value, logits = torch.tensor([1.0, 3.0]).view(1, 2, 1, 1), torch.zeros(1, 1, 1, 1)
    assert deformable_attention(value, [(1, 2)], torch.ones(1, 1, 2), centre, offsets, logits).item() == 2
    assert active_kernel("cpu") == "reference"
    (message,) = caplog.messages
    assert cause in message and "C++ compiler" in message and "\n" not in message


def test_a_device_that_never_has_a_kernel_gets_no_message(caplog):
    assert active_kernel("meta") == "reference"
    assert not caplog.messages


@pytest.mark.parametrize("capability", ["DEFAULT", "SVE256"])
def test_only_instructions_that_torch_may_use_are_chosen(kernel_folder, monkeypatch, capability):
    monkeypatch.setattr(cpu, "FOLDER", Path(library.__file__).parent)
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: capability)
    assert active_kernel("cpu") == "baseline"
