"""The terms that a contraction or a reduction combines, as expressions of its loops."""

from collections.abc import Mapping, Sequence
from functools import cache, partial
from math import inf, prod
from typing import Any, NamedTuple

from iree.compiler import ir
from iree.compiler.dialects import linalg

from ..values import constant, loop_sizes, loops_of, require_host_scope
from ..work.interface import LeftToCompilerError
from ..work.rowwise import MAX, SUM
from .elements import (
    Access,
    Element,
    Part,
    element_at,
    element_in,
    index_through,
    size_of,
    split,
    whole_loop,
)

_TOTAL = "total"
# For each op that combines the terms: its step, and the value that it starts from.
COMBINERS = {"arith.addf": (SUM, 0.0), "arith.maximumf": (MAX, -inf), "arith.maxnumf": (MAX, -inf)}
# The summed loops of an op further back are numbered from here on.
_INNER_LOOPS = 100

Loops = Mapping[int, tuple[Part, ...]]


class Reduction(NamedTuple):
    combiner: str
    start: float
    term: Element


def _maps(op: Any) -> list[Any]:
    is_structured = op.name.startswith("linalg.") and op.regions
    return [each.value for each in (is_structured and linalg.get_indexing_maps(op)) or ()]


def _combined(op: Any, loops: Loops, number: int = 0) -> tuple[str, Element]:
    """The op that adds a term to the result of this number, and that term."""
    maps, body = _maps(op), op.regions[0].blocks[0]
    indices = [index_through(x, y, loops) for x, y in zip(op.operands, maps, strict=True)]
    if None in indices:
        raise LeftToCompilerError("an index is not a plain loop variable")
    pairs = zip(op.operands, indices, strict=True)
    operands = [cache(partial(element_at, value, index or ())) for value, index in pairs]
    for each in range(len(op.results)):
        operands[each - len(op.results)] = cache(partial(Element, _TOTAL * (each == number), ""))
    scope = dict(zip(body.arguments, operands, strict=False))
    combined = element_in([*body.operations][-1].operands[number], scope)
    terms = sorted(combined.operands, key=lambda each: each.name == _TOTAL)
    if [each.name == _TOTAL for each in terms] != [False, True]:
        raise LeftToCompilerError("its body does not add a term to its result")
    return combined.name, terms[0]


def product_factors(op: Any, result: Access | None = None) -> tuple[list[Element], dict[int, int]]:
    """The two values whose product the op adds up, and the size of each loop.

    With an element of its `result`, they are in terms of that element's loops.
    """
    require_host_scope(op)
    maps = _maps(op)
    plain = (x for x in zip(op.operands, maps, strict=True) if x[1].is_projected_permutation)
    sizes = loop_sizes((value, loops_of(own)) for value, own in plain)
    if len(sizes) != maps[0].n_dims:
        raise LeftToCompilerError("an index is not a plain loop variable")
    loops = {x: whole_loop(x + _INNER_LOOPS * bool(result), size) for x, size in sizes.items()}
    loops |= zip(loops_of(maps[-1]), result.dimensions if result else (), strict=False)
    combiner, term = _combined(op, loops)
    if (combiner, term.name) != ("arith.addf", "arith.mulf"):
        raise LeftToCompilerError("its body is not a multiply and add")
    return term.operands, sizes


def reduced_sides(op: Any) -> dict[int, int]:
    """The size of each loop that an op reduces, of those that turn more than once."""
    maps = _maps(op) if op.results else []
    if not maps or not maps[0].is_projected_permutation or len(maps[0].results) != maps[0].n_dims:
        return {}
    kept = {x.position for x in maps[-1].results if isinstance(x, ir.AffineDimExpr)}
    sides = zip(loops_of(maps[0]), getattr(op.operands[0].type, "shape", ()), strict=True)
    return {loop: side for loop, side in sides if loop not in kept and side != 1}


def reduction_of(element: Element, along: Sequence[Part]) -> Reduction | None:
    """If the element is a reduction of as many terms as `along` counts, with those as its loops."""
    place = element.places[-1] if element.places and not element.name else None
    if place is None or not isinstance(place.value, ir.OpResult) or {*along} & place.strides.keys():
        return None
    op, number = place.value.owner.operation, place.value.result_number
    sides = reduced_sides(op)
    shape = [size_of(along) if side < 0 else side for side in sides.values()]
    pieces = split(along, shape) if sides and prod(shape) == size_of(along) else None
    own = number - len(op.results)
    if pieces is None or (start := constant([*op.operands][own])) is None:
        return None
    written = _maps(op)[own]
    loops: dict[int, tuple[Part, ...]] = dict.fromkeys(range(written.n_dims), ())
    for index, parts in zip(written.results, place.dimensions, strict=True):
        if isinstance(index, ir.AffineDimExpr):
            loops[index.position] = parts
        elif parts or not isinstance(index, ir.AffineConstantExpr):
            return None
    combiner, term = _combined(op, loops | dict(zip(sides, pieces, strict=True)), number)
    return Reduction(combiner, start, term)
