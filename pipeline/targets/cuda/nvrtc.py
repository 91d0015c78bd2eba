"""Builds a kernel to PTX with NVRTC, in a child process."""

import ctypes
from ctypes import byref
from pathlib import Path

from ...core.errors import RowError
from .libraries import NVRTC_PACKAGE, NativeLibrary, packaged_file

_LIBRARY = "libnvrtc.so.12"


def find_nvrtc() -> Path:
    if path := packaged_file(NVRTC_PACKAGE, _LIBRARY):
        return path
    raise RowError("unavailable", "the CUDA ukernels are built with NVRTC: install ukbench[cuda]")


def build_ptx(
    library: Path, source: Path, include: Path, capability: int
) -> tuple[bytes | None, str]:
    """The PTX unless it failed, and the log. It is also assembled, which the log tells of."""
    # NVRTC opens this by its bare name.
    for builtins in library.parent.glob("libnvrtc-builtins.so.*"):
        ctypes.CDLL(str(builtins))
    raw = ctypes.CDLL(str(library))
    raw.nvrtcGetErrorString.restype = ctypes.c_char_p
    nvrtc, program = NativeLibrary(raw, "compile-error", raw.nvrtcGetErrorString), ctypes.c_void_p()
    nvrtc(
        "nvrtcCreateProgram",
        byref(program),
        source.read_bytes(),
        source.name.encode(),
        0,
        None,
        None,
    )
    options = [b"-std=c++17", b"-arch=sm_%d" % capability, b"-Xptxas=-v", b"-I" + bytes(include)]
    failed = raw.nvrtcCompileProgram(
        program, len(options), (ctypes.c_char_p * len(options))(*options)
    )

    def read(what: str) -> bytes:
        nvrtc(f"nvrtcGet{what}Size", program, byref(size := ctypes.c_size_t()))
        nvrtc(f"nvrtcGet{what}", program, buffer := ctypes.create_string_buffer(size.value))
        return buffer.value

    log = read("ProgramLog").decode(errors="replace").replace(f"{source.parent}/", "")
    return None if failed else read("PTX"), log
