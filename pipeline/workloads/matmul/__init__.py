"""C = A B, with optional batch, transposes, blocked operands, bias and a narrowed result."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from ...core.assets import render_mlir
from ...core.dtypes import DTYPE_ALIASES, ELEMENT_TYPES
from ...core.errors import UsageError
from ...core.parameters import Parameter, Values, boolean, choice, integer
from ...core.tensors import Array, Signature, TensorType
from ..base import Baseline, Expected, Fill, Workload
from ..block_float import BLOCK, product_allowance
from ..fills import real_values, small_integers
from .baselines import cublas_baselines, matmul_baselines

DEFAULT_SHIFT = 8
DEFAULT_BLOCK = {"M0": 32, "N0": 32, "K0": 64}
# Past this, the error of an f16 sum is so large that a bound on it would pass anything.
MAX_K_FOR_F16_SUMS = 16384
# The K roundings of a sum add up as a random walk. With this margin on its width, a correct
# kernel leaves the bound less than once in 10^13 elements; docs/checking.md has the reasoning.
ERROR_MARGIN = 6

MATMUL_DTYPES = tuple(name for name, each in ELEMENT_TYPES.items() if each.accumulators)
_dtype = choice("dtype", MATMUL_DTYPES, DTYPE_ALIASES)


@dataclass(frozen=True)
class Matmul(Workload):
    name = "matmul"
    family = "matmul"
    aliases = ("gemm", "batch_matmul", "bmm")
    presets: ClassVar[Mapping[str, Values]] = {"matmul4d": {"layout": "blocked"}}
    parameters = (
        Parameter("B", integer(), ("batch",)),
        Parameter("M", integer()),
        Parameter("N", integer()),
        Parameter("K", integer()),
        Parameter("dtype", _dtype, ("type",)),
        Parameter("transpose_a", boolean, ("trans_a", "transa")),
        Parameter("transpose_b", boolean, ("trans_b", "transb")),
        Parameter("layout", choice("layout", ("plain", "blocked"), {"4d": "blocked"})),
        *(Parameter(name, integer()) for name in DEFAULT_BLOCK),
        Parameter("bias", choice("bias", ("none", "row", "full"), {"false": "none"})),
        Parameter("acc", _dtype, ("acc_dtype", "accumulator")),
        Parameter("out", _dtype, ("out_dtype", "output")),
        Parameter("shift", integer(0, 31)),
    )

    B: int
    M: int
    N: int
    K: int
    dtype: str
    transpose_a: bool
    transpose_b: bool
    layout: str
    M0: int | None
    N0: int | None
    K0: int | None
    bias: str
    acc: str
    out: str
    shift: int

    @staticmethod
    def _defaults(given: Values) -> Values:
        wide = ELEMENT_TYPES[given["dtype"]].accumulators[0]
        return {
            "B": 1,
            "transpose_a": False,
            "transpose_b": False,
            "layout": "plain",
            **dict.fromkeys(DEFAULT_BLOCK),
            "bias": "none",
            "acc": wide,
            "out": given.get("acc", wide),
            "shift": DEFAULT_SHIFT if given.get("out") == "i8" else 0,
        }

    @classmethod
    def create(cls, given: Values) -> Self:
        if missing := [name for name in "MNK" if name not in given]:
            raise UsageError(f"matmul needs {' and '.join(missing)}, as in {missing[0]}=512")
        given = {"dtype": "f32", **given}
        if given.get("layout") == "blocked" or given.keys() & DEFAULT_BLOCK:
            given = {"layout": "blocked", **DEFAULT_BLOCK, **given}
            _require_whole_blocks({**cls._defaults(given), **given})
        op = cls(**{**cls._defaults(given), **given})
        sums = ELEMENT_TYPES[op.dtype].accumulators
        if op.acc not in sums:
            raise UsageError(f"acc={op.acc}: dtype={op.dtype} accumulates in {' or '.join(sums)}")
        results = (op.acc, *ELEMENT_TYPES[op.acc].narrows_to)
        if op.out not in results:
            raise UsageError(f"out={op.out}: a sum in {op.acc} can give {' or '.join(results)}")
        if op.shift and op.out != "i8":
            raise UsageError("shift needs out=i8")
        if op.acc == "f16" and op.K > MAX_K_FOR_F16_SUMS:
            raise UsageError(f"acc=f16 is too inexact to check past K={MAX_K_FOR_F16_SUMS}")
        return op

    @property
    def params(self) -> Values:
        defaults = self._defaults(vars(self))
        return {name: value for name, value in vars(self).items() if value != defaults.get(name)}

    @property
    def indices(self) -> tuple[str, str, str, str]:
        """The loops, and those that index A, B and C. A capital counts blocks."""
        if self.layout == "blocked":
            return "MNKmnk", "MKmk", "NKkn", "NMmn"
        batch = "b" if self.B > 1 else ""
        a, b = ("km" if self.transpose_a else "mk"), ("nk" if self.transpose_b else "kn")
        return f"{batch}mnk", batch + a, batch + b, f"{batch}mn"

    def _tensor(self, indices: str, dtype: str) -> TensorType:
        m, n, k = self.M0 or self.M, self.N0 or self.N, self.K0 or self.K
        sizes = (self.B, self.M // m, self.N // n, self.K // k, m, n, k)
        return TensorType(tuple(sizes["bMNKmnk".index(each)] for each in indices), dtype)

    @property
    def sums(self) -> TensorType:
        return self._tensor(self.indices[3], self.acc)

    @property
    def has_epilogue(self) -> bool:
        return self.bias != "none" or self.out != self.acc

    @property
    def unblocked(self) -> Self:
        return replace(self, layout="plain", M0=None, N0=None, K0=None)

    @property
    def signature(self) -> Signature:
        a, b = (self._tensor(each, self.dtype) for each in self.indices[1:3])
        bias = {"none": (), "row": (TensorType((self.N,), self.acc),), "full": (self.sums,)}
        return Signature((a, b, *bias[self.bias]), (self.sums.of(self.out),))

    @property
    def flops(self) -> int:
        return 2 * self.B * self.M * self.N * self.K

    def mlir(self, form: str | None = None) -> str:
        return render_mlir("workloads/matmul", op=self)

    def inputs(self, fill: Fill, rng: np.random.Generator) -> list[Array]:
        tensors = self.signature.inputs
        if fill == "real":
            return [real_values(tensor, rng) for tensor in tensors]
        # f16 holds whole numbers only up to 2048.
        largest = 1 if self.acc == "f16" else 3
        a, b, *bias = (small_integers(tensor, rng, largest) for tensor in tensors)
        if self.shift:
            # Scale up, as far as i8 allows, so that the shift does not hide single terms.
            a <<= min(self.shift, 5)
            b <<= min(max(self.shift - 5, 0), 5)
            bias = [each << self.shift for each in bias]
        return [a, b, *bias]

    def reference(self, inputs: Sequence[Array], fill: Fill) -> list[Expected]:
        slices, bias = self._slices(*inputs[:2]), list(inputs[2:])
        if self.sums.element.is_integer:
            return [self._integer_reference(slices, bias)]
        return [self._float_reference(slices, bias, exact=fill == "integers")]

    def block_float_reference(self, inputs: Sequence[Array], fill: Fill) -> list[Expected]:
        (expected,) = self.reference(inputs, fill)
        # Small whole numbers fit their blocks, so they stay exact.
        if expected.bound is None:
            return [expected]
        allowance = self._as_stored(product_allowance(self._slices(*inputs[:2])))
        return [Expected(expected.values, expected.bound + allowance)]

    def _slices(self, a: Array, b: Array) -> Iterator[tuple[Array, Array]]:
        """Of K, which keep the widened copies small, and integer sums exact in float64."""
        if self.layout == "blocked":
            a = a.transpose(0, 2, 1, 3).reshape(self.M, self.K)
            b = b.transpose(1, 2, 0, 3).reshape(self.K, self.N)
        a, b = (a.mT if self.transpose_a else a), (b.mT if self.transpose_b else b)
        step = min(max(2**23 // (self.B * (self.M + self.N)) // BLOCK, 1) * BLOCK, 2**18)
        return ((a[..., k : k + step], b[..., k : k + step, :]) for k in range(0, self.K, step))

    def _as_stored(self, c: Array) -> Array:
        if self.layout == "plain":
            return c
        columns, rows, m, n = self.sums.shape
        return np.ascontiguousarray(c.reshape(rows, m, columns, n).transpose(2, 0, 1, 3))

    def _integer_reference(
        self, slices: Iterable[tuple[Array, Array]], bias: list[Array]
    ) -> Expected:
        def product(a: Array, b: Array) -> Array:
            # NumPy's int64 matmul has no BLAS behind it, and takes a hundred times as long.
            exact: Array = a.astype(np.float64) @ b.astype(np.float64)
            return exact.astype(np.int64)

        total = np.zeros(self.unblocked.sums.shape, np.int64)
        for a, b in slices:
            if self.dtype == "i8":
                total += product(a, b)
            else:
                # The product of the two high halves is a multiple of 2^32, so it wraps away.
                a_low, b_low = a & 0xFFFF, b & 0xFFFF
                total += product(a_low, b_low)
                total += (product(a >> 16, b_low) + product(a_low, b >> 16)) << 16
        for each in bias:
            total += each
        shifted = total.astype(np.int32) >> self.shift
        return Expected(
            self._as_stored(shifted.astype(ELEMENT_TYPES[self.out].numpy).astype(np.int64))
        )

    def _float_reference(
        self, slices: Iterable[tuple[Array, Array]], bias: list[Array], exact: bool
    ) -> Expected:
        total = np.zeros(self.unblocked.sums.shape, np.float64)
        squares = np.zeros(self.unblocked.sums.shape, np.float32)
        for a, b in slices:
            total += a.astype(np.float64) @ b.astype(np.float64)
            if not exact:
                squares += np.square(a.astype(np.float32)) @ np.square(b.astype(np.float32))
        for each in bias:
            total += each
            squares += np.square(each.astype(np.float32))
        if exact:
            return Expected(self._as_stored(total))
        roundoff = self.sums.element.unit_roundoff
        # Partial sums stay within about this of zero, whatever their order.
        bound = np.sqrt(squares, out=squares)
        bound += np.abs(total)
        bound *= ERROR_MARGIN * roundoff * math.sqrt(self.K)
        # A device may flush a subnormal result.
        bound += ELEMENT_TYPES[self.out].smallest_normal
        return Expected(self._as_stored(total), self._as_stored(bound))

    def working_bytes(self, baselines: bool) -> int:
        # The reference holds C several times over in 64 bits. A baseline may widen to float64.
        widened = 16 * sum(each.size for each in self.signature.inputs) if baselines else 0
        return 40 * self.sums.size + widened

    def gpu_baselines(self) -> list[Baseline]:
        return cublas_baselines(self)

    def baselines(self) -> list[Baseline]:
        return matmul_baselines(self)


def _require_whole_blocks(values: Values) -> None:
    if values["layout"] != "blocked":
        raise UsageError("M0, N0 and K0 are the block of layout=blocked")
    if values["B"] > 1 or values["transpose_a"] or values["transpose_b"]:
        raise UsageError("layout=blocked takes no batch and no transpose")
    if values["bias"] != "none":
        raise UsageError("layout=blocked takes no bias")
    for side in "MNK":
        if values[side] % (block := values[f"{side}0"]):
            raise UsageError(f"{side}={values[side]} is not a multiple of {side}0={block}")
