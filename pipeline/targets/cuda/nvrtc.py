"""Builds a kernel to PTX with NVRTC, in a child process."""

import os
from pathlib import Path

from ...core.errors import RowError
from ...core.packages import installed_version
from .bindings import BINDINGS_PACKAGE, INSTALL, NVRTC_PACKAGE, checked, load_bindings


def nvrtc_version() -> str:
    """Of pip's package, which the bindings take before any toolkit."""
    if installed_version(BINDINGS_PACKAGE) and (version := installed_version(NVRTC_PACKAGE)):
        return version
    raise RowError("unavailable", f"the CUDA ukernels are built with NVRTC: {INSTALL}")


def build_ptx(source: Path, include: Path, arch: str) -> tuple[bytes | None, str]:
    """The PTX unless it failed, and the log. It is also assembled, which the log tells of."""
    nvrtc, name = load_bindings("cuda.bindings.nvrtc"), source.name.encode()
    program = checked(
        "compile-error", nvrtc.nvrtcCreateProgram, source.read_bytes(), name, 0, [], []
    )
    options = [*map(os.fsencode, ("-std=c++17", f"-arch={arch}", "-Xptxas=-v", f"-I{include}"))]
    (failed,) = nvrtc.nvrtcCompileProgram(program, len(options), options)

    def read(what: str) -> bytes:
        text = bytes(checked("compile-error", getattr(nvrtc, f"nvrtcGet{what}Size"), program))
        checked("compile-error", getattr(nvrtc, f"nvrtcGet{what}"), program, text)
        return text.rstrip(b"\0")

    log = read("ProgramLog").decode(errors="replace").replace(f"{source.parent}/", "")
    return None if failed else read("PTX"), log
