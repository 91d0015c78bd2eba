"""A user's program as a workload: its module, its data, and the bound that it is held to."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, repeat
from typing import Self

import numpy as np

from ..core.dtypes import ELEMENT_TYPES
from ..core.dynamic import sizes_around
from ..core.errors import RowError
from ..core.parameters import Values
from ..core.tensors import Array, Signature, TensorType
from ..ir.entry import FunctionAnalysis
from ..ir.sources import Source, SourceModule
from ..results.rows import NOT_INDEPENDENT
from ..verify.domains import Domain, generated
from ..verify.interpreter.calls import Bounded
from ..workloads.base import Baseline, Expected, Fill, Reference, Workload
from .reference import SPREAD, Answer

_SAMPLED = 1 << 20


@dataclass(kw_only=True)
class UserProgram(Workload):
    family = "imported"

    # The source for each form of attention. A program without forms has the single key None.
    sources: Mapping[str | None, Source]
    entry: Signature
    analysis: FunctionAnalysis
    # The inputs that the user gave, with None for each one that is to be generated.
    given: Sequence[Array | None]
    compute: Callable[[Sequence[Array]], Answer]
    # Both follow the latest answer, since only a run shows whether the interpreter can do it.
    reference_kind: Reference
    reference_note: str = ""
    # Given random inputs and the numbers of those to generate, finds the values that suit them.
    find_domains: Callable[[Sequence[Array], Sequence[int]], Mapping[int, Domain]] | None = None
    # Given the sizes to try for each dynamic one, yields the program at those.
    resized: Callable[[Sequence[int]], Iterator[tuple[str, Workload]]] | None = None
    has_narrow_sums: bool = False
    tolerance: float | None = None
    library_baselines: Sequence[Baseline] = ()
    # The bytes of all the weights, and of those that every call reads in full.
    weight_bytes: int = 0
    read_bytes: int = 0
    fills: tuple[Fill, ...] = field(init=False)

    def __post_init__(self) -> None:
        if all(each is not None for each in self.given):
            self.fills = ("given",)
        else:
            self.fills = ("integers", "real") if self.has_narrow_sums else ("real",)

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
        # Results that were added for the check are not the function's own traffic.
        added = sum(
            x.nbytes for x in self.entry.results[len(self.entry.results) - self.entry.added :]
        )
        return self.entry.nbytes - tables - added + self.read_bytes

    def module_for(self, form: str | None) -> SourceModule:
        return SourceModule(self.sources[form], self.entry)

    def mlir(self, form: str | None = None) -> str:
        return self.sources[form].content.decode(errors="replace")

    def working_bytes(self, baselines: bool) -> int:
        return 4 * self.weight_bytes + 40 * sum(each.size for each in self.entry.results)

    @cached_property
    def _domains(self) -> Mapping[int, Domain]:
        wanted = [index for index, each in enumerate(self.given) if each is None]
        if not wanted or self.find_domains is None:
            return {}
        return self.find_domains(self._drawn({}, "real", np.random.default_rng(0)), wanted)

    def _drawn(
        self, domains: Mapping[int, Domain], fill: Fill, rng: np.random.Generator
    ) -> list[Array]:
        return [
            generated(tensor, domains.get(index, Domain()), fill, rng) if array is None else array
            for index, (tensor, array) in enumerate(zip(self.entry.inputs, self.given, strict=True))
        ]

    def inputs(self, fill: Fill, rng: np.random.Generator) -> list[Array]:
        return self._drawn(self._domains, fill, rng)

    def reference(self, inputs: Sequence[Array], fill: Fill) -> list[Expected]:
        return self.expected_from(self.compute(inputs), fill)

    def tensor_core_reference(self, inputs: Sequence[Array], fill: Fill) -> list[Expected]:
        """The interpreter rounds to nearest. Twice its bound holds their drift to K = 50,000."""
        expected = self.reference(inputs, fill)
        if self.compute_type not in ("f16", "bf16") or self.tolerance is not None:
            return expected
        return [
            x if x.bound is None or index in self.entry.checks else replace(x, bound=2 * x.bound)
            for index, x in enumerate(expected)
        ]

    def truncating_reference(self, inputs: Sequence[Array], fill: Fill) -> list[Expected]:
        return self.block_float_reference(inputs, fill)

    def block_float_reference(self, inputs: Sequence[Array], fill: Fill) -> list[Expected]:
        """The interpreter knows only IEEE arithmetic, so the tolerance stands in."""
        return self.expected_from(replace(self.compute(inputs), has_bounds=False), fill)

    def expected_from(self, answer: Answer, fill: Fill) -> list[Expected]:
        """Raises RowError if some result would go unchecked."""
        self.reference_kind = answer.kind
        if self.tolerance is None or answer.kind == "iree":
            self.reference_note = answer.note or self.reference_note
        narrowest = chain(self.analysis.narrowest_floats, repeat(None))
        expected = []
        for index, (result, tensor) in enumerate(
            zip(answer.results, self.entry.results, strict=True)
        ):
            name = f"result {index}" if len(answer.results) > 1 else "the result"
            name = self.entry.labels.get(index, name)
            if index in self.entry.checks:
                # A check op states its own tolerance.
                expected.append(Expected(result.values, result.bound))
                continue
            if result.values.shape != tensor.shape:
                raise RowError(
                    "unsupported", "a result's size depends on the data; give --input files"
                )
            if result.undefined:
                raise RowError("unsupported", f"{name} is undefined: {result.undefined}")
            expected.append(self._expected(result, tensor, answer, next(narrowest)))
            # Whole numbers are only there to show dropped terms, and need not suit the program.
            if fill != "integers":
                _require_checkable(expected[-1], name, fill, SPREAD in self.reference_note)
        return expected

    def _expected(
        self, result: Bounded, tensor: TensorType, answer: Answer, narrowest: str | None
    ) -> Expected:
        element, bound = tensor.element, result.bound
        wide = np.complex128 if tensor.numpy.kind == "c" else np.float64
        values = np.array(result.values).astype(tensor.numpy if element.is_integer else wide)
        tolerance = self.tolerance
        if element.is_integer and not (tolerance and narrowest):
            return Expected(values, None if tolerance == 0 else bound)
        if tolerance is None:
            floats = (element, ELEMENT_TYPES[narrowest or tensor.dtype])
            fixed = _tolerated(values.astype(wide), max(each.tolerance or 0.0 for each in floats))
        else:
            fixed = _tolerated(values.astype(wide), tolerance)
        if tolerance is not None or not answer.has_bounds:
            is_free = bound is not None and answer.kind == "numpy" and np.isinf(bound)
            return Expected(values, np.where(is_free, np.inf, fixed))
        if bound is not None and answer.kind != "numpy":
            # Where the program allows anything, a given result still says what is wanted.
            bound = np.where(np.isinf(bound), fixed, bound)
        return Expected(values, bound)

    def at_other_sizes(self, switches: Sequence[int] | None) -> Iterator[tuple[str, Workload]]:
        """Only our own kernels are held to sizes that the user did not ask for."""
        if self.resized and switches is not None:
            yield from self.resized(sizes_around(switches))

    def known_cause(self, form: str | None, variant: str) -> str:
        notes = [self.reference_remark]
        if self.reference_kind == "iree" and (narrow := self.analysis.narrow_accumulator):
            notes.append(f"it keeps sums in {narrow}, so their order changes the result")
        if self.reference_remark and any(self.analysis.narrowest_floats):
            notes.append("if this program is only that inexact, raise --tolerance")
        text = "; ".join(filter(None, notes))
        return text[:1].upper() + text[1:]

    @property
    def reference_remark(self) -> str:
        """What its rows should say of how they were checked."""
        if self.reference_kind != "iree":
            return self.reference_note
        cause = f"{self.reference_note}, so " if self.reference_note else ""
        return f"{NOT_INDEPENDENT}: {cause}the reference is IREE's plainest CPU build"

    def baselines(self) -> list[Baseline]:
        return list(self.library_baselines)


def _tolerated(values: Array, tolerance: float) -> Array:
    """A result near zero is a difference of terms as large as a typical result, so that counts."""
    sizes = np.where(np.isfinite(values), np.abs(values), 0)
    distinct = np.unique(sizes.reshape(-1)[:: sizes.size // _SAMPLED | 1])
    distinct = distinct[distinct > 0]
    if not distinct.size:
        return np.asarray(sizes)
    # Of normal values, the ninth decile is 13 times the first. Beyond that lies a mask's constant.
    low, high = (distinct[(len(distinct) - 1) * tenths // 10] for tenths in (1, 9))
    return np.asarray(tolerance * (sizes + min(high, 16 * low)))


def _require_checkable(expected: Expected, name: str, fill: Fill, uses_spread: bool) -> None:
    values, bound = expected.values, np.zeros(()) if expected.bound is None else expected.bound
    is_nan = np.isnan(values) if values.dtype.kind in "fc" else np.False_
    if not values.size:
        return
    if is_nan.all():
        cause = "is all NaN"
    elif (is_nan | np.isinf(bound)).all():
        cause = "may have any value"
    elif uses_spread and values.dtype.kind in "fc" and (bound > np.abs(values).max()).all():
        cause = "is all rounding error"
    else:
        return
    advice = "give inputs that suit it, with --input" if fill == "real" else "see its inputs"
    raise RowError(
        "unsupported", f"in the reference, {name} {cause}, which checks nothing; {advice}"
    )
