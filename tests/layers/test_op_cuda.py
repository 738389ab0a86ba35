"""Compiling the CUDA kernels at first use, caching them, launching them and checking them, with no GPU."""

import os
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch

pytest.importorskip("cuda.bindings", reason="this build of torch has no NVRTC")

from obj2seq.layers.op import attention, deformable_attention, driver, library, nvrtc
from obj2seq.layers.op.check import check_kernel
from obj2seq.layers.op.cuda import CudaKernel
from tests.layers import simulated_cuda

HOST = torch.device("cpu")


@pytest.fixture
def sources(tmp_path, monkeypatch):
    """A copy of csrc/ for NVRTC to compile, with a kernel that takes no time, and an empty cache."""
    folder = shutil.copytree(nvrtc.SOURCES, tmp_path / "csrc")
    (folder / "cuda.cu").write_text('extern "C" __global__ void first(Half* x) { *x = Half(1.f); }')
    monkeypatch.setattr(nvrtc, "SOURCES", folder)
    monkeypatch.setenv("OBJ2SEQ_CACHE", str(tmp_path / "cache"))
    return folder


@pytest.fixture
def compilations(sources, monkeypatch):
    targets, compile_for = [], nvrtc._compile

    def counted(files, target):
        targets.append(target)
        return compile_for(files, target)

    monkeypatch.setattr(nvrtc, "_compile", counted)
    return targets


def test_the_cache_is_keyed_by_source_compiler_and_target(sources, compilations, monkeypatch):
    assert nvrtc.compiled_kernels("sm_80") == nvrtc.compiled_kernels("sm_80")
    assert compilations == ["sm_80"]
    nvrtc.compiled_kernels("sm_90")
    with (sources / "sampling.h").open("a") as header:
        header.write("// changed\n")
    nvrtc.compiled_kernels("sm_80")
    monkeypatch.setattr(nvrtc.nvrtc, "nvrtcVersion", lambda: (0, 99, 0))
    nvrtc.compiled_kernels("sm_80")
    assert compilations == ["sm_80", "sm_90", "sm_80", "sm_80"]


@pytest.mark.parametrize("kept", [0, 32, -1])
def test_a_half_written_file_is_compiled_again_and_replaced(compilations, tmp_path, kept):
    code = nvrtc.compiled_kernels("sm_80")
    (file,) = (tmp_path / "cache/kernels").iterdir()
    file.write_bytes(file.read_bytes()[:kept])
    assert nvrtc.compiled_kernels("sm_80") == nvrtc.compiled_kernels("sm_80") == code
    assert len(compilations) == 2


def test_a_cache_that_cannot_be_written_is_no_error(sources, tmp_path):
    (tmp_path / "cache").write_text("a file, where a folder should be")
    assert b"first" in nvrtc.compiled_kernels("sm_80")


def test_a_gpu_newer_than_nvrtc_gets_ptx(sources):
    assert nvrtc.choose_target((8, 6)) == "sm_86"
    target = nvrtc.choose_target((99, 0))
    code = nvrtc.compiled_kernels(target)
    assert target.startswith("compute_") and b".entry first" in code and code.endswith(b"\0")


def test_the_check_reaches_every_kernel_and_disturbs_nothing():
    launch, launched = simulated_cuda.launcher(simulated_cuda.build("90")), set()

    def noted(name, *rest):
        launched.add(name)
        launch(name, *rest)

    random_state = torch.get_rng_state()
    torch.use_deterministic_algorithms(True)
    try:
        with torch.inference_mode(), torch.autocast("cpu"), torch.device("meta"):
            check_kernel(CudaKernel(noted), HOST)
            assert torch.is_autocast_enabled("cpu")
    finally:
        torch.use_deterministic_algorithms(False)
    assert len(launched) == 16  # two directions, four types and two spans
    assert torch.equal(torch.get_rng_state(), random_state)


@pytest.fixture
def first_use(sources, monkeypatch, caplog):
    """Treats the CPU as a GPU on which the op is first used, and gives the one line that the user reads."""
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (9, 0))
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: False)
    monkeypatch.setattr(library, "_choose_for_cpu", lambda: library._choose_for_cuda(HOST))
    library.choose_kernel.cache_clear()
    attention._say_once.cache_clear()

    def use():
        centre, offsets = torch.full((1, 1, 2), 0.5), torch.zeros(1, 1, 1, 1, 1, 2)
        value, logits = torch.tensor([1.0, 3.0]).view(1, 2, 1, 1), torch.zeros(1, 1, 1, 1)
        for _ in range(2):
            assert deformable_attention(value, [(1, 2)], torch.ones(1, 1, 2), centre, offsets, logits) == 2
        assert attention.active_kernel("cpu") == "reference"
        (message,) = caplog.messages
        assert "plain torch" in message and "\n" not in message
        return message

    yield use
    library.choose_kernel.cache_clear()


@pytest.mark.parametrize(
    ("right", "wrong", "result"),
    [
        ("level.start + int(", "int(", "output in torch.float64"),
        ("(grad_logits[point] - mean)", "grad_logits[point]", "gradient of logits"),
        ("w * float(x.at[3])", "w * float(x.at[2])", "gradient of value in torch.float32"),
        ("unsigned(bits) << 16", "unsigned(bits) << 15", "output in torch.bfloat16"),
    ],
)
def test_a_wrong_kernel_is_caught_at_first_use(first_use, tmp_path, monkeypatch, right, wrong, result):
    source = shutil.copytree(simulated_cuda.SOURCES, tmp_path / "wrong") / "cuda.cu"
    source.write_text(source.read_text().replace(right, wrong))
    launch = simulated_cuda.launcher(simulated_cuda.build("90", source.parent))
    monkeypatch.setattr(driver, "Module", lambda code, device: SimpleNamespace(launch=launch))
    assert f"failed its check (its {result}" in first_use()


def test_a_source_that_does_not_compile(first_use, sources):
    (sources / "cuda.cu").write_text("#error not today\n")
    message = first_use()
    assert "could not be compiled" in message and "not today" in message


def test_a_gpu_older_than_nvrtc(first_use, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (3, 0))
    assert "no longer compiles for sm_30" in first_use()


def test_without_cuda_bindings(first_use, monkeypatch):
    monkeypatch.delattr("obj2seq.layers.op.driver")
    monkeypatch.delitem(sys.modules, "obj2seq.layers.op.driver")
    monkeypatch.setitem(sys.modules, "cuda.bindings", None)
    assert "needs the package cuda-bindings" in first_use()


def test_a_first_use_inside_a_graph_capture_is_refused_and_not_remembered(first_use, sources, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(RuntimeError, match="before capturing"):
        patch.setattr(torch.cuda, "is_current_stream_capturing", lambda: True)
        first_use()
    assert library.choose_kernel.cache_info().currsize == 0


THROUGH_THE_DRIVER = """
import ctypes
from types import SimpleNamespace
import torch
from obj2seq.layers.op import check, library

stream, device, driver = SimpleNamespace(cuda_stream=0), torch.device("cpu", 0), ctypes.CDLL("libcuda.so.1")
torch.cuda.current_stream = lambda device: stream
torch.cuda.get_device_capability = lambda device: (9, 0)
torch.cuda.is_current_stream_capturing = lambda: False

kernel, lack = library._choose_for_cuda(device)
assert kernel, lack
last_stream = ctypes.c_void_p.in_dll(driver, "last_stream")
assert last_stream.value == 1
stream.cuda_stream = 2**46 + 16
check._check_all(kernel, device)
assert last_stream.value == stream.cuda_stream and driver.contexts_pushed() == 0
"""


def test_the_whole_first_use_runs_through_cuda_bindings_on_a_simulated_driver(tmp_path):
    """The check launches from a thread that has no context, as autograd's threads may."""
    variables = {"LD_LIBRARY_PATH": str(simulated_cuda.build("90").parent), "OBJ2SEQ_CACHE": str(tmp_path)}
    command = [sys.executable, "-c", THROUGH_THE_DRIVER]
    root = simulated_cuda.SOURCES.parent
    done = subprocess.run(command, cwd=root, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
