"""Times a call by the GPU's own timestamps, through CUPTI. It sees any library's kernels alike."""

from collections.abc import Callable, Iterable
from functools import cache
from typing import Any, NamedTuple

from ...core.errors import RowError
from . import driver
from .bindings import load_bindings

_BUFFER_BYTES = 1 << 20
_FORCED_FLUSH = 1


class Activity(NamedTuple):
    """A kernel, a copy or a fill, from its start to its end in ns."""

    start: int
    end: int
    is_kernel: bool = True
    # What tells one launch of a graph from another. It is 0 outside a graph.
    graph_launch: int = 0


def device_ns(activities: Iterable[Activity]) -> int:
    """From the first start to the last end, less each wait for a graph to be built."""
    total, launches, ordered = 0, {0}, sorted(activities)
    now = ordered[0].start
    for each in ordered:
        if each.graph_launch not in launches:
            launches.add(each.graph_launch)
            now = max(now, each.start)
        total, now = total + max(each.end - now, 0), max(now, each.end)
    return total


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
        activities = _recorder().record(call)
        if not activities or any(not 0 < each.start <= each.end for each in activities):
            raise RowError("run-error", "CUPTI gave no times for what the call ran on the GPU")
        return device_ns(activities) / 1e3


class _Recorder:
    def __init__(self) -> None:
        self._cupti = load_bindings("cupti.cupti")
        self._kinds = self._cupti.ActivityKind
        self._activities: list[Activity] = []
        # Of the last call. A process times only one row.
        self._had_several = False
        self._cupti.activity_register_callbacks(lambda: (_BUFFER_BYTES, 0), self._take)

    def record(self, call: Callable[[], None]) -> list[Activity]:
        """Only for this long: the callbacks need the GIL, which other calls of IREE's may hold.

        To let kernels overlap, CUPTI adds code to each block. A lone kernel is spared that.
        """
        kernels = self._kinds.CONCURRENT_KERNEL if self._had_several else self._kinds.KERNEL
        kinds = (self._kinds.MEMCPY, self._kinds.MEMSET, kernels)
        for kind in kinds:
            self._cupti.activity_enable(kind)
        call()
        self._cupti.activity_flush_all(_FORCED_FLUSH)
        for kind in kinds:
            self._cupti.activity_disable(kind)
        activities, self._activities = self._activities, []
        self._had_several = sum(each.is_kernel for each in activities) > 1
        return activities

    def _take(self, records: Iterable[Any]) -> None:
        kernels = (self._kinds.KERNEL, self._kinds.CONCURRENT_KERNEL)
        self._activities += [
            Activity(x.start, x.end, x.kind in kernels, x.graph_id and x.correlation_id)
            for x in records
            if x.kind in (*kernels, self._kinds.MEMCPY, self._kinds.MEMSET)
        ]


@cache
def _recorder() -> _Recorder:
    try:
        return _Recorder()
    except RowError:
        raise
    except Exception as error:
        raise RowError(
            "unavailable", f"timing needs CUPTI, which failed to start: {error}"
        ) from None
