"""A baseline, on the same buffers and the same CPUs as the compiled variants."""

import contextlib
import ctypes
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from ..core.tensors import Array
from ..workloads.base import Baseline
from ..workloads.libraries import LIBRARIES, Library

# IREE pools its temporaries. This spares PyTorch, too, the page faults of allocating at each call.
_KEEP_FREED_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 40)}


@cache
def _library(name: str, cpus: tuple[int, ...]) -> Library:
    library = LIBRARIES[name]()
    if name == "numpy":
        # Left alone, two OpenBLAS threads often share a core for a while after a pause.
        threads = sorted(int(task.name) for task in Path("/proc/self/task").iterdir())
        threads.sort(key=lambda thread: thread != os.getpid())
        if len(threads) == len(cpus):
            for thread, cpu in zip(threads, cpus, strict=True):
                os.sched_setaffinity(thread, {cpu})
    return library


@dataclass(frozen=True)
class BaselineProgram:
    baseline: Baseline
    cpus: tuple[int, ...]
    updates: Mapping[int, int]
    # Its threads spin after a call, so it needs a process that can be suspended.
    shared_runtime = None

    @property
    def environment(self) -> Mapping[str, str]:
        threads = str(len(self.cpus))
        counts = {"OMP_NUM_THREADS": threads, "MKL_NUM_THREADS": threads}
        # On Arm, PyTorch multiplies with OpenBLAS too.
        counts["OPENBLAS_NUM_THREADS"] = threads
        if self.baseline.library == "numpy":
            return counts
        places = ",".join(f"{{{cpu}}}" for cpu in self.cpus)
        pinning = {"MKL_DYNAMIC": "false", "OMP_PLACES": places, "OMP_PROC_BIND": "close"}
        return {**counts, **pinning, **_KEEP_FREED_MEMORY}

    @property
    def engine_module(self) -> str:
        return self.baseline.library

    def start(self) -> str:
        return f"{self.baseline.method}; {_library(self.baseline.library, self.cpus).describe()}"

    @contextlib.contextmanager
    def load(
        self, inputs: Sequence[Array], outputs: Sequence[Array]
    ) -> Iterator["_LoadedBaseline"]:
        library = _library(self.baseline.library, self.cpus)
        loaded = _LoadedBaseline(self, library, inputs, outputs)
        yield loaded
        loaded.unload()
        # What malloc has kept is not needed while the other rows are loaded.
        ctypes.CDLL(None).malloc_trim(0)


class _LoadedBaseline:
    def __init__(
        self,
        program: BaselineProgram,
        library: Library,
        inputs: Sequence[Array],
        outputs: Sequence[Array],
    ) -> None:
        self._library, self._types = library, program.baseline.results
        self._updates = program.updates
        self._inputs = [library.wrap(array) for array in inputs]
        self._run = program.baseline.prepare(library, self._inputs)
        self._outputs = [library.wrap(array) for array in outputs]
        self._results: Sequence[Any] = []

    def reset(self) -> None:
        """A baseline keeps nothing from call to call."""

    def call(self) -> None:
        outputs = self._outputs or self._allocate()
        self._results = self._run(outputs) or outputs

    def _allocate(self) -> list[Any]:
        outputs = [self._library.wrap(np.empty(each.shape, each.numpy)) for each in self._types]
        for result, index in self._updates.items():
            self._library.copy(outputs[result], self._inputs[index])
        return outputs

    def take_results(self) -> Sequence[Array]:
        results, self._results = self._results, []
        return [self._library.unwrap(each) for each in results]

    def unload(self) -> None:
        del self._run
