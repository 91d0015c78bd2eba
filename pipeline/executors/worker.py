"""Runs a program that computes in the host's memory, on buffers that rows can share."""

import contextlib
import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np

from ..core.buffers import as_bytes, fresh_buffer
from ..core.tensors import Array, Signature
from ..process.child import limit_time
from ..results.rows import Phases
from ..toolchain.context import Context
from ..verify.checking import checker_for
from ..verify.datasets import Dataset
from .base import LoadRequest, LoadResult, Turns
from .eviction import evict
from .packing import check_buffers, poison_buffer
from .suspended import ChildExecutor, Engine


class Loaded(Protocol):
    def reset(self) -> None:
        """Put back what the program keeps from call to call, as it was when it was loaded."""

    def call(self) -> None:
        """Run to completion. This alone is the device wall."""

    def take_results(self) -> Sequence[Array]:
        """The last call's results, readable by the host."""


class Program(Engine, Protocol):
    @property
    def shared_runtime(self) -> Hashable | None:
        """Equal for programs that can be loaded side by side in one process."""

    def load(
        self, inputs: Sequence[Array], outputs: Sequence[Array]
    ) -> AbstractContextManager[Loaded]:
        """Bind these buffers, of which an output may also be an input.

        With no `outputs`, each call allocates its results.
        """


class WorkerExecutor(ChildExecutor):
    def __init__(self, program: Program, signature: Signature, context: Context) -> None:
        loader = partial(run_load, program, signature, context.cpus)
        super().__init__(program, loader, context)
        self.shared_runtime = program.shared_runtime


class _Call(NamedTuple):
    wall_us: float
    # A call returns only when it is complete. It launches while its own thread is on a CPU.
    launch_us: float
    cpu_us: float


class _Buffers:
    """The worker's CPUs are on one NUMA node, and so are the pages that it touches first."""

    def __init__(self, signature: Signature, request: LoadRequest) -> None:
        self._signature, self._dataset = signature, request.dataset
        self.sources = request.dataset.buffers()
        self.inputs, self.storage, self.copies = (
            [fresh_buffer(tensor.stored.shape, tensor.stored.numpy) for tensor in tensors]
            for tensors in (signature.inputs, signature.results, signature.results)
        )
        # The first touch of a page is not part of any transfer.
        _copy(self.inputs, self.sources)
        for copy in self.copies if request.timed else ():
            as_bytes(copy).fill(0)
        # Only these are put back before a call. Copying the rest would disturb the caches.
        self.overwritten = set[int]()
        self.users = 0
        self.uploaded = [x for x in range(len(self.inputs)) if x not in signature.constants]

    def suit(self, signature: Signature, dataset: Dataset) -> bool:
        own = self._signature
        if (own.inputs, own.results) != (signature.inputs, signature.results):
            return False
        return dataset == self._dataset or not any(map(_differ, self.sources, dataset.buffers()))

    def changed(self, indices: Sequence[int]) -> set[int]:
        return {index for index in indices if _differ(self.inputs[index], self.sources[index])}

    @property
    def is_tainted(self) -> bool:
        return self.users > 1 and bool(self.changed(range(len(self.inputs))) - self.overwritten)


# An entry for each program that is loaded in this process.
_in_use: list[_Buffers] = []


@contextlib.contextmanager
def _buffers_for(signature: Signature, request: LoadRequest) -> Iterator[_Buffers]:
    found = next((each for each in _in_use if each.suit(signature, request.dataset)), None)
    buffers = found or _Buffers(signature, request)
    buffers.users += 1
    _in_use.append(buffers)
    try:
        yield buffers
    finally:
        _in_use.remove(buffers)


def run_load(
    program: Program,
    signature: Signature,
    cpus: tuple[int, ...],
    request: LoadRequest,
    timeout_s: float,
) -> Turns:
    """Runs in the worker."""
    engine = program.start()
    checker = checker_for(request.dataset, len(signature.results))
    checker.remember(request.known)

    def reset() -> None:
        loaded.reset()
        for index in buffers.overwritten:
            np.copyto(buffers.inputs[index], buffers.sources[index])
        for index in signature.stored_results:
            if request.timed:
                # NaN or -1. The full poison would push the inputs out of the cache.
                as_bytes(buffers.storage[index]).fill(0xFF)
            else:
                poison_buffer(checker, index, signature.results[index], buffers.storage[index])

    def settle() -> None:
        if request.is_cold:
            evict(cpus)

    calls: list[_Call] = []
    verdicts, phases, is_tainted = [], None, False
    with (
        _buffers_for(signature, request) as buffers,
        program.load(buffers.inputs, _outputs(signature, buffers)) as loaded,
    ):
        buffers.overwritten.update(signature.in_place.values())
        deadline = time.monotonic() + request.budget_s
        for untimed, timed in request.turn_sizes:
            for index in range(-untimed, timed):
                limit_time(timeout_s)
                reset()
                if request.timed and index >= 0 and len(calls) == request.calls - 1:
                    results, call, phases = _call_with_transfers(loaded, buffers, settle)
                else:
                    settle()
                    call, results = _call(loaded), loaded.take_results()
                limit_time(0)
                calls += [call] * (index >= 0)
                verdicts.append(check_buffers(checker, results, signature.results))
                del results
                if len(verdicts) == 1:
                    buffers.overwritten |= buffers.changed(signature.overwritable)
                if verdicts[-1].mismatch:
                    is_tainted = is_tainted or buffers.is_tainted
                if time.monotonic() > deadline:
                    break
            yield
        limit_time(timeout_s)
    device_us, cpu_us = [x.wall_us for x in calls], [x.cpu_us for x in calls]
    return LoadResult(device_us, phases, verdicts, engine, is_tainted, cpu_us)


def _outputs(signature: Signature, buffers: _Buffers) -> list[Array]:
    outputs = {index: buffers.storage[index] for index in signature.stored_results}
    outputs |= {result: buffers.inputs[index] for result, index in signature.in_place.items()}
    return [outputs[index] for index in sorted(outputs)]


def _call(loaded: Loaded) -> _Call:
    cpu_before, busy_before = time.process_time_ns(), time.thread_time_ns()
    launched = time.perf_counter_ns()
    loaded.call()
    wall = time.perf_counter_ns() - launched
    busy = min(time.thread_time_ns() - busy_before, wall)
    return _Call(wall / 1e3, busy / 1e3, (time.process_time_ns() - cpu_before) / 1e3)


def _call_with_transfers(
    loaded: Loaded, buffers: _Buffers, settle: Callable[[], None]
) -> tuple[Sequence[Array], _Call, Phases]:
    began = time.perf_counter_ns()
    for index in buffers.uploaded:
        np.copyto(buffers.inputs[index], buffers.sources[index])
    upload_us = (time.perf_counter_ns() - began) / 1e3
    settle()
    call = _call(loaded)
    completed = time.perf_counter_ns()
    results = loaded.take_results()
    _copy(buffers.copies, results)
    phases = Phases(
        upload=upload_us,
        launch=call.launch_us,
        wait=call.wall_us - call.launch_us,
        read_back=(time.perf_counter_ns() - completed) / 1e3,
    )
    return results, call, phases


def _differ(one: Array, other: Array) -> bool:
    return not np.array_equal(as_bytes(one), as_bytes(other))


def _copy(targets: Sequence[Array], sources: Sequence[Array]) -> None:
    for target, source in zip(targets, sources, strict=True):
        np.copyto(target, source)
