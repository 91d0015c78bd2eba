"""Tells the user when it is IREE's data tiling that fails to compile a module."""

import os
from collections.abc import Sequence

from ...core.errors import RowError
from ...toolchain.context import Context
from ..steps import BuildSteps
from .data_tiling import TILING_FLAG

_TILED, _UNTILED = f"{TILING_FLAG}=true", f"{TILING_FLAG}=false"


def with_tiling_advice(
    error: RowError, module: str, flags: Sequence[str], steps: BuildSteps, context: Context
) -> RowError:
    """Tries the compile without it, so that the advice is known to work."""
    if error.status != "compile-error" or _TILED not in flags:
        return error
    toolchain = context.toolchain
    untiled = [_UNTILED if flag == _TILED else flag for flag in flags]
    finished = context.processes.run(
        [toolchain.compiler, module, *untiled, "-o", os.devnull],
        context.settings.timeout,
        cwd=steps.folder,
        environment=toolchain.linker_environment,
    )
    if finished.returncode != 0:
        return error
    return RowError(error.status, f"{error.message}. It compiles with --config data_tiling=false")
