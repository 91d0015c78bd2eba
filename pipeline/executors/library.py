"""A baseline, on the same buffers and the same CPUs as the compiled variants."""

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from ..libraries import LIBRARIES, Library
from ..tensors import Array
from ..workloads.base import Baseline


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

    @property
    def environment(self) -> Mapping[str, str]:
        threads = str(len(self.cpus))
        counts = {"OMP_NUM_THREADS": threads, "MKL_NUM_THREADS": threads}
        if self.baseline.library == "numpy":
            return {**counts, "OPENBLAS_NUM_THREADS": threads}
        places = ",".join(f"{{{cpu}}}" for cpu in self.cpus)
        return {**counts, "MKL_DYNAMIC": "false", "OMP_PLACES": places, "OMP_PROC_BIND": "close"}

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
        yield _LoadedBaseline(self.baseline, library, inputs, outputs)


class _LoadedBaseline:
    def __init__(
        self,
        baseline: Baseline,
        library: Library,
        inputs: Sequence[Array],
        outputs: Sequence[Array],
    ) -> None:
        self._library, self._types = library, baseline.results
        self._run = baseline.prepare(library)
        self._inputs = [library.wrap(array) for array in inputs]
        self._outputs = [library.wrap(array) for array in outputs]
        self._results = outputs

    def call(self) -> None:
        if self._outputs:
            self._run(self._inputs, self._outputs)
        else:
            self._results = [np.empty(tensor.shape, tensor.numpy) for tensor in self._types]
            self._run(self._inputs, [self._library.wrap(array) for array in self._results])

    def take_results(self) -> Sequence[Array]:
        results = self._results
        if not self._outputs:
            self._results = []
        return results
