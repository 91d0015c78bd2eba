"""Builds the C ukernels into objects that IREE can link."""

import shutil
import tempfile
from collections.abc import Mapping

from ...assets import UKERNELS
from ...toolchain import package_folder
from ..steps import BuildSteps
from .families import Family
from .matmul_plan import MatmulPlan

# IREE's loader gives a kernel no C library, no unwinder and no thread-local storage.
_FREESTANDING = (
    *("-std=gnu11", "-O3", "-g0", "-fPIC", "-ffreestanding", "-ffp-contract=fast"),
    *("-fno-sanitize=all", "-fno-stack-protector", "-fno-unwind-tables"),
    *("-fvisibility=hidden", "-fomit-frame-pointer", "-Wall", "-Wextra"),
)


def zig() -> str:
    return str(package_folder("ziglang") / "zig")


def compile_flags(family: Family) -> list[str]:
    return ["-target", f"{family.architecture}-linux-none", *family.flags, *_FREESTANDING]


def build_kernels(plans: Mapping[str, MatmulPlan], steps: BuildSteps) -> None:
    """Leave SYMBOL.o in the build's folder, beside the sources to edit and rebuild it from."""
    if plans:
        shutil.copytree(UKERNELS / "cpu", steps.folder / "ukernels")
    with tempfile.TemporaryDirectory(prefix="ukbench-") as zig_cache:
        environment = {"ZIG_GLOBAL_CACHE_DIR": zig_cache, "ZIG_LOCAL_CACHE_DIR": zig_cache}
        for symbol, plan in plans.items():
            (steps.folder / f"{symbol}.c").write_text(plan.c_source(symbol))
            arguments = ["cc", *compile_flags(plan.family), "-Iukernels"]
            arguments += ["-c", f"{symbol}.c", "-o", f"{symbol}.o"]
            built = False
            try:
                steps.run([zig(), *arguments], environment)
                built = True
            finally:
                # With the object at hand, the script needs only IREE's tools.
                steps.record(["python-zig", *arguments], enabled=not built)
