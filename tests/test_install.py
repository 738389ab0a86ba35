"""The wheel, installed outside the checkout. Only the dependencies come from the running environment."""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SOURCES = ["obj2seq", "task_specs", "csrc", "examples", "pyproject.toml", "setup.py", "README.md", "LICENSE"]


@pytest.fixture
def install(tmp_path):
    """Installs copies of the project's folders in a new environment, and gives a way to run its commands."""
    source, environment = tmp_path / "source", tmp_path / "environment"
    source.mkdir()
    for name in SOURCES:
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("*.so", "__pycache__"))
        else:
            shutil.copy(ROOT / name, source)
    venv.create(environment, symlinks=True)
    python = environment / "bin" / "python"
    # A path in a .pth file brings the dependencies, but not the editable install that their own .pth makes.
    packages = next(environment.glob("lib/python*/site-packages"))
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))

    def run(*command, **variables):
        variables = os.environ | {"PYTHONPATH": ""} | variables
        done = subprocess.run(
            [python, "-m", *command], cwd=tmp_path, env=variables, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout + done.stderr

    def make(*folders, **variables):
        options = ["--no-deps", "--no-build-isolation", "--no-index", "--ignore-installed"]
        run("pip", "install", *options, *(source / folder for folder in folders), **variables)
        shutil.rmtree(source)
        return run

    return make


@pytest.mark.skipif(sys.platform == "win32", reason="builds with a Unix compiler")
@pytest.mark.slow
def test_the_wheel_and_the_example_plugin_train_evaluate_and_draw(install, few_scenes, tmp_path):
    run = install(".", "examples/obj2seq-circles")
    assert "reference" not in run("obj2seq", "info")
    data = ["--data", few_scenes]
    run(
        "obj2seq",
        "train",
        *data,
        "--model",
        "nano",
        "--tasks",
        "pose,circles",
        "--epochs",
        "1",
        "--out",
        "run",
    )
    assert "circles" in run("obj2seq", "evaluate", "run", *data)
    run("obj2seq", "predict", "run", few_scenes / "val", "--threshold", "0", "--draw", "drawn")
    assert len(list((tmp_path / "drawn").iterdir())) == 3


def test_without_a_compiler_it_installs_works_and_says_what_it_lacks(install, untrained, few_scenes):
    run = install(".", CXX="no-such-compiler")
    output = run("obj2seq", "evaluate", untrained, "--data", few_scenes)
    assert "detection" in output and "compiler" in output
    assert "leaked" not in output


COMPILE = """
import shutil, sys
from pathlib import Path
from obj2seq.layers.op import nvrtc

assert not shutil.which("nvcc") and nvrtc.SOURCES.is_relative_to(sys.prefix)
for target in sys.argv[1:]:
    Path(target).write_bytes(nvrtc.compiled_kernels(target))
"""


def test_an_install_without_nvcc_compiles_the_cuda_kernels_for_every_generation(install, tmp_path):
    nvrtc = pytest.importorskip("cuda.bindings.nvrtc", reason="this build of torch has no NVRTC")
    if nvrtc.nvrtcVersion()[1:] < (12, 8):
        pytest.skip("sm_100 and sm_120 need NVRTC 12.8")
    run = install(".", CXX="no-such-compiler")
    (tmp_path / "compile_kernels.py").write_text(COMPILE)
    targets = ["sm_75", "sm_80", "sm_86", "sm_89", "sm_90", "sm_100", "sm_120"]
    run("compile_kernels", *targets, PATH="", OBJ2SEQ_CACHE=str(tmp_path / "cache"))
    codes = {(tmp_path / target).read_bytes() for target in targets}
    assert len(codes) == len(targets)
    for code in codes:
        assert code.startswith(b"\x7fELF")
        assert b"forward_bfloat16_8" in code and b"backward_float16_4" in code
