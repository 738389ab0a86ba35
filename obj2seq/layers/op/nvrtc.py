"""Compiles csrc/cuda.cu with NVRTC, which torch's wheel installs, and keeps the result in a cache."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from cuda.bindings import nvrtc
from platformdirs import user_cache_path

from obj2seq.layers.op.driver import checked

_PACKAGE = Path(__file__).parents[2]
# A wheel has the sources inside the package, and a checkout has them beside it.
SOURCES = _PACKAGE / "csrc" if (_PACKAGE / "csrc").is_dir() else _PACKAGE.parent / "csrc"
_PROGRAM = "cuda.cu"
_HEADERS = ("nvrtc_prelude.h", "arguments.h", "sampling.h")
_OPTIONS = ("--std=c++17", "--pre-include=nvrtc_prelude.h")
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def choose_target(capability: tuple[int, int]) -> str:
    """Machine code ("sm_90") for a GPU that NVRTC knows, else PTX ("compute_90") for the driver to finish."""
    wanted = 10 * capability[0] + capability[1]
    usable = [known for known in checked(nvrtc.nvrtcGetSupportedArchs()) if known <= wanted]
    if not usable:
        raise RuntimeError(f"NVRTC no longer compiles for sm_{wanted}")
    return f"sm_{wanted}" if wanted in usable else f"compute_{max(usable)}"


def compiled_kernels(target: str) -> bytes:
    """What the driver loads, from the cache if it is there."""
    sources = {name: (SOURCES / name).read_bytes() for name in (_PROGRAM, *_HEADERS)}
    key = hashlib.sha256(repr((sources, _OPTIONS, nvrtc.nvrtcVersion()[1:])).encode()).hexdigest()[:32]
    cache = Path(os.environ.get("OBJ2SEQ_CACHE") or user_cache_path("obj2seq"))
    file = cache / "kernels" / f"{target}-{key}.bin"

    # The file starts with a checksum, so one that is damaged, or that another process is still writing,
    # is passed over. A cache that cannot be read or written costs only time.
    with suppress(OSError):
        stored = file.read_bytes()
        checksum, code = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
        if checksum == hashlib.sha256(code).digest():
            return code
    code = _compile(sources, target)
    with suppress(OSError):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(hashlib.sha256(code).digest() + code)
    return code


def _compile(sources: dict[str, bytes], target: str) -> bytes:
    headers, names = [sources[name] for name in _HEADERS], [name.encode() for name in _HEADERS]
    options = [option.encode() for option in (*_OPTIONS, f"--gpu-architecture={target}")]
    program = checked(
        nvrtc.nvrtcCreateProgram(sources[_PROGRAM], _PROGRAM.encode(), len(headers), headers, names)
    )
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            log = _read(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
            raise RuntimeError(log.rstrip(b"\0").decode(errors="replace") or status.name)
        if target.startswith("sm_"):
            return _read(program, nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN)
        return _read(program, nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX)  # with the final zero byte
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _read(program: Any, get_size: Any, get_content: Any) -> bytes:
    content = bytearray(checked(get_size(program)))
    checked(get_content(program, content))
    return bytes(content)
