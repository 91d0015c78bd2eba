"""C = A B, with optional batch, transposes, blocked operands, bias and a narrowed result."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from ...core.assets import render_mlir
from ...core.dtypes import DTYPE_ALIASES, ELEMENT_TYPES
from ...core.dynamic import SYMBOLS, sizes_around
from ...core.errors import UsageError
from ...core.parameters import Parameter, Values, boolean, choice, integer
from ...core.tensors import Array, Signature
from ..base import Baseline, Expected, Fill, Workload
from ..fills import real_values, small_integers
from . import quantised
from .baselines import cublas_baselines, matmul_baselines
from .problem import MatmulProblem
from .quantised_baselines import quantised_baselines
from .reference import TENSOR_CORE_DRIFT, TRUNCATING_DRIFT, block_float_reference, matmul_reference

DEFAULT_SHIFT = 8
DEFAULT_BLOCK = {"M0": 32, "N0": 32, "K0": 64}
# Past this, the error of an f16 sum is so large that a bound on it would pass anything.
MAX_K_FOR_F16_SUMS = 16384

MATMUL_DTYPES = tuple(name for name, each in ELEMENT_TYPES.items() if each.accumulators)
_dtype = choice("dtype", MATMUL_DTYPES, DTYPE_ALIASES)


def _dynamic(given: object) -> str:
    text = str(given).upper()
    letters = {"NONE": "", "FALSE": "", "TRUE": "M", "ALL": "MNK"}.get(text, text)
    if {*letters} - {*"BMNK"}:
        raise UsageError(
            "must be some of the letters B, M, N and K, as in dynamic=M or dynamic=MNK"
        )
    return "".join(each for each in "BMNK" if each in letters)


@dataclass(frozen=True)
class Matmul(MatmulProblem, Workload):
    name = "matmul"
    family = "matmul"
    aliases = ("gemm", "batch_matmul", "bmm")
    presets: ClassVar[Mapping[str, Values]] = {"matmul4d": {"layout": "blocked"}}
    soak_sizes = ("B", "M", "N", "K")
    soak_defaults = "M=600 N=600 K=600 dtype=f32,bf16,i8,i32 transpose_b=false,true"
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
        Parameter("multiplier", integer()),
        Parameter("batched", boolean),
        *quantised.PARAMETERS,
        Parameter("constant_b", boolean, ("constant", "const", "constant_weights")),
        Parameter("dynamic", _dynamic),
    )

    @staticmethod
    def _defaults(given: Values) -> Values:
        wide = ELEMENT_TYPES[given["dtype"]].accumulators[0]
        is_quantised = given.get("weights", "none") != "none"
        return {
            "B": 1,
            "transpose_a": False,
            "transpose_b": is_quantised,
            "layout": "plain",
            **dict.fromkeys(DEFAULT_BLOCK),
            "bias": "none",
            "acc": wide,
            "out": given.get("acc", wide),
            "shift": DEFAULT_SHIFT if given.get("out") == "i8" else 0,
            "multiplier": 1,
            "batched": False,
            **quantised.DEFAULTS,
            "constant_b": is_quantised,
            "dynamic": "",
        }

    @classmethod
    def create(cls, given: Values) -> Self:
        if missing := [name for name in "MNK" if name not in given]:
            raise UsageError(f"matmul needs {' and '.join(missing)}, as in {missing[0]}=512")
        given = {"dtype": "f32", **given}
        if given.get("layout") == "blocked" or given.keys() & DEFAULT_BLOCK:
            given = {"layout": "blocked", **DEFAULT_BLOCK, **given}
            _require_whole_blocks({**cls._defaults(given), **given})
        op = cls(**quantised.completed({**cls._defaults(given), **given}, given.keys()))
        sums = ELEMENT_TYPES[op.dtype].accumulators
        if op.acc not in sums:
            raise UsageError(f"acc={op.acc}: dtype={op.dtype} accumulates in {' or '.join(sums)}")
        results = (op.acc, *ELEMENT_TYPES[op.acc].narrows_to)
        if op.out not in results:
            raise UsageError(f"out={op.out}: a sum in {op.acc} can give {' or '.join(results)}")
        if (op.shift or op.multiplier > 1) and op.out != "i8":
            raise UsageError(f"{'shift' if op.shift else 'multiplier'} needs out=i8")
        if op.batched and (op.B > 1 or op.layout == "blocked" or op.is_quantised):
            raise UsageError("batched is for a plain matmul with B=1")
        if op.acc == "f16" and op.K > MAX_K_FOR_F16_SUMS:
            raise UsageError(f"acc=f16 is too inexact to check past K={MAX_K_FOR_F16_SUMS}")
        _require_open_sizes(op)
        return op

    @property
    def params(self) -> Values:
        # The id of quantised weights always has their group.
        defaults = {**self._defaults(vars(self)), "group": 0 if self.is_quantised else self.group}
        return {name: value for name, value in vars(self).items() if value != defaults.get(name)}

    @property
    def needs(self) -> frozenset[str]:
        marks = {
            "constant weights": self.constant_b,
            "quantised weights": self.is_quantised,
            "dynamic sizes": bool(self.dynamic),
            "multiplier": self.multiplier > 1,
            "batch of one": self.batched,
        }
        return frozenset(filter(marks.get, marks))

    @property
    def compute_type(self) -> str:
        return self.dtype if not self.is_quantised else "i8" if self.activations == "i8" else "f32"

    @property
    def _symbolic(self) -> Self:
        symbols: dict[str, Any] = dict(zip(self.dynamic, SYMBOLS, strict=False))
        return replace(self, **symbols)

    @property
    def declared(self) -> Signature:
        return self._symbolic.signature

    def mlir(self, form: str | None = None) -> str:
        return render_mlir("workloads/matmul", op=self._symbolic)

    def at_other_sizes(self, switches: Sequence[int] | None) -> Iterator[tuple[str, Workload]]:
        for name in self.dynamic:
            for size in sizes_around((switches or ()) if name == "M" else ()):
                change: dict[str, Any] = {name: size}
                yield f"{name}={size}", replace(self, **change)

    def inputs(self, fill: Fill, rng: np.random.Generator) -> list[Array]:
        if self.is_quantised:
            return quantised.inputs(self, fill, rng)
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
        if self.is_quantised:
            return quantised.reference(self, inputs, fill)
        return matmul_reference(self, inputs, fill)

    def block_float_reference(self, inputs: Sequence[Array], fill: Fill) -> list[Expected]:
        return block_float_reference(self, inputs, fill)

    def truncating_reference(self, inputs: Sequence[Array], fill: Fill) -> list[Expected]:
        return matmul_reference(self, inputs, fill, TRUNCATING_DRIFT * (self.dtype == "bf16"))

    def tensor_core_reference(self, inputs: Sequence[Array], fill: Fill) -> list[Expected]:
        if self.is_quantised or self.dtype not in ("f16", "bf16") or self.acc != "f32":
            return self.reference(inputs, fill)
        return matmul_reference(self, inputs, fill, TENSOR_CORE_DRIFT)

    def working_bytes(self, baselines: bool) -> int:
        # The reference holds C several times over in 64 bits. A baseline may widen to float64.
        widened = 16 * sum(each.size for each in self.signature.inputs) if baselines else 0
        return 40 * self.sums.size + widened + 3 * self.N * self.K * self.is_quantised

    def gpu_baselines(self) -> list[Baseline]:
        return [] if self.is_quantised or self.multiplier > 1 else cublas_baselines(self)

    def baselines(self) -> list[Baseline]:
        if self.multiplier > 1:
            return []
        return quantised_baselines(self) if self.is_quantised else matmul_baselines(self)


def _require_open_sizes(op: MatmulProblem) -> None:
    if op.dynamic and op.layout == "blocked":
        raise UsageError("layout=blocked takes no dynamic size")
    if "B" in op.dynamic and op.B == 1:
        raise UsageError("dynamic=B needs a batch; give a B above 1")
    if (op.constant_b or op.is_quantised) and op.dynamic not in ("", "M"):
        raise UsageError("constant or quantised weights have fixed sizes, so only M can be dynamic")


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
