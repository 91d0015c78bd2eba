"""A user's program as a workload: its module, its data, and the bound that it is held to."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, repeat
from typing import Self

import numpy as np

from ..core.dtypes import ELEMENT_TYPES
from ..core.errors import RowError
from ..core.parameters import Values
from ..core.tensors import Array, Signature, TensorType
from ..ir.entry import FunctionAnalysis
from ..ir.sources import Source, SourceModule
from ..workloads.base import Baseline, Expected, Fill, Reference, Workload
from ..workloads.fills import real_values

_SAMPLED = 1 << 20
NOT_INDEPENDENT = "the reference is IREE's plainest CPU build, so it is not independent"


@dataclass(kw_only=True)
class UserProgram(Workload):
    family = "imported"

    # The source for each form of attention. A program without forms has the single key None.
    sources: Mapping[str | None, Source]
    entry: Signature
    analysis: FunctionAnalysis
    # The inputs that the user gave, with None for each one that is to be generated.
    given: Sequence[Array | None]
    compute: Callable[[Sequence[Array]], Sequence[Array]]
    reference_kind: Reference
    tolerance: float | None = None
    library_baselines: Sequence[Baseline] = ()
    # The bytes of all the weights, and of those that every call reads in full.
    weight_bytes: int = 0
    read_bytes: int = 0
    fills: tuple[Fill, ...] = field(init=False)

    def __post_init__(self) -> None:
        self.fills = ("real",) if any(each is None for each in self.given) else ("given",)

    @classmethod
    def create(cls, given: Values) -> Self:
        raise TypeError("an opened program comes from its file, not from parameters")

    @property
    def params(self) -> Values:
        return {}

    @property
    def signature(self) -> Signature:
        return self.entry

    @property
    def flops(self) -> int:
        return self.analysis.flops

    @property
    def compute_type(self) -> str | None:
        return self.analysis.compute_type

    @property
    def traffic_bytes(self) -> int:
        inputs = enumerate(self.entry.inputs)
        tables = sum(each.nbytes for index, each in inputs if index in self.analysis.lookup_tables)
        return self.entry.nbytes - tables + self.read_bytes

    def module_for(self, form: str | None) -> SourceModule:
        return SourceModule(self.sources[form], self.entry)

    def mlir(self, form: str | None = None) -> str:
        return self.sources[form].content.decode(errors="replace")

    def working_bytes(self, baselines: bool) -> int:
        return 4 * self.weight_bytes + 40 * sum(each.size for each in self.entry.results)

    def inputs(self, fill: Fill, rng: np.random.Generator) -> list[Array]:
        pairs = zip(self.entry.inputs, self.given, strict=True)
        return [_generated(tensor, rng) if array is None else array for tensor, array in pairs]

    def reference(self, inputs: Sequence[Array], fill: Fill) -> list[Expected]:
        narrowest = chain(self.analysis.narrowest_floats, repeat(None))
        expected = [*map(self._with_bound, self.compute(inputs), self.entry.results, narrowest)]
        if all(np.isnan(each.values).all() for each in expected):
            advice = (
                "give inputs that suit it, with --input" if fill == "real" else "see its inputs"
            )
            raise RowError(
                "unsupported", f"the reference is all NaN, which checks nothing; {advice}"
            )
        return expected

    def _with_bound(self, result: Array, tensor: TensorType, narrowest: str | None) -> Expected:
        tolerance = self.tolerance
        if tensor.element.is_integer and not (tolerance and narrowest):
            return Expected(np.array(result, tensor.numpy))
        if tolerance is None:
            floats = (tensor.element, ELEMENT_TYPES[narrowest or tensor.dtype])
            tolerance = max(each.tolerance or 0.0 for each in floats)
        values = np.array(result, np.float64)
        sizes = np.where(np.isfinite(values), np.abs(values), 0)
        # A result near zero is a difference of terms as large as a typical result, so its bound
        # includes that size. Taking distinct values keeps a mask's huge constant from counting as
        # typical.
        distinct = np.unique(sizes.reshape(-1)[:: sizes.size // _SAMPLED | 1])
        typical = distinct[(len(distinct) - 1) * 9 // 10]
        bound = np.asarray(tolerance * (sizes + typical))
        return Expected(
            np.array(result, tensor.numpy) if tensor.element.is_integer else values, bound
        )

    def known_cause(self, form: str | None, variant: str) -> str:
        notes = [NOT_INDEPENDENT] * (self.reference_kind == "iree")
        if narrow := self.analysis.narrow_accumulator:
            notes.append(f"it keeps sums in {narrow}, so their order changes the result")
        if any(self.analysis.narrowest_floats):
            notes.append("if this program is only that inexact, raise --tolerance")
        text = "; ".join(notes)
        return text[:1].upper() + text[1:]

    def baselines(self) -> list[Baseline]:
        return list(self.library_baselines)


def _generated(tensor: TensorType, rng: np.random.Generator) -> Array:
    """Random data. Wide integers are small and nonzero, as they are often indices or divisors."""
    if tensor.element.is_integer and tensor.element.bits >= 32:
        return np.asarray(rng.integers(1, 4, tensor.shape, tensor.numpy))
    return np.asarray(real_values(tensor, rng))
