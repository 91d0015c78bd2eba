"""STREAM's four kernels, as SuperBench's gpu-stream has them: a and b are read, c is written."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from ..core.assets import render_mlir
from ..core.dtypes import DTYPE_ALIASES, ELEMENT_TYPES
from ..core.errors import UsageError
from ..core.parameters import Parameter, Values, byte_count, choice
from ..core.tensors import Array, Signature, TensorType
from .base import Baseline, BaselineCall, Expected, Fill, Workload
from .libraries import Library

SCALAR = 11
# The floating-point operations that each kernel does for one element.
KERNELS = {"copy": 0, "scale": 1, "add": 1, "triad": 2}
# b + 11 a is then below 2^24, so it is exact in f32 with or without a fused multiply-add.
_LARGEST = 1 << 20
_METHODS = {
    "copy": "a copy",
    "scale": "multiply with out=",
    "add": "add with out=",
    "triad": "add with alpha= and out=",
}


@dataclass(frozen=True)
class Stream(Workload):
    name = "stream"
    family = "stream"
    soak_sizes = ("size",)
    soak_defaults = "kernel=copy,scale,add,triad size=1048576"
    aliases = ("gpu-stream",)
    measures_bandwidth = True
    fills = ("integers",)
    parameters = (
        Parameter("kernel", choice("kernel", KERNELS)),
        Parameter("size", byte_count, ("bytes",)),
        Parameter("dtype", choice("dtype", ("f32", "f64"), DTYPE_ALIASES), ("type", "data_type")),
    )

    kernel: str
    # The bytes in each buffer.
    size: int
    dtype: str = "f64"

    @classmethod
    def create(cls, given: Values) -> Self:
        cls.require(given, "kernel", "size")
        op = cls(**given)
        if op.buffer.nbytes != op.size:
            raise UsageError(f"size={op.size} is in bytes, and holds no whole number of {op.dtype}")
        return op

    @property
    def params(self) -> Values:
        return {"kernel": self.kernel, "size": self.size, "dtype": self.dtype}

    @property
    def buffer(self) -> TensorType:
        return TensorType((ELEMENT_TYPES[self.dtype].count_in(self.size),), self.dtype)

    @property
    def signature(self) -> Signature:
        return Signature((self.buffer,) * (1 + (self.kernel in ("add", "triad"))), (self.buffer,))

    @property
    def flops(self) -> int:
        return KERNELS[self.kernel] * self.buffer.size

    @property
    def compute_type(self) -> None:
        """None: at two operations for 12 bytes, memory is always the limit."""

    def mlir(self, form: str | None = None) -> str:
        return render_mlir("workloads/stream", op=self, scalar=SCALAR, more="")

    def working_bytes(self, baselines: bool) -> int:
        return 5 * self.size

    def inputs(self, fill: Fill, rng: np.random.Generator) -> list[Array]:
        return [
            rng.integers(-_LARGEST, _LARGEST, each.shape, np.int32).astype(each.numpy)
            for each in self.signature.inputs
        ]

    def reference(self, inputs: Sequence[Array], fill: Fill) -> list[Expected]:
        a, *others = inputs
        values = a * SCALAR if self.kernel in ("scale", "triad") else a
        return [Expected(values + others[0] if others else values)]

    def gpu_baselines(self) -> list[Baseline]:
        return [each for each in self.baselines() if each.library == "torch"]

    def baselines(self) -> list[Baseline]:
        methods = dict.fromkeys(("numpy", "torch"), _METHODS[self.kernel])
        if self.kernel == "triad":
            methods["numpy"] = "multiply, then add, with out="
        prepare = partial(_with_out, self.kernel)
        return [Baseline(x, x, how, self.signature.results, prepare) for x, how in methods.items()]


def _with_out(kernel: str, library: Library, inputs: Sequence[Any]) -> BaselineCall:
    module, a, b = library.module, inputs[0], inputs[-1]

    def call(outputs: Sequence[Any]) -> None:
        (c,) = outputs
        if kernel == "copy":
            library.copy(c, a)
        elif kernel == "scale":
            module.multiply(a, SCALAR, out=c)
        elif kernel == "add":
            module.add(a, b, out=c)
        elif module is np:
            np.add(b, np.multiply(a, SCALAR, out=c), out=c)
        else:
            module.add(b, a, alpha=SCALAR, out=c)

    return call
