"""Builds the C ukernels into objects that IREE can link."""

import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path

from ...toolchain.zig import zig, zig_environment
from ..rewriting import keep_kernel_source
from ..steps import BuildSteps
from .families import Family

# IREE's loader gives a kernel no C library, no unwinder and no thread-local storage.
_FREESTANDING = (
    *("-std=gnu11", "-O3", "-g0", "-fPIC", "-ffreestanding", "-ffp-contract=fast"),
    *("-fno-sanitize=all", "-fno-stack-protector", "-fno-unwind-tables"),
    *("-fvisibility=hidden", "-fomit-frame-pointer", "-Wall", "-Wextra"),
)


def compile_flags(family: Family) -> list[str]:
    return ["-target", f"{family.architecture}-linux-none", *family.flags, *_FREESTANDING]


def build_kernels(
    sources: Mapping[str, str], family: Family, library: Path, steps: BuildSteps
) -> None:
    """Leave SYMBOL.o in the build's folder, beside the sources to edit and rebuild it from.

    `sources` has the C for each symbol, which includes files of `library`.
    """
    if sources:
        shutil.copytree(library, steps.folder / "ukernels")
    with tempfile.TemporaryDirectory(prefix="ukbench-") as zig_cache:
        environment = zig_environment(zig_cache)
        for symbol, text in sources.items():
            arguments = ["cc", *compile_flags(family), "-Iukernels"]
            arguments += ["-c", f"{symbol}.c", "-o", f"{symbol}.o"]
            keep_kernel_source(f"{symbol}.c", text, [["python-zig", *arguments]], steps)
            steps.run([zig(), *arguments], environment)
