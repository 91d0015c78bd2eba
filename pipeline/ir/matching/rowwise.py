"""Recognises the ops around reductions along rows, such as a softmax or a norm."""

import contextlib
from collections.abc import Iterator, Sequence
from itertools import accumulate
from math import isnan, prod
from operator import mul
from typing import Any

from iree.compiler import ir

from ...core.dynamic import is_dynamic
from ..values import loop_sizes, require_host_scope
from ..work.contraction import Epilogue, Step
from ..work.epilogues import STORED_TYPES
from ..work.interface import LeftToCompilerError
from ..work.rowwise import MAX, SUM, Rowwise
from .elements import RESHAPES, SOFTMAX, Element, Part, access_by, element_at
from .match import Match
from .products import sums_products
from .sides import Side
from .steps import StepReader, followers_of, is_closed, is_elementwise, users_of
from .terms import COMBINERS, reduced_sides, reduction_of

# IREE can give each of several shorter rows a lane.
_SHORTEST_ROW = 16


def reduces(op: Any) -> bool:
    return op.name == SOFTMAX or (bool(reduced_sides(op)) and not sums_products(op))


def describe_rowwise(first: Any) -> Iterator[Match]:
    """`first` is the first reduction. Taking only some would make more passes than IREE does."""
    require_host_scope(first)
    ops = [first, *followers_of(first, lambda op: is_elementwise(op) or reduces(op))]
    for own in (ops[:count] for count in range(len(ops), 0, -1)):
        last = own[-1]
        if (
            is_closed(own)
            and last.name not in RESHAPES
            and (last.name == SOFTMAX or not reduces(last))
        ):
            for inside in (_with_sources(own), own):
                for is_merged in (True, False):
                    with contextlib.suppress(LeftToCompilerError):
                        yield _match(own, inside, is_merged)
            if any(map(reduces, own[1:])):
                return


def _with_sources(ops: Sequence[Any]) -> list[Any]:
    """Adds the elementwise ops whose results only these use."""
    found = [*ops]
    for op in found:
        makers = (x.owner.operation for x in op.operands if isinstance(x, ir.OpResult))
        for maker in makers:
            is_own = (
                maker not in found and maker.block == op.block and {*users_of(maker)} <= {*found}
            )
            found += [maker] * (is_own and is_elementwise(maker) and maker.name != "arith.constant")
    return found


def _length(op: Any) -> int:
    """Negative if it is dynamic."""
    if op.name == SOFTMAX:
        return int(op.result.type.shape[op.attributes["dimension"].value])
    sides = reduced_sides(op).values()
    return min(sides) if min(sides) < 0 else prod(sides)


def _match(ops: Sequence[Any], inside: Sequence[Any], is_merged: bool) -> Match:
    result = ops[-1].result
    loops = [*range(getattr(result.type, "rank", 0))]
    sizes = loop_sizes([(result, loops)])
    lengths = [*accumulate(getattr(result.type, "shape", ())[::-1], mul)]
    length = _length(ops[0])
    if length not in lengths or 0 < length < _SHORTEST_ROW:
        raise LeftToCompilerError("its result has no such rows")
    outer = [x for x in loops[: -1 - lengths.index(length)] if sizes[x] > 1]
    along = [x for x in loops if x not in outer and sizes[x] > 1]
    batch = outer[: not is_merged]
    sides = [Side.of(each, sizes) for each in (batch, outer[len(batch) :], along)]
    place = access_by(result, loops, sizes)
    reader = _Reader(sides, inside, [part for loop in along for part in place.dimensions[loop]])
    program = reader.program(place.tensor_type(STORED_TYPES), element_at(*place))
    if any(strides.column > 1 for _, strides in program.operands):
        raise LeftToCompilerError("an operand does not lie along its rows")
    _require_one_length(program, is_dynamic(sides[2].size))
    return Match(
        Rowwise(sides[0].size, sides[1].size, sides[2].size, program), reader.operands, ops
    )


def _require_one_length(program: Epilogue, is_unknown: bool) -> None:
    """Only a tensor that they share shows that a reduction is as long as the result's rows."""
    rows: list[set[float]] = []
    for step in program.steps:
        is_row = step.name == "operand" and program.operands[int(step.number)][1].column
        inputs = () if step.name in (SUM, MAX) else step.inputs
        rows.append({step.number} if is_row else set[float]().union(*(rows[x] for x in inputs)))
    reduced = [rows[step.inputs[0]] for step in program.steps if step.name in (SUM, MAX)]
    if not rows[-1] or not reduced or (is_unknown and not all(x & rows[-1] for x in reduced)):
        raise LeftToCompilerError("it does not reduce the rows that it writes")


class _Reader(StepReader):
    def __init__(self, sides: Sequence[Side], ops: Sequence[Any], along: Sequence[Part]) -> None:
        self._inside = {result for op in ops for result in op.results}
        super().__init__(sides, lambda value: value not in self._inside)
        self._along = (*along,)

    def read(self, element: Element) -> int:
        is_inside = element.dtype == "f32" and all(x.value in self._inside for x in element.places)
        if is_inside and element.name == SOFTMAX and element.along == self._along:
            scores = self.read(element.operands[0])
            weights = self._float(
                "math.exp", self._float("arith.subf", scores, self._float(MAX, scores))
            )
            return self._float("arith.divf", weights, self._float(SUM, weights))
        if (
            is_inside
            and (reduction := reduction_of(element, self._along))
            and reduction.combiner in COMBINERS
        ):
            name, neutral = COMBINERS[reduction.combiner]
            term = self.read(reduction.term)
            if reduction.combiner == "arith.maxnumf":
                if isnan(reduction.start):
                    raise LeftToCompilerError("its maximum starts from NaN")
                lowest = self.add(Step("constant", "f32", number=neutral))
                term = self._float(reduction.combiner, term, lowest)
            total = self._float(name, term)
            if reduction.start == neutral:
                return total
            start = self.add(Step("constant", "f32", number=reduction.start))
            return self._float(reduction.combiner, total, start)
        return super().read(element)

    def _float(self, name: str, *inputs: int) -> int:
        return self.add(Step(name, "f32", inputs))
