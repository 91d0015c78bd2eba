"""The CUDA driver, for what IREE's runtime does not offer. Only child processes call it."""

import ctypes
from ctypes import byref
from dataclasses import dataclass
from functools import cache

from ...core.errors import RowError
from .libraries import NativeLibrary, naming_errors

# From CUdevice_attribute in cuda.h.
_MEMORY_KHZ, _BUS_BITS, _L2_BYTES, _MAJOR, _MINOR = 36, 37, 38, 75, 76
_MAX_NAME = 256
# A cache does not always drop its oldest line, so a sweep of its own size would leave some.
_SWEEP_FACTOR = 2


@dataclass(frozen=True)
class Gpu:
    name: str
    # 90 for sm_90.
    capability: int
    memory_bytes: int
    l2_bytes: int
    # In theory, from the memory's clock and width. None where the driver tells neither.
    peak_gbs: float | None
    # The newest release whose PTX its driver takes.
    cuda: tuple[int, int]


@cache
def _driver() -> tuple[NativeLibrary, int]:
    """With the first visible device."""
    try:
        raw = ctypes.CDLL("libcuda.so.1")
    except OSError:
        raise RowError("unavailable", "there is no NVIDIA driver (libcuda.so.1)") from None
    driver = NativeLibrary(raw, "unavailable", naming_errors(raw.cuGetErrorName))
    driver("cuInit", 0)
    driver("cuDeviceGet", byref(device := ctypes.c_int()), 0)
    return NativeLibrary(raw, "run-error", naming_errors(raw.cuGetErrorName)), device.value


@cache
def describe_gpu() -> Gpu:
    driver, device = _driver()

    def attribute(number: int) -> int:
        driver("cuDeviceGetAttribute", byref(value := ctypes.c_int()), number, device)
        return value.value

    driver("cuDeviceGetName", name := ctypes.create_string_buffer(_MAX_NAME), _MAX_NAME, device)
    driver("cuDeviceTotalMem_v2", byref(memory := ctypes.c_size_t()), device)
    # Two transfers a clock.
    peak_gbs = 2 * attribute(_MEMORY_KHZ) * attribute(_BUS_BITS) / 8 / 1e6
    capability = 10 * attribute(_MAJOR) + attribute(_MINOR)
    driver("cuDriverGetVersion", byref(version := ctypes.c_int()))
    cuda = version.value // 1000, version.value % 1000 // 10
    l2_bytes = attribute(_L2_BYTES)
    return Gpu(name.value.decode(), capability, memory.value, l2_bytes, peak_gbs or None, cuda)


@cache
def _context() -> ctypes.c_void_p:
    """The primary one, which IREE and PyTorch use too."""
    driver, device = _driver()
    driver("cuDevicePrimaryCtxRetain", byref(context := ctypes.c_void_p()), device)
    return context


def _current() -> NativeLibrary:
    driver, _ = _driver()
    driver("cuCtxSetCurrent", _context())
    return driver


def synchronise() -> None:
    _current()("cuCtxSynchronize")


@cache
def _sweep() -> tuple[ctypes.c_uint64, ctypes.c_size_t]:
    size = ctypes.c_size_t(_SWEEP_FACTOR * describe_gpu().l2_bytes)
    _current()("cuMemAlloc_v2", byref(address := ctypes.c_uint64()), size)
    return address, size


def evict_l2() -> None:
    address, size = _sweep()
    _current()("cuMemsetD8_v2", address, 0, size)
    synchronise()
