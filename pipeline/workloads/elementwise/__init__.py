"""A binary elementwise op, whose operands broadcast as NumPy's do."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np

from ...core.assets import render_mlir
from ...core.dtypes import BOOL, DTYPE_ALIASES, ELEMENT_TYPES, ElementType
from ...core.errors import UsageError
from ...core.parameters import Parameter, Values, choice, integer, shape
from ...core.tensors import Array, Signature, TensorType
from ..base import Baseline, BaselineCall, Expected, Fill, Workload
from ..fills import real_values, special_values
from ..libraries import Library
from .operators import OPERATORS, Operator

_ORDERING = ("maximum", "minimum")


@dataclass(frozen=True)
class Elementwise(Workload):
    operator: ClassVar[Operator]
    measures_bandwidth = True
    signed_zeros = True
    fills = ("special", "real")
    soak_sizes = ("n",)
    soak_defaults = "n=100000"

    a: tuple[int, ...]
    b: tuple[int, ...]
    dtype: str

    @classmethod
    def create(cls, given: Values) -> Self:
        shapes = given.keys() & {"n", "a", "b"}
        if shapes not in ({"n"}, {"a"}, {"a", "b"}):
            raise UsageError(
                f"{cls.name} needs either a length, as in n=1048576, or shapes that broadcast, "
                "as in a=[64,1024] b=[1024]"
            )
        a = tuple(given["a"]) if "a" in given else (given["n"],)
        b = tuple(given.get("b", a))
        if any(
            1 not in pair and pair[0] != pair[1] for pair in zip(a[::-1], b[::-1], strict=False)
        ):
            raise UsageError(f"shapes {list(a)} and {list(b)} do not broadcast")
        op = cls(a, b, given.get("dtype", cls.operator.dtypes[0]))
        if op.result.size >= 2**48:
            raise UsageError("the result would have more than 2^48 elements")
        return op

    @property
    def params(self) -> Values:
        if self.a == self.b and len(self.a) == 1:
            return {"n": self.a[0], "dtype": self.dtype}
        return {"a": [*self.a], "b": [*self.b], "dtype": self.dtype}

    @property
    def element(self) -> ElementType:
        return ELEMENT_TYPES[self.dtype]

    @property
    def result(self) -> TensorType:
        rank = max(len(self.a), len(self.b))
        padded = [(1,) * (rank - len(each)) + each for each in (self.a, self.b)]
        is_boolean = self.family in ("comparison", "logical")
        return TensorType(tuple(map(max, *padded)), BOOL if is_boolean else self.dtype)

    @property
    def signature(self) -> Signature:
        operands = (TensorType(self.a, self.dtype), TensorType(self.b, self.dtype))
        return Signature(operands, (self.result,))

    @property
    def flops(self) -> int:
        return self.result.size

    @property
    def compute_type(self) -> None:
        """None: at one operation for each element, memory is always the limit."""

    def mlir(self, form: str | None = None) -> str:
        return render_mlir("workloads/elementwise", op=self, is_float=self.element.is_float)

    def working_bytes(self, baselines: bool) -> int:
        return 32 * self.result.size

    def inputs(self, fill: Fill, rng: np.random.Generator) -> list[Array]:
        a, b = self.signature.inputs
        if fill == "real":
            return [real_values(a, rng), real_values(b, rng)]
        specials = special_values(self.dtype)
        picks = [rng.integers(len(specials), size=each.size, dtype=np.uint8) for each in (a, b)]
        # Operands of the same shape begin with every pair of special values, as far as they have
        # room.
        if a == b:
            pairs = rng.permutation(len(specials) ** 2)[: a.size]
            picks[0][: len(pairs)], picks[1][: len(pairs)] = divmod(pairs, len(specials))
        return [specials[picks[0]].reshape(a.shape), specials[picks[1]].reshape(b.shape)]

    def reference(self, inputs: Sequence[Array], fill: Fill) -> list[Expected]:
        """Narrow floats go through f32, which has enough digits that rounding twice is harmless."""
        is_narrow = self.element.is_float and self.element.bits < 32
        a, b = (each.astype(np.float32) if is_narrow else each for each in inputs)
        with np.errstate(all="ignore"):
            values = getattr(np, self.operator.function)(a, b)
            if is_narrow and self.result.dtype != BOOL:
                values = values.astype(self.result.numpy).astype(np.float32)
        if self.name in _ORDERING and self.element.is_float:
            # IEEE 754 puts -0 below +0. NumPy returns whichever its instruction does.
            choose_sign = np.logical_and if self.name == "maximum" else np.logical_or
            zeros = np.where(choose_sign(np.signbit(a), np.signbit(b)), -0.0, 0.0)
            np.copyto(values, zeros, where=(a == 0) & (b == 0))
        return [Expected(values)]

    def gpu_baselines(self) -> list[Baseline]:
        return [each for each in self.baselines() if each.library == "torch"]

    def baselines(self) -> list[Baseline]:
        function = self.operator.function
        # torch.equal compares whole tensors.
        methods = {"numpy": function, "torch": "eq" if function == "equal" else function}
        return [
            Baseline(
                library,
                library,
                f"{method} with out=",
                self.signature.results,
                partial(_with_out, method),
                signed_zeros=self.name not in _ORDERING,
            )
            for library, method in methods.items()
        ]


def _with_out(method: str, library: Library, inputs: Sequence[Any]) -> BaselineCall:
    function, (a, b) = getattr(library.module, method), inputs
    np.seterr(all="ignore")

    def call(outputs: Sequence[Any]) -> None:
        function(a, b, out=outputs[0])

    return call


def _kind(operator: Operator) -> type[Elementwise]:
    parameters = (
        Parameter("n", integer(), ("numel", "n_total")),
        Parameter("a", shape, ("shape", "a_shape"), takes_list=True),
        Parameter("b", shape, ("b_shape",), takes_list=True),
        Parameter("dtype", choice("dtype", operator.dtypes, DTYPE_ALIASES), ("type",)),
    )
    attributes = {
        "__module__": __name__,
        "operator": operator,
        "name": operator.name,
        "family": operator.family,
        "aliases": operator.all_names,
        "parameters": parameters,
    }
    return type(operator.name.title().replace("_", ""), (Elementwise,), attributes)


ELEMENTWISE = tuple(map(_kind, OPERATORS))
