"""Times a call by the GPU's own timestamps, through CUPTI. It sees any library's kernels alike."""

import contextlib
import ctypes
import struct
from collections.abc import Callable
from functools import cache
from typing import Any

from ...core.errors import RowError
from . import driver
from .libraries import CUPTI_PACKAGE, NativeLibrary, naming_errors, packaged_file

_LIBRARY = "libcupti.so.12"
# From CUpti_ActivityKind: copies, fills and kernels.
_KINDS = (1, 2, 10)
# The records of all three begin with their kind, and have their start and end in ns at byte 16.
_RECORD = struct.Struct("=I12xQQ")
_BUFFER_BYTES = 1 << 20
_FORCED_FLUSH = 1
_SIZE, _ADDRESS = ctypes.c_size_t, ctypes.c_void_p
_Request = ctypes.CFUNCTYPE(None, *map(ctypes.POINTER, (_ADDRESS, _SIZE, _SIZE)))
_Complete = ctypes.CFUNCTYPE(None, _ADDRESS, ctypes.c_uint32, _ADDRESS, _SIZE, _SIZE)


class GpuClock:
    """Pickled into the worker."""

    method = "timed by CUPTI"

    def settle(self, is_cold: bool) -> None:
        if is_cold:
            driver.evict_l2()
        driver.synchronise()

    def wait(self) -> None:
        driver.synchronise()

    def span_us(self, call: Callable[[], None]) -> float:
        """From the start of the call's first work on the device to the end of its last."""
        spans = _recorder().record(call)
        if not spans or any(not 0 < start <= end for start, end in spans):
            raise RowError("run-error", "CUPTI gave no times for what the call ran on the GPU")
        return (max(end for _, end in spans) - min(start for start, _ in spans)) / 1e3


class _Recorder:
    def __init__(self, raw: ctypes.CDLL) -> None:
        self._cupti = NativeLibrary(raw, "unavailable", naming_errors(raw.cuptiGetResultString))
        self._buffers: dict[int, Any] = {}
        self._spans: list[tuple[int, int]] = []
        self._callbacks = _Request(self._lend), _Complete(self._take_back)
        self._cupti("cuptiActivityRegisterCallbacks", *self._callbacks)

    def record(self, call: Callable[[], None]) -> list[tuple[int, int]]:
        """Only for this long: the callbacks need the GIL, which other calls of IREE's may hold."""
        for kind in _KINDS:
            self._cupti("cuptiActivityEnable", kind)
        call()
        self._cupti("cuptiActivityFlushAll", _FORCED_FLUSH)
        for kind in _KINDS:
            self._cupti("cuptiActivityDisable", kind)
        spans, self._spans = self._spans, []
        return spans

    def _lend(self, address: Any, size: Any, max_records: Any) -> None:
        buffer = (ctypes.c_uint64 * (_BUFFER_BYTES // 8))()
        self._buffers[ctypes.addressof(buffer)] = buffer
        address[0], size[0], max_records[0] = ctypes.addressof(buffer), _BUFFER_BYTES, 0

    def _take_back(self, _context: int, _stream: int, address: int, _size: int, used: int) -> None:
        record, next_record = _ADDRESS(), self._cupti.raw.cuptiActivityGetNextRecord
        while next_record(_ADDRESS(address), _SIZE(used), ctypes.byref(record)) == 0:
            kind, start, end = _RECORD.unpack(ctypes.string_at(record, _RECORD.size))
            if kind in _KINDS:
                self._spans.append((start, end))
        del self._buffers[address]


@cache
def _recorder() -> _Recorder:
    # A toolkit on the loader's path comes first, since it was installed with the driver.
    for place in filter(None, (_LIBRARY, packaged_file(CUPTI_PACKAGE, _LIBRARY))):
        with contextlib.suppress(OSError):
            return _Recorder(ctypes.CDLL(str(place)))
    raise RowError("unavailable", f"timing needs CUPTI: install ukbench[cuda], or {CUPTI_PACKAGE}")
