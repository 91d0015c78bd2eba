"""Runs a program on a device that has a memory and a clock of its own."""

import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Protocol

import numpy as np

from ..core.tensors import Array, Signature
from ..process.child import Child, limit_time
from ..results.rows import Phases
from ..toolchain.context import Context
from ..verify.checking import checker_for
from .base import LoadRequest, LoadResult, Turns
from .packing import check_buffers, poison_buffer
from .suspended import ChildExecutor, Engine

# How much of the device's memory is free is not known, so only small rows wait in it.
_MAX_PAUSED_BYTES = 256 << 20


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
    """Shares no process, since a fault on the device would be blamed on every later call."""

    def __init__(
        self, program: ResidentProgram, clock: Clock, signature: Signature, context: Context
    ) -> None:
        super().__init__(program, partial(run_load, program, clock, signature), context)
        self._is_small = signature.nbytes <= _MAX_PAUSED_BYTES and not signature.weights

    def _note_footprint(self, child: Child) -> None:
        if self._is_small:
            super()._note_footprint(child)


def run_load(
    program: ResidentProgram,
    clock: Clock,
    signature: Signature,
    request: LoadRequest,
    timeout_s: float,
) -> Turns:
    """In a timed load only the last call is checked: a read-back takes far longer than a call."""
    engine = f"{program.start()}; {clock.method}"
    checker = checker_for(request.dataset, len(signature.results))
    checker.remember(request.known)
    inputs = request.dataset.buffers()
    results = {index: signature.results[index] for index in signature.stored_results}
    poison = [np.empty(x.stored.shape, x.stored.numpy) for x in results.values()]
    for index, array in zip(results, poison, strict=True):
        poison_buffer(checker, index, results[index], array)
    device_us: list[float] = []
    verdicts, phases, is_first = [], None, True
    with program.load() as loaded:
        deadline = time.monotonic() + request.budget_s
        for untimed, timed in request.turn_sizes:
            for index in range(-untimed, timed):
                limit_time(timeout_s)
                is_last = index >= 0 and len(device_us) == request.calls - 1
                is_checked = is_last or not request.timed
                is_reset = is_checked or is_first or signature.state
                upload_us = _upload(loaded, clock, poison, inputs) if is_reset else 0
                is_first = False
                clock.settle(request.is_cold)
                host_us, span_us = _call(loaded, clock, request.timed)
                device_us += [span_us] * (index >= 0)
                if is_checked:
                    began = time.perf_counter_ns()
                    outputs = loaded.read_results()
                    phases = Phases(
                        upload=upload_us,
                        launch=max(host_us - span_us, 0),
                        wait=span_us,
                        read_back=(time.perf_counter_ns() - began) / 1e3,
                    )
                    limit_time(0)
                    verdicts.append(check_buffers(checker, outputs, signature.results))
                    del outputs
                if time.monotonic() > deadline:
                    break
            yield
        limit_time(timeout_s)
    return LoadResult(device_us, phases if request.timed else None, verdicts, engine)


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
