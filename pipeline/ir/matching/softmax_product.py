"""Recognises attention that is spelled as a product, a softmax and another product."""

import contextlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise, permutations
from math import inf
from typing import Any, NamedTuple

from iree.compiler.dialects import linalg

from ...core.dtypes import BOOL
from ...core.tensors import TensorType
from ..values import constant, loops_of, producer, yielded
from ..work.attention import Attention, Fill, SoftCap, attention_from_loops
from ..work.interface import LeftToCompilerError
from .elements import (
    RESHAPES,
    SOFTMAX,
    Access,
    Element,
    Part,
    access_by,
    is_same,
    through_reshape,
    whole_loop,
    widenings_of,
)
from .match import Match
from .products import is_contraction
from .steps import is_elementwise, users_of
from .terms import product_factors, reduction_of

_FLOATS = ("f32", "bf16", "f16")
_CASTS = ("arith.extf", "arith.truncf")
# The predicates of arith.cmpf that hold for a NaN and itself, and for nothing else and itself.
_IS_NAN = (13, 14)
_ALL = ("arith.andi", True)
_MAXIMA = ("arith.maximumf", "arith.maxnumf")
_MAX_OPS = 64


class _Mask(NamedTuple):
    element: Element
    # Without one, it is added.
    fill: Fill | None = None
    # The 16-bit types that the sum is rounded to.
    roundings: frozenset[str] = frozenset()


class _Scores(NamedTuple):
    # Where a contraction's result has the score.
    product: Access
    scale: float
    cap: SoftCap | None = None


def describe_softmax_product(op: Any) -> Match | None:
    """`op` is the product of the weights and the values."""
    with contextlib.suppress(LeftToCompilerError):
        factors, sizes = product_factors(op)
        loops = loops_of([*linalg.get_indexing_maps(op)][-1].value)
        keys = [part for x, size in sizes.items() if x not in loops for part in whole_loop(x, size)]
        for weights, values in permutations(factors) if len(keys) == 1 else ():
            if constant(op.operands[-1]) == 0 and (found := _softmax_of(weights, keys)):
                match = _match(op, access_by(op.result, loops, sizes), values, keys[0], *found)
                assert isinstance(match.work, Attention)
                is_wide = match.work.v.dtype not in _types_on_the_way(weights)
                return match._replace(work=replace(match.work, has_wide_weights=is_wide))
    return None


def _uncast(element: Element) -> Element:
    """The kernel keeps its scores and weights in f32."""
    while element.name in _CASTS and element.operands[0].dtype in _FLOATS:
        element = element.operands[0]
    return element


def _types_on_the_way(element: Element) -> set[str]:
    """Its own, and those of what `_uncast` passes through."""
    inner = _types_on_the_way(element.operands[0]) if element.name in _CASTS else set()
    return {element.dtype, *inner}


def _softmax_of(weights: Element, keys: Sequence[Part]) -> tuple[Element, str] | None:
    """The scores, and what a row gives that sees no key."""
    weights = _uncast(weights)
    if weights.name == "arith.select" and weights.operands[1].number == 0:
        test, _, kept = weights.operands
        if not (found := _softmax_of(kept, keys)):
            return None
        is_test = test.name == "arith.cmpf" and test.predicate in _IS_NAN
        if is_test and all(is_same(each, kept) for each in test.operands):
            return found[0], "nan to zero"
        return (found[0], "zero") if _is_all_hidden(test, found[0], keys) else None
    if weights.name == SOFTMAX and [*weights.along] == keys:
        return weights.operands[0], "nan"
    if weights.name != "arith.divf":
        return None
    power, total = map(_uncast, weights.operands)
    summed = reduction_of(total, keys)
    if not summed or summed[:2] != ("arith.addf", 0) or not is_same(_uncast(summed.term), power):
        return None
    if power.name != "math.exp" or (shifted := _uncast(power.operands[0])).name != "arith.subf":
        return None
    scores, most = shifted.operands
    largest = reduction_of(_uncast(most), keys)
    # A NaN spoils its row's sum, whether or not the maximum skips it.
    is_maximum = largest and largest.combiner in _MAXIMA and not largest.start > -inf
    return (
        (scores, "nan")
        if largest and is_maximum and is_same(_uncast(largest.term), _uncast(scores))
        else None
    )


def _is_all_hidden(test: Element, scores: Element, keys: Sequence[Part]) -> bool:
    """PyTorch's test, as all(score == -inf) or as not any(not score == -inf)."""
    inner = _negated(test)
    found, hidden = reduction_of(inner or test, keys), None
    if found and (found.combiner, bool(found.start)) == (("arith.ori", False) if inner else _ALL):
        hidden = _negated(found.term) if inner else found.term
    if hidden is None or (hidden.name, hidden.predicate) != ("arith.cmpf", 1):
        return False
    score, limit = hidden.operands
    forms = ((x, y) for x in widenings_of(score) for y in (scores, _uncast(scores)))
    return limit.number == -inf and any(is_same(*pair) for pair in forms)


def _negated(test: Element) -> Element | None:
    if test.name == "arith.xori" and test.operands[1].number:
        return test.operands[0]
    if (test.name, test.predicate) == ("arith.cmpf", 1) and test.operands[1].number == 0:
        value = test.operands[0]
        return value.operands[0] if value.name in ("arith.uitofp", "arith.sitofp") else None
    return None


def _unscaled(element: Element) -> tuple[Element, float]:
    element = _uncast(element)
    if element.name in ("arith.mulf", "arith.divf"):
        left, right = element.operands
        left, right = (
            (right, left) if element.name == "arith.mulf" and left.number else (left, right)
        )
        if right.number and abs(right.number) < inf:
            inner, factor = _unscaled(left)
            return inner, factor * right.number ** (1 if element.name == "arith.mulf" else -1)
    return element, 1


def _product_in(element: Element) -> _Scores | None:
    element, scale = _unscaled(element)
    if element.name == "math.tanh":
        inner = _product_in(element.operands[0])
        return inner._replace(cap=SoftCap(scale, 1)) if inner and not inner.cap else None
    place = element.places[-1] if element.places and not element.name else None
    op = getattr(place.value.owner, "operation", None) if place else None
    is_product = op is not None and is_contraction(op) and constant(op.operands[-1]) == 0
    return _Scores(place, scale) if place and is_product else None


def _unmasked(scores: Element) -> tuple[_Scores, _Mask | None]:
    roundings, scores = frozenset(_types_on_the_way(scores) & {"f16", "bf16"}), _uncast(scores)
    candidates: list[tuple[Element, _Mask | None]] = [(scores, None)]
    if scores.name == "arith.addf":
        candidates += [
            (x, _Mask(_uncast(y), None, roundings)) for x, y in permutations(scores.operands)
        ]
    if scores.name == "arith.select":
        test, if_true, if_false = scores.operands
        for at, kept, other in ((False, if_true, if_false), (True, if_false, if_true)):
            if other.number is not None and other.number < inf:
                candidates.append((kept, _Mask(test, Fill(at, other.number))))
    for element, mask in candidates:
        if found := _product_in(element):
            return found, mask
    raise LeftToCompilerError("its scores are no scaled and masked product")


def _best_place(element: Element, contiguous: int | None = None) -> Access:
    """The earliest, unless only a later one lies along the loop that the kernel loads along."""
    places = [place for place in element.places[::-1] if place.is_whole]
    if not places:
        raise LeftToCompilerError("an operand is not in a tensor")
    return max(
        places, key=lambda x: any(y.loop == contiguous and z == 1 for y, z in x.strides.items())
    )


def _match(op: Any, out: Access, values: Element, keys: Part, scores: Element, empty: Any) -> Match:
    (dots, scale, cap), mask = _unmasked(scores)
    product = dots.value.owner.operation
    _require_only_for(product, op)
    factors = [*map(_unscaled, product_factors(product, dots)[0])]
    q, k = sorted((x for x, _ in factors), key=lambda x: keys.loop in _loops_in(x))
    depth = max(_loops_in(q), default=None)
    width = min(_loops_in(_uncast(values)) - _loops_in(q) - _loops_in(k), default=None)
    out, ops = _copied_to(out)
    places = {"q": _best_place(q, depth), "k": _best_place(k, depth)}
    places |= {"v": _best_place(_uncast(values), width), "out": out}
    if mask:
        places["mask"] = _best_place(mask.element, keys.loop)
    types = {
        x: y.tensor_type((*_FLOATS, BOOL) if x == "mask" else _FLOATS) for x, y in places.items()
    }
    work = attention_from_loops(_in_common_loops(places, types), "f32", cap=cap)
    work = replace(work, **types, empty_rows=empty, fill=mask.fill if mask else None)  # type: ignore[arg-type]
    if mask and mask.roundings - {work.q.dtype}:
        raise LeftToCompilerError("its mask is added in a narrow type that is not its queries'")
    work = replace(work, rounds_masked=bool(mask and mask.roundings))
    operands = [places[name].value for name in "qkv"] + [scale * factors[0][1] * factors[1][1]]
    return Match(work, [*operands, places["mask"].value] if mask else operands, [op, *ops])


def _loops_in(element: Element) -> set[int]:
    return {part.loop for place in element.places[-1:] for part in place.strides}


def _require_only_for(product: Any, last: Any) -> None:
    """Scores or weights that something else uses would be computed twice."""
    reached = [product]
    for op in reached:
        if len(reached) > _MAX_OPS or not op.results:
            raise LeftToCompilerError("its scores have other uses")
        reached += [user for user in {*users_of(op)} if user != last and user not in reached]


def _copied_to(place: Access) -> tuple[Access, list[Any]]:
    """Follows a result through reshapes, transposes and rounding. Also returns those ops."""
    users = users_of(maker := place.value.owner.operation)
    if len(users) != 1 or not is_elementwise(op := users[0]) or op.block != maker.block:
        return place, []
    moved = through_reshape(op, place, op.result) if op.name in RESHAPES else _permuted(op, place)
    if moved is None:
        return place, []
    last, ops = _copied_to(moved)
    return last, [op, *ops]


def _permuted(op: Any, place: Access) -> Access | None:
    if not op.regions or len(op.operands) != 2 or op.operands[0] != place.value:
        return None
    body, (read, written) = op.regions[0].blocks[0], (x.value for x in linalg.get_indexing_maps(op))
    rounding = producer(yielded(body), "arith.truncf")
    is_copy = (rounding.operands[0] if rounding else yielded(body)) == body.arguments[0]
    if not is_copy or not read.is_permutation or str(op.result.type.element_type) not in _FLOATS:
        return None
    parts = dict(zip(loops_of(read), place.dimensions, strict=True))
    return Access(op.result, tuple(parts[loop] for loop in loops_of(written)))


def _in_common_loops(
    places: Mapping[str, Access], types: Mapping[str, TensorType]
) -> dict[str, tuple[TensorType, list[int]]]:
    """Reshapes cut the loops in different ways. Each piece that they leave becomes a loop."""
    cuts: dict[int, set[int]] = defaultdict(set)
    for part in (part for place in places.values() for part in place.strides):
        cuts[part.loop] |= {part.weight, part.weight * part.size}
    edges = [(loop, *pair) for loop, own in cuts.items() for pair in pairwise(sorted(own))]
    if any(high % low for _, low, high in edges):
        raise LeftToCompilerError("its operands' shapes do not nest")
    pieces = [Part(loop, low, high // low) for loop, low, high in edges]
    found = {}
    for name, place in places.items():
        own = [
            x
            for parts in place.dimensions
            for part in parts
            for x in pieces[::-1]
            if x.loop == part.loop and part.weight <= x.weight < part.weight * part.size
        ]
        tensor = TensorType(tuple(piece.size for piece in own), types[name].dtype)
        found[name] = tensor, [*map(pieces.index, own)]
    return found
