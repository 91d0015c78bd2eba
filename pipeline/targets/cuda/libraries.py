"""NVIDIA's libraries, through ctypes. Only child processes load them."""

import contextlib
import ctypes
import importlib.metadata
from collections.abc import Callable
from pathlib import Path

from ...core.errors import RowError, Status

NVRTC_PACKAGE = "nvidia-cuda-nvrtc-cu12"
CUPTI_PACKAGE = "nvidia-cuda-cupti-cu12"


def packaged_file(package: str, name: str) -> Path | None:
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        for file in importlib.metadata.files(package) or ():
            if file.name == name:
                return Path(str(file.locate()))
    return None


class NativeLibrary:
    """Its functions return 0 or a code, which `name_error` puts in words."""

    def __init__(
        self, library: ctypes.CDLL, status: Status, name_error: Callable[[int], bytes | None]
    ) -> None:
        self.raw, self._status, self._name_error = library, status, name_error

    def __call__(self, function: str, *arguments: object) -> None:
        if code := getattr(self.raw, function)(*arguments):
            name = (self._name_error(code) or b"an unknown error").decode()
            raise RowError(self._status, f"{function} failed with {name} ({code})")


def naming_errors(function: Callable[[int, object], int]) -> Callable[[int], bytes | None]:
    """For the driver and CUPTI, which write a code's name through a pointer."""

    def name_error(code: int) -> bytes | None:
        function(code, ctypes.byref(name := ctypes.c_char_p()))
        return name.value

    return name_error
