"""Runs a program in a Python process that belongs to one row."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import lru_cache
from typing import Protocol

import numpy as np

from ..core.buffers import as_bytes, fresh_buffer
from ..core.tensors import Array, Signature
from ..process.child import Child, limit_time
from ..results.rows import Phases
from ..toolchain.context import Context
from ..verify.checking import Checker
from ..verify.datasets import Dataset
from .base import Executor, LoadRequest, LoadResult
from .eviction import evict
from .packing import check_buffers, poison_buffer


class Loaded(Protocol):
    def reset(self) -> None:
        """Put back what the program keeps from call to call, as it was when it was loaded."""

    def call(self) -> None:
        """Run to completion. This alone is the device wall."""

    def take_results(self) -> Sequence[Array]:
        """The last call's results, readable by the host."""


class Engine(Protocol):
    """Pickled into the worker."""

    @property
    def environment(self) -> Mapping[str, str]: ...

    @property
    def engine_module(self) -> str: ...

    @property
    def flags(self) -> tuple[str, ...]:
        """The runtime flags, which can be set only once in a process."""

    def start(self) -> str:
        """Set the engine up, once for a process, and describe it."""


class Program(Engine, Protocol):
    def load(
        self, inputs: Sequence[Array], outputs: Sequence[Array]
    ) -> AbstractContextManager[Loaded]:
        """Bind these buffers, of which an output may also be an input.

        With no `outputs`, each call allocates its results.
        """


class ChildExecutor(Executor):
    """Holds the worker process that a program's module loads run in."""

    def __init__(self, program: Engine, context: Context) -> None:
        self._timeout_s = context.settings.timeout
        self._owns_child = not context.workers.is_shared
        preload = (__name__, program.engine_module)
        self._child = context.workers.get(
            (program.engine_module, program.flags, context.cpus),
            lambda: Child(
                context.processes,
                "the kernel",
                "run-error",
                context.cpus,
                program.environment,
                preload,
            ),
        )

    def close(self) -> str:
        output = self._child.output()
        if self._owns_child:
            self._child.close()
        return output


class WorkerExecutor(ChildExecutor):
    def __init__(self, program: Program, signature: Signature, context: Context) -> None:
        super().__init__(program, context)
        self._arguments = (program, signature, context.cpus)

    def load(self, request: LoadRequest) -> LoadResult:
        timeout_s = self._timeout_s
        return self._child.call(timeout_s, run_load, *self._arguments, request, timeout_s)


@lru_cache(maxsize=1)
def checker_for(dataset: Dataset, result_count: int) -> Checker:
    return Checker(dataset, result_count)


def run_load(
    program: Program,
    signature: Signature,
    cpus: tuple[int, ...],
    request: LoadRequest,
    timeout_s: float,
) -> LoadResult:
    """Runs in the worker, whose CPUs are on one NUMA node; so are the pages it touches first."""
    engine = program.start()
    checker = checker_for(request.dataset, len(signature.results))
    sources = request.dataset.buffers()
    inputs, copies = (
        [fresh_buffer(tensor.stored.shape, tensor.stored.numpy) for tensor in tensors]
        for tensors in (signature.inputs, signature.results)
    )
    storage = {i: fresh_buffer(copies[i].shape, copies[i].dtype) for i in signature.stored_results}
    outputs = storage | {result: inputs[index] for result, index in signature.in_place.items()}
    # The first touch of a page is not part of any transfer.
    _copy(inputs, sources)
    for copy in copies if request.timed else ():
        as_bytes(copy).fill(0)

    overwritten = [*signature.in_place.values()]

    def reset() -> None:
        loaded.reset()
        for index in overwritten:
            np.copyto(inputs[index], sources[index])
        for index, output in storage.items():
            if request.timed:
                # NaN or -1. The full poison would push the inputs out of the cache.
                as_bytes(output).fill(0xFF)
            else:
                poison_buffer(checker, index, signature.results[index], output)

    def settle() -> None:
        if request.is_cold:
            evict(cpus)

    device_us, verdicts, phases = [], [], None
    count = request.warmup + request.calls
    with program.load(inputs, [outputs[index] for index in sorted(outputs)]) as loaded:
        deadline = time.monotonic() + request.budget_s
        for index in range(count):
            limit_time(timeout_s)
            reset()
            if request.timed and index == count - 1:
                results, phases = _call_with_transfers(loaded, inputs, sources, copies, settle)
                device_us.append(phases.launch + phases.wait)
            else:
                settle()
                launched = time.perf_counter_ns()
                loaded.call()
                device_us.append((time.perf_counter_ns() - launched) / 1e3)
                results = loaded.take_results()
            limit_time(0)
            verdicts.append(check_buffers(checker, results, signature.results))
            del results
            if not index:
                # Copying the inputs that stay as they are would only disturb the caches.
                overwritten += [i for i in signature.overwritable if _differ(inputs[i], sources[i])]
            if time.monotonic() > deadline:
                break
        limit_time(timeout_s)
    return LoadResult(device_us[request.warmup :], phases, verdicts, engine)


def _call_with_transfers(
    loaded: Loaded,
    inputs: Sequence[Array],
    sources: Sequence[Array],
    copies: Sequence[Array],
    settle: Callable[[], None],
) -> tuple[Sequence[Array], Phases]:
    """A call returns only when it is complete. It launches while this thread is on a CPU, and
    waits while it is not."""
    began = time.perf_counter_ns()
    _copy(inputs, sources)
    uploaded = time.perf_counter_ns()
    settle()
    busy_before = time.thread_time_ns()
    launched = time.perf_counter_ns()
    loaded.call()
    completed = time.perf_counter_ns()
    busy = min(time.thread_time_ns() - busy_before, completed - launched)
    results = loaded.take_results()
    _copy(copies, results)
    return results, Phases(
        upload=(uploaded - began) / 1e3,
        launch=busy / 1e3,
        wait=(completed - launched - busy) / 1e3,
        read_back=(time.perf_counter_ns() - completed) / 1e3,
    )


def _differ(one: Array, other: Array) -> bool:
    return not np.array_equal(as_bytes(one), as_bytes(other))


def _copy(targets: Sequence[Array], sources: Sequence[Array]) -> None:
    for target, source in zip(targets, sources, strict=True):
        np.copyto(target, source)
