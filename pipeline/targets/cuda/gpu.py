"""The GPU of this machine, asked of a child process so that this one never holds a CUDA context."""

import contextlib
import os
import threading

from ...core.errors import RowError
from ...process.child import Child
from ...toolchain.context import Context
from .driver import Gpu, describe_gpu

_ASKING = threading.Lock()
# By the variables that choose the driver and the device.
_found: dict[tuple[str | None, ...], Gpu | str] = {}


def find_gpu(context: Context) -> Gpu | str:
    """Or why there is none."""
    key = tuple(map(os.environ.get, ("CUDA_VISIBLE_DEVICES", "LD_LIBRARY_PATH")))
    with _ASKING:
        if key not in _found:
            child = Child(context.processes, "the CUDA driver", "unavailable")
            with contextlib.closing(child):
                try:
                    _found[key] = child.call(0, describe_gpu)
                except RowError as error:
                    _found[key] = f"this machine has no usable GPU: {error}"
    return _found[key]


def require_gpu(context: Context) -> Gpu:
    if isinstance(gpu := find_gpu(context), str):
        raise RowError("unavailable", f"{gpu}; --compile-only and `ukbench bundle` need none")
    return gpu
