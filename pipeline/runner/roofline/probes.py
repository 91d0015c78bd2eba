"""The workloads that measure a ceiling. They are compiled, checked and timed as any other."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from ...core.assets import render_mlir
from ...core.parameters import Values
from ...core.tensors import Array, Signature, TensorType
from ...workloads.base import Expected, Fill, Workload
from ...workloads.stream import SCALAR, Stream

# Products per workgroup. Every family's registers divide it, and the sums stay exact in f32.
_PRODUCTS = 3 << 22
_WORKGROUPS_PER_THREAD = 32
# A call then takes so long that its launch does not count.
_BYTES_PER_THREAD = 256 << 20
_PAGE_BYTES = 4096


class Probe(Workload):
    """A workload that measures a ceiling. It is not registered, so users cannot name it."""

    family = "probe"
    fills = ("integers",)

    @classmethod
    def create(cls, given: Values) -> Self:
        return cls(**given)

    @property
    def params(self) -> Values:
        return dict(vars(self))

    @property
    def work(self) -> int:
        """The operations or the bytes of one call, whichever its ceiling counts."""
        return self.flops

    def working_bytes(self, baselines: bool) -> int:
        return 3 * self.signature.nbytes

    def _task(self, kernel: str, **numbers: int) -> str:
        (argument,), (result,) = self.signature.inputs, self.signature.results
        values = {"argument": argument, "result": result, "kernel": kernel, "numbers": numbers}
        return render_mlir("workloads/probe", **values)


@dataclass(frozen=True)
class Peak(Probe):
    """Multiply-adds between registers. The sums prove that every one of them was done."""

    name = "peak"

    instruction: str
    threads: int

    @property
    def signature(self) -> Signature:
        count = _WORKGROUPS_PER_THREAD * self.threads
        return Signature((TensorType((count, 2), "i32"),), (TensorType((count,), "i32"),))

    @property
    def flops(self) -> int:
        return 2 * _PRODUCTS * self.signature.results[0].size

    def mlir(self, form: str | None = None) -> str:
        return self._task(f"peak_{self.instruction}", products=_PRODUCTS)

    def inputs(self, fill: Fill, rng: np.random.Generator) -> list[Array]:
        return [rng.integers(1, 4, self.signature.inputs[0].shape, np.int32)]

    def reference(self, inputs: Sequence[Array], fill: Fill) -> list[Expected]:
        return [Expected(inputs[0].prod(axis=1, dtype=np.int32) * _PRODUCTS)]


@dataclass(frozen=True)
class Sweep(Probe):
    """Passes over a working set: it reads it, copies one half to the other, or adds two thirds."""

    name = "sweep"

    kernel: str
    size: int
    threads: int

    @property
    def passes(self) -> int:
        return max(_BYTES_PER_THREAD * self.threads // (2 * self.size), 1)

    @property
    def _stream(self) -> Stream | None:
        buffers = {"copy": 2, "add": 3}.get(self.kernel)
        return Stream(self.kernel, self.size // buffers // 64 * 64, "f32") if buffers else None

    @property
    def signature(self) -> Signature:
        if self._stream:
            return self._stream.signature
        # A block that is read again must not fit in a smaller cache than the whole does.
        count = self.threads * (1 if self.passes > 1 else _WORKGROUPS_PER_THREAD)
        block = max(self.size // count // _PAGE_BYTES, 1) * _PAGE_BYTES // 4
        return Signature((TensorType((count, block), "i32"),), (TensorType((count,), "i32"),))

    @property
    def flops(self) -> int:
        return 0

    @property
    def work(self) -> int:
        return self.signature.nbytes * self.passes

    def mlir(self, form: str | None = None) -> str:
        if self._stream:
            more = f", ukbench.passes = {self.passes}"
            return render_mlir("workloads/stream", op=self._stream, scalar=SCALAR, more=more)
        return self._task("read", passes=self.passes)

    def inputs(self, fill: Fill, rng: np.random.Generator) -> list[Array]:
        if self._stream:
            return self._stream.inputs(fill, rng)
        return [rng.integers(1 << 31, size=self.signature.inputs[0].shape, dtype=np.int32)]

    def reference(self, inputs: Sequence[Array], fill: Fill) -> list[Expected]:
        if self._stream:
            return self._stream.reference(inputs, fill)
        return [Expected(inputs[0].sum(axis=1, dtype=np.int32) * np.int32(self.passes))]
