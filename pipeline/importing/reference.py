"""The results that a user's program is held to, and the bound on each of their elements."""

import contextlib
import tempfile
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, ParamSpec, TypeVar

import numpy as np

from ..core.errors import RowError
from ..core.tensors import Array, Signature
from ..ir.reader import call_reader, converted_text
from ..ir.sources import Source
from ..process.child import Child, ChildModule
from ..toolchain.context import Context
from ..verify.domains import Domain
from ..verify.interpreter.calls import Argument, Bounded, Call, Lacking, Outcome, Summary
from ..workloads.base import Reference
from .plain_build import PlainBuild

if TYPE_CHECKING:
    from ..verify.interpreter import evaluation, probing, reading
else:
    evaluation = ChildModule("ukbench.verify.interpreter.evaluation")
    probing = ChildModule("ukbench.verify.interpreter.probing")
    reading = ChildModule("ukbench.verify.interpreter.reading")

P = ParamSpec("P")
R = TypeVar("R")

SPREAD = "its bound is the spread between its own precision and float64"
_PRELOAD = ("ukbench.verify.interpreter.probing", "ml_dtypes")
# Given results may be this many bounds from the interpreter's: they come from other operations.
_GIVEN_MAY_DIFFER = 3
# The bound of a sum in 16 bits is wide already. As a share of a typical value, given results
# widen it only up to the first, and no output may be further from them than the second.
_NARROW_WIDENED, _NARROW_WIDEST = 2**-5, 2**-1


@dataclass(frozen=True)
class Answer:
    results: Sequence[Bounded]
    kind: Reference
    # Without the interpreter nothing bounds the results, and a tolerance stands in.
    has_bounds: bool = True
    # For the row's message.
    note: str = ""


@dataclass
class Interpreter:
    """Reads a module once. Each call runs in a new child, so no memory is held between them."""

    source: Source
    folder: Path
    context: Context
    # Lists what a call leaves, in the order of the signature's results.
    arrange: Callable[[Outcome, Call], Outcome] | None = None
    _lacking: Lacking | None = field(default=None, init=False)

    @cached_property
    def _path(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.folder)) / "program.pickle"

    @cached_property
    def summary(self) -> Summary | Lacking:
        name, context = self.source.name, self.context
        try:
            found = call_reader(context, reading.store, self.source.content, name, self._path)
            if isinstance(found, Lacking) and not context.toolchain.is_bundled:
                # It may be in a syntax that only the user's release reads.
                content = converted_text(self.source, context)
                found = call_reader(context, reading.store, content, name, self._path)
        except RowError as error:
            return Lacking(f"could not read it ({error.message.splitlines()[0]})")
        return found

    @property
    def has_narrow_sums(self) -> bool:
        return isinstance(self.summary, Summary) and self.summary.has_narrow_sums

    def outcome(self, call: Call) -> Outcome | Lacking:
        """Raises RowError for a fault of the program, such as sizes that do not fit."""
        if isinstance(self.summary, Lacking):
            return self.summary
        if self._lacking:
            return self._lacking
        found = self._in_child(evaluation.evaluate_stored, self._path, call)
        if isinstance(found, Lacking):
            self._lacking = found
            return found
        return self.arrange(found, call) if self.arrange else found

    def domains(
        self, signature: Signature, inputs: Sequence[Array], generated: Collection[int]
    ) -> dict[int, Domain]:
        """The values that suit the inputs numbered in `generated`, which hold random ones."""
        if isinstance(self.summary, Lacking):
            return {}
        places = [
            i for i in range(len(inputs) + len(signature.scalars)) if i not in signature.scalars
        ]
        wanted = [
            places[index]
            for index in generated
            if self.summary.restricts_floats or signature.inputs[index].element.is_integer
        ]
        call = call_of(signature, inputs)
        found = self._in_child(probing.probe_stored, self._path, call, wanted) if wanted else {}
        return {} if isinstance(found, Lacking) else {places.index(k): x for k, x in found.items()}

    def _in_child(self, function: Callable[P, R], *args: P.args, **kwargs: P.kwargs) -> R | Lacking:
        child = Child(self.context.processes, "its process", "run-error", preload=_PRELOAD)
        with contextlib.closing(child):
            try:
                return child.call(self.context.settings.timeout, function, *args, **kwargs)
            except RowError as error:
                if error.status not in ("run-error", "timeout"):
                    raise
                return Lacking(f"did not finish ({error.message.splitlines()[0]})")


def call_of(signature: Signature, inputs: Sequence[Array]) -> Call:
    storage = [signature.results[index] for index in signature.stored_results]
    tensors: list[Argument] = [*map(np.asarray, inputs), *storage]
    archives = [(scope, str(path)) for scope, path in signature.archives.items()]
    return Call(signature.function, signature.arguments(tensors), archives=archives)


def computed_answer(
    interpreter: Interpreter, plain: PlainBuild, signature: Signature, inputs: Sequence[Array]
) -> Answer:
    outcome = interpreter.outcome(call_of(signature, inputs))
    if isinstance(outcome, Lacking):
        results = [Bounded(each, None) for each in plain.results(signature, inputs)]
        return Answer(results, "iree", has_bounds=False, note=f"the interpreter {outcome.what}")
    return Answer(outcome.results, "numpy", note=SPREAD * outcome.uses_spread)


def result_shapes(
    interpreter: Interpreter, plain: PlainBuild, signature: Signature, inputs: Sequence[Array]
) -> list[tuple[int, ...]]:
    outcome = interpreter.outcome(call_of(signature, inputs))
    if isinstance(outcome, Lacking):
        return plain.result_shapes(signature, inputs)
    return [each.values.shape for each in outcome.results]


def given_answer(
    given: Sequence[Array], kind: Reference, interpreters: Sequence[Interpreter], call: Call
) -> Answer:
    """The given results stay the reference. Each form of the program may widen their bound."""
    outcomes = []
    for outcome in (each.outcome(call) for each in interpreters):
        if isinstance(outcome, Lacking):
            note = f"it is held to a tolerance, since the interpreter {outcome.what}"
            return Answer([Bounded(each, None) for each in given], kind, False, note)
        outcomes.append(outcome)
    found = zip(*(each.results for each in outcomes), strict=True)
    is_narrow = any(each.has_narrow_sums for each in interpreters)
    results = [_around_given(*pair, is_narrow) for pair in zip(given, found, strict=False)]
    return Answer(results, kind, note=SPREAD * any(each.uses_spread for each in outcomes))


def _around_given(given: Array, computed: Sequence[Bounded], has_narrow_sums: bool) -> Bounded:
    result = Bounded(given, None, next(filter(None, (x.undefined for x in computed)), ""))
    for each in computed:
        if each.bound is None or each.values.shape != given.shape:
            continue
        is_integer = each.values.dtype.kind in "ib"
        with np.errstate(invalid="ignore"):
            gap = np.abs(given.astype(np.result_type(each.values, np.float64)) - each.values)
        # The given results were rounded to their type as well.
        step = 0 if is_integer else _step(given)
        bound = each.bound + np.fmin(gap, _GIVEN_MAY_DIFFER * each.bound + step * (each.bound > 0))
        if has_narrow_sums and not is_integer:
            bound = _held_in(bound, each.bound + step, each.values)
        bound = bound if result.bound is None else np.maximum(bound, result.bound)
        result = replace(result, bound=np.asarray(bound))
    return result


def _held_in(widened: Array, own: Array, values: Array) -> Array:
    """Generated data shows a term dropped from a narrow sum by whole numbers. Given data cannot."""
    sizes = np.nan_to_num(np.abs(values), posinf=0)
    sizes = sizes + np.sqrt(np.square(sizes).sum() / (sizes.size or 1))
    widest = np.maximum(np.minimum(own, _NARROW_WIDEST * sizes), _NARROW_WIDENED * sizes)
    return np.where(np.isinf(own), np.inf, np.minimum(widened, widest))


def _step(array: Array) -> Array:
    import ml_dtypes

    sizes = np.abs(array).astype(np.float64)
    return np.asarray(float(ml_dtypes.finfo(array.dtype).eps) * np.nan_to_num(sizes, posinf=0))
