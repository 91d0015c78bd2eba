"""The CUDA driver, for what IREE's runtime does not offer. Only child processes call it."""

from dataclasses import dataclass
from functools import cache
from typing import Any

from ...core.errors import RowError
from .bindings import checked, load_bindings

_MAX_NAME = 256
# That of the bindings.
_FIRST_VERSION = 13000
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
def _driver() -> tuple[Any, Any]:
    """With the first visible device."""
    driver = load_bindings("cuda.bindings.driver")
    try:
        if (version := checked("unavailable", driver.cuDriverGetVersion)) < _FIRST_VERSION:
            raise RowError("unavailable", f"its driver is for CUDA {version // 1000}, and not 13")
        checked("unavailable", driver.cuInit, 0)
    except RuntimeError:
        raise RowError("unavailable", "there is no NVIDIA driver (libcuda.so.1)") from None
    return driver, checked("unavailable", driver.cuDeviceGet, 0)


@cache
def describe_gpu() -> Gpu:
    driver, device = _driver()

    def attribute(name: str) -> int:
        number = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(checked("unavailable", driver.cuDeviceGetAttribute, number, device))

    name = checked("unavailable", driver.cuDeviceGetName, _MAX_NAME, device)
    version = checked("unavailable", driver.cuDriverGetVersion)
    # Two transfers a clock.
    peak_gbs = 2 * attribute("MEMORY_CLOCK_RATE") * attribute("GLOBAL_MEMORY_BUS_WIDTH") / 8 / 1e6
    major, minor = (attribute(f"COMPUTE_CAPABILITY_{x}") for x in ("MAJOR", "MINOR"))
    return Gpu(
        name=name.partition(b"\0")[0].decode(),
        capability=10 * major + minor,
        memory_bytes=checked("unavailable", driver.cuDeviceTotalMem, device),
        l2_bytes=attribute("L2_CACHE_SIZE"),
        peak_gbs=peak_gbs or None,
        cuda=(version // 1000, version % 1000 // 10),
    )


@cache
def _context() -> Any:
    """The primary one, which IREE and PyTorch use too."""
    driver, device = _driver()
    return checked("run-error", driver.cuDevicePrimaryCtxRetain, device)


def _current() -> Any:
    driver, _ = _driver()
    checked("run-error", driver.cuCtxSetCurrent, _context())
    return driver


def synchronise() -> None:
    checked("run-error", _current().cuCtxSynchronize)


@cache
def _sweep() -> tuple[Any, int]:
    size = _SWEEP_FACTOR * describe_gpu().l2_bytes
    return checked("run-error", _current().cuMemAlloc, size), size


def evict_l2() -> None:
    address, size = _sweep()
    checked("run-error", _current().cuMemsetD8, address, 0, size)
    synchronise()
