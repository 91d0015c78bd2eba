"""Linalg's structured ops. Named or generic, each is its indexing maps and its body."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ..folding import folded, in_pairs
from ..loops import (
    Tile,
    aligned,
    grid,
    in_tiles,
    loop_sizes,
    loops_used,
    part_of,
    stored,
    varying,
    whole,
    with_rank,
)
from ..machine import FIRST_FAULT, STRUCTURED, Run, handles, maker_of
from ..program import Block, Op
from ..sums import contraction, total
from ..tensors import UNDEFINED, Tensor, index_tensor

# The elements in a temporary: few enough to stay in cache, or enough for BLAS to reach its speed.
_IN_CACHE, _FOR_BLAS = 1 << 16, 1 << 21
SUMS = ("arith.addf", "arith.addi", "complex.add")
_PRODUCTS = ("arith.mulf", "arith.muli", "complex.mul")
_ANY_ORDER = (
    *("arith.maximumf", "arith.minimumf", "arith.maxnumf", "arith.minnumf"),
    *("arith.maxsi", "arith.minsi", "arith.maxui", "arith.minui"),
    *("arith.andi", "arith.ori", "arith.xori", *_PRODUCTS),
)


@dataclass(frozen=True)
class _Reduction:
    """A result that combines its accumulator with a term, or with the product of two factors."""

    combiner: Op
    terms: tuple[int, ...]
    is_negated: bool = False


@handles("linalg.index", "iree_linalg_ext.index")
def _index(run: Run, op: Op) -> Tensor:
    return index_tensor(run.indices[op.attributes["dim"]])


@handles(STRUCTURED)
def _structured(run: Run, op: Op, *operands: Tensor) -> list[Tensor]:
    maps, count = op.attributes["indexing_maps"], len(op.results)
    sizes, outputs = loop_sizes(op, maps, operands), operands[len(operands) - count :]
    if 0 in sizes:
        return list(outputs)
    views = [
        aligned(op, each, indexing, sizes) for each, indexing in zip(operands, maps, strict=True)
    ]
    kept = set().union(*map(loops_used, maps[-count:]))
    summed = tuple(loop for loop in range(len(sizes)) if loop not in kept)
    outer = run.indices
    results = _Nest(run, op, views, sizes, summed).results()
    run.indices = outer
    return [*map(stored, results, outputs, maps[-count:], itertools.repeat(sizes))]


@dataclass
class _Nest:
    run: Run
    op: Op
    views: list[Tensor]
    sizes: Sequence[int]
    summed: tuple[int, ...]

    def results(self) -> Sequence[Tensor]:
        body, count = self.op.body, len(self.op.results)
        added = {each for op in body.ops if op.name in SUMS for each in op.operands}
        if self.summed or (len(body.arguments) == len(self.views) and body.arguments[-1] in added):
            self.views[-count:] = [*map(self._started, self.views[-count:])]
        if not self.summed:
            return self._mapped(body.ops[-1].operands)
        reductions = [_reduction(body, index - count) for index in range(count)]
        # PyTorch's softmax finds an argmax beside each maximum, and never uses it.
        is_used = [each not in self.op.frees for each in self.op.results]
        if all(reduction or not used for reduction, used in zip(reductions, is_used, strict=True)):
            pairs = zip(reductions, self.views[-count:], strict=True)
            return [self._reduced(each, start) if each else start for each, start in pairs]
        everything = frozenset(range(len(self.sizes)))
        return in_tiles(self._in_order, whole(self.sizes), [everything], self.summed, _FOR_BLAS)

    def _started(self, start: Tensor) -> Tensor:
        marks = start.marks.get(UNDEFINED, np.zeros((), np.int32))
        unwritten = marks * (marks < FIRST_FAULT)
        maker = maker_of(int(unwritten.max()))
        reason = f"the sums of {self.op.place} start undefined, since nothing fills {maker}"
        return start.marked(self.run.undefined_where(unwritten > 0, reason))

    def _needed(self, wanted: Sequence[int]) -> tuple[list[Op], dict[int, frozenset[int]]]:
        """The ops that compute these values, and the loops that each value changes with."""
        body = self.op.body
        ops = _ancestors(body, wanted)
        loops = dict(zip(body.arguments, map(varying, self.views), strict=False))
        for op in ops:
            indexed = {x.attributes["dim"] for x in op.walk() if x.name == "linalg.index"}
            found = frozenset(indexed).union(*(loops.get(each, ()) for each in op.reads))
            loops |= dict.fromkeys(op.results, found)
        return ops, loops

    def _evaluate(
        self, ops: Sequence[Op], wanted: Sequence[int], tile: Tile, starts: Sequence[Tensor] = ()
    ) -> list[Tensor]:
        run, inputs = self.run, self.views[: len(self.views) - len(starts)]
        arguments = [*(part_of(each, tile) for each in inputs), *starts]
        run.values.update(zip(self.op.body.arguments, arguments, strict=False))
        run.indices = grid(tile)
        for op in ops:
            run.execute(op)
        found = [with_rank(run.values[each], len(tile)) for each in wanted]
        for value in (*self.op.body.arguments, *(each for op in ops for each in op.results)):
            run.values.pop(value, None)
        return found

    def _mapped(self, wanted: Sequence[int]) -> Sequence[Tensor]:
        ops, loops = self._needed(wanted)
        footprints = {loops[each] for op in ops if op.name != "arith.extf" for each in op.results}
        compute = partial(self._evaluate, ops, wanted)
        return in_tiles(compute, whole(self.sizes), footprints, (), _IN_CACHE)

    def _reduced(self, reduction: _Reduction, start: Tensor) -> Tensor:
        run, summed, terms = self.run, self.summed, reduction.terms
        ops, loops = self._needed(terms)
        spans = [loops.get(each, frozenset()).union(summed) for each in terms]

        def compute(tile: Tile) -> list[Tensor]:
            first, found = part_of(start, tile), []
            for each in self._evaluate(ops, terms, tile):
                sides = enumerate(each.shape)
                found.append(each.broadcast([len(tile[i]) if i in summed else x for i, x in sides]))
            if reduction.is_negated:
                found[0] = replace(found[0], values=-found[0].wide)
            if len(found) == 2:
                return [contraction(found[0], found[1], first, summed, run.rounding)]
            if reduction.combiner.name in _ANY_ORDER:
                return [self._in_any_order(reduction.combiner, found[0], first)]
            return [total(found[0], first, summed, run.rounding)]

        footprints = [*spans, varying(start).union(*spans).difference(summed)]
        limit = _FOR_BLAS if len(terms) == 2 else 4 * _IN_CACHE
        return in_tiles(compute, whole(self.sizes), footprints, summed, limit)[0]

    def _in_any_order(self, combiner: Op, terms: Tensor, start: Tensor) -> Tensor:
        def combine(x: Tensor, y: Tensor) -> Tensor:
            result: Tensor = self.run.apply(combiner, x, y)
            return result

        for axis in self.summed:
            terms = in_pairs(combine, terms, axis)
        result = combine(terms, start)
        if combiner.name != "arith.mulf" or not self.run.rounding.carries:
            return result
        # Another order of multiplying rounds differently.
        steps = math.prod(self.sizes[axis] for axis in self.summed)
        allowance = steps * result.element.roundoff * np.abs(result.wide)
        rounded = self.run.rounding.finish(result.wide, result.element, result.error, allowance)
        return rounded.marked(result.marks)

    def _in_order(self, tile: Tile) -> Sequence[Tensor]:
        *ops, last = self.op.body.ops
        *outer, axis = self.summed
        shape = [1 if loop in self.summed else len(each) for loop, each in enumerate(tile)]
        current: Sequence[Tensor] = [
            part_of(each, tile).broadcast(shape) for each in self.views[-len(last.operands) :]
        ]
        place = list(tile)

        def step(starts: Sequence[Tensor], steps: range) -> list[Tensor]:
            place[axis] = steps
            return self._evaluate(ops, last.operands, tuple(place), starts)

        for indices in itertools.product(*(tile[loop] for loop in outer)):
            for loop, index in zip(outer, indices, strict=True):
                place[loop] = range(index, index + 1)
            current = folded(step, current, axis, len(tile[axis]))
        return current


def _ancestors(body: Block, wanted: Sequence[int]) -> list[Op]:
    needed, found = set(wanted), []
    for op in reversed(body.ops[:-1]):
        if needed.intersection(op.results):
            needed |= op.reads
            found.append(op)
    return found[::-1]


def _reduction(body: Block, index: int) -> _Reduction | None:
    """Recognise the result at `index`, counted from the end, if its order is free."""
    makers = {each: op for op in body.ops for each in op.results}
    yielded, accumulator = body.ops[-1].operands, body.arguments[index]
    combiner = makers.get(yielded[index])
    if combiner is None or combiner.operands.count(accumulator) != 1:
        return None
    terms = tuple(each for each in combiner.operands if each != accumulator)
    read = {*terms, *(each for op in _ancestors(body, terms) for each in op.reads)}
    if read.intersection(body.arguments[-len(yielded) :]):
        return None
    if combiner.name == "math.fma" and combiner.operands[2] == accumulator:
        return _Reduction(combiner, terms)
    if combiner.name in _ANY_ORDER:
        return _Reduction(combiner, terms)
    is_negated = combiner.name in ("arith.subf", "arith.subi")
    if combiner.name not in SUMS and not (is_negated and combiner.operands[0] == accumulator):
        return None
    maker = makers.get(terms[0])
    if maker and maker.name == "arith.extf":
        maker = makers.get(maker.operands[0])
    is_product = maker and maker.name in _PRODUCTS and maker.element.bits > 1
    return _Reduction(combiner, maker.operands if maker and is_product else terms, is_negated)
