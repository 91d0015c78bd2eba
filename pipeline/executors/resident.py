"""Runs a program on a device that has a memory and a clock of its own."""

import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Protocol

import numpy as np

from ..core.tensors import Array, Signature
from ..process.child import limit_time
from ..results.rows import Phases
from ..toolchain.context import Context
from .base import LoadRequest, LoadResult
from .packing import check_buffers, poison_buffer
from .worker import ChildExecutor, Engine, checker_for


class Resident(Protocol):
    def write_storage(self, storage: Sequence[Array]) -> None:
        """Upload the initial contents of the results that have their own storage."""

    def write_inputs(self, inputs: Sequence[Array]) -> None: ...

    def call(self) -> None:
        """It may return before the device has finished."""

    def read_results(self) -> Sequence[Array]: ...


class ResidentProgram(Engine, Protocol):
    def load(self) -> AbstractContextManager[Resident]: ...


class Clock(Protocol):
    method: str

    def settle(self, is_cold: bool) -> None:
        """Leave the device idle, and if asked with an empty cache."""

    def wait(self) -> None: ...

    def span_us(self, call: Callable[[], None]) -> float:
        """The device's time for the work that `call` submits and waits for."""


class ResidentExecutor(ChildExecutor):
    def __init__(
        self, program: ResidentProgram, clock: Clock, signature: Signature, context: Context
    ) -> None:
        super().__init__(program, context)
        self._arguments = (program, clock, signature)

    def load(self, request: LoadRequest) -> LoadResult:
        timeout_s = self._timeout_s
        return self._child.call(timeout_s, run_load, *self._arguments, request, timeout_s)


def run_load(
    program: ResidentProgram,
    clock: Clock,
    signature: Signature,
    request: LoadRequest,
    timeout_s: float,
) -> LoadResult:
    """In a timed load only the last call is checked: a read-back takes far longer than a call."""
    engine = f"{program.start()}; {clock.method}"
    checker = checker_for(request.dataset, len(signature.results))
    inputs = request.dataset.buffers()
    results = {index: signature.results[index] for index in signature.stored_results}
    poison = [np.empty(x.stored.shape, x.stored.numpy) for x in results.values()]
    for index, array in zip(results, poison, strict=True):
        poison_buffer(checker, index, results[index], array)
    device_us, verdicts, phases = [], [], None
    count = request.warmup + request.calls
    with program.load() as loaded:
        deadline = time.monotonic() + request.budget_s
        for index in range(count):
            limit_time(timeout_s)
            is_checked = not request.timed or index == count - 1
            is_reset = is_checked or not index or signature.state
            upload_us = _upload(loaded, clock, poison, inputs) if is_reset else 0
            clock.settle(request.is_cold)
            host_us, span_us = _call(loaded, clock, request.timed)
            device_us.append(span_us)
            if is_checked:
                began = time.perf_counter_ns()
                outputs = loaded.read_results()
                read_back = (time.perf_counter_ns() - began) / 1e3
                launch = max(host_us - span_us, 0)
                phases = Phases(upload=upload_us, launch=launch, wait=span_us, read_back=read_back)
                limit_time(0)
                verdicts.append(check_buffers(checker, outputs, signature.results))
                del outputs
            if time.monotonic() > deadline:
                break
        limit_time(timeout_s)
    return LoadResult(
        device_us[request.warmup :], phases if request.timed else None, verdicts, engine
    )


def _upload(
    loaded: Resident, clock: Clock, poison: Sequence[Array], inputs: Sequence[Array]
) -> float:
    """Returns what the inputs took."""
    loaded.write_storage(poison)
    clock.wait()
    began = time.perf_counter_ns()
    loaded.write_inputs(inputs)
    clock.wait()
    return (time.perf_counter_ns() - began) / 1e3


def _call(loaded: Resident, clock: Clock, is_timed: bool) -> tuple[float, float]:
    """Returns the call's time on the host and on the device. Untimed, both are the host's."""
    host_us = 0.0

    def call() -> None:
        nonlocal host_us
        began = time.perf_counter_ns()
        loaded.call()
        clock.wait()
        host_us = (time.perf_counter_ns() - began) / 1e3

    if not is_timed:
        call()
        return host_us, host_us
    span_us = clock.span_us(call)
    return host_us, span_us
