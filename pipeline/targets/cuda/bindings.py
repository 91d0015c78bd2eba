"""NVIDIA's Python bindings. Only child processes import them."""

import importlib
from collections.abc import Callable
from typing import Any

from ...core.errors import RowError, Status

BINDINGS_PACKAGE, CUPTI_PACKAGE = "cuda-bindings", "cupti-python"
NVRTC_PACKAGE = "nvidia-cuda-nvrtc"
INSTALL = "install ukbench[cuda]"


def load_bindings(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise RowError("unavailable", f"{error}: {INSTALL}") from None


def checked(status: Status, function: Callable[..., Any], *arguments: object) -> Any:
    """The bindings return a code, and then the result if there is one."""
    code, *results = function(*arguments)
    if code:
        raise RowError(status, f"{function.__name__} failed with {code.name}")
    return results[0] if results else None
