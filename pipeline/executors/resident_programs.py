"""A compiled module and a PyTorch baseline, each with its buffers on a device."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..core.errors import RowError
from ..core.tensors import Array, Signature
from ..workloads.base import Baseline
from ..workloads.libraries import Torch, TorchOnDevice
from .bindings import CompiledModule, LoadedFunction


class ResidentModule(CompiledModule):
    def load(self) -> contextlib.closing["_ResidentFunction"]:
        return contextlib.closing(_ResidentFunction(self))


class _ResidentFunction(LoadedFunction):
    def __init__(self, module: CompiledModule) -> None:
        super().__init__(module)
        self._inputs: list[Any] = []
        self._storage: list[Any] = []

    def write_storage(self, storage: Sequence[Array]) -> None:
        # The old buffers go first, so that the device never holds both.
        self.unbind()
        self._inputs, self._storage = [], []
        self.reset()
        self._storage = [*map(self.upload, storage)]

    def write_inputs(self, inputs: Sequence[Array]) -> None:
        self._inputs = [*map(self.upload, inputs)]
        self.bind([*self._inputs, *self._storage])

    def read_results(self) -> Sequence[Array]:
        """Read the caller's own buffers if it gave any, whatever the module returns."""
        signature, returned = self.signature, self.take_returned()
        owned = dict(zip(signature.stored_results, self._storage, strict=True))
        owned |= {result: self._inputs[index] for result, index in signature.in_place.items()}
        return [
            self.read(owned[index] if index in owned else returned(index), tensor)
            for index, tensor in enumerate(signature.results)
        ]

    def close(self) -> None:
        self._inputs, self._storage = [], []
        super().close()


@dataclass(frozen=True)
class ResidentBaseline:
    baseline: Baseline
    # As PyTorch names it.
    device: str
    signature: Signature
    flags: tuple[str, ...] = ()

    @property
    def environment(self) -> Mapping[str, str]:
        return {}

    @property
    def engine_module(self) -> str:
        return self.baseline.library

    def start(self) -> str:
        library = Torch()
        if self.device == "cuda" and not library.module.cuda.is_available():
            raise RowError("unavailable", f"{library.describe()} cannot use the GPU")
        return f"{self.baseline.method}; {library.describe()}"

    @contextlib.contextmanager
    def load(self) -> Iterator["_ResidentCall"]:
        library = TorchOnDevice(self.device)
        with library.module.device(self.device):
            loaded = _ResidentCall(self.baseline, library, self.signature)
        yield loaded
        loaded.close()


class _ResidentCall:
    def __init__(self, baseline: Baseline, library: TorchOnDevice, signature: Signature) -> None:
        self._library = library
        self._inputs = [library.empty(x.shape, x.numpy) for x in signature.inputs]
        self._outputs = [library.empty(x.shape, x.numpy) for x in signature.results]
        self._run = baseline.prepare(library, self._inputs)
        self._results: Sequence[Any] = []

    def write_storage(self, storage: Sequence[Array]) -> None:
        self._write(self._outputs[: len(storage)], storage)

    def write_inputs(self, inputs: Sequence[Array]) -> None:
        self._write(self._inputs, inputs)

    def _write(self, tensors: Sequence[Any], arrays: Sequence[Array]) -> None:
        for tensor, array in zip(tensors, arrays, strict=True):
            self._library.copy(tensor, self._library.wrap(array))

    def call(self) -> None:
        self._results = self._run(self._outputs) or self._outputs

    def read_results(self) -> Sequence[Array]:
        return [np.ascontiguousarray(self._library.unwrap(each)) for each in self._results]

    def close(self) -> None:
        """The other rows need the device's memory in their turn."""
        del self._run, self._inputs, self._outputs, self._results
        self._library.module.cuda.empty_cache()
