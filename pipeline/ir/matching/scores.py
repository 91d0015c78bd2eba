"""Recognises what attention does to a score: hiding it by its position, and a soft cap."""

import math
from collections import Counter
from typing import Any, NamedTuple

from iree.compiler import ir

from ..values import constant, producer
from ..work.attention import Diagonal, SoftCap

_INDICES = ("linalg.index", "iree_linalg_ext.index")
# Each signed predicate of arith.cmpi (slt, sle, sgt, sge) as (sign, offset), such that it means
# sign * (left - right) + offset >= 0.
_ORDERS = {2: (-1, -1), 3: (-1, 0), 4: (1, -1), 5: (1, 0)}
_UNSIGNED_TO_SIGNED = {6: 2, 7: 3, 8: 4, 9: 5}
# The key of the constant term in a linear expression, whose other keys are loops.
_ONE = -1
# A factor of a cap stays far from where f32 overflows or loses precision.
_FACTORS = (1e-30, 1e30)


class Masking(NamedTuple):
    # The value where every rule holds. None stands for true.
    kept: Any
    rules: list[Diagonal]


def match_masking(value: Any, depth: int = 4) -> Masking:
    """Split a value that is -inf or false beyond some diagonals. Any other value has no rules."""
    if rule := _match_inequality(value):
        return Masking(None, [rule])
    if depth and (both := producer(value, "arith.andi")):
        left, right = (match_masking(each, depth - 1) for each in both.operands)
        if left.kept is None or right.kept is None:
            return Masking(right.kept if left.kept is None else left.kept, left.rules + right.rules)
    if depth and (select := producer(value, "arith.select")):
        condition, if_true, if_false = select.operands
        rules, visible = list[Diagonal](), if_true
        if constant(if_false) == -math.inf:
            other, rules = match_masking(condition, depth - 1)
            rules = rules if other is None else []
        elif constant(if_true) == -math.inf:
            rules, visible = _match_hiding(condition), if_false
        if rules:
            inner = match_masking(visible, depth - 1)
            return Masking(inner.kept, rules + inner.rules)
    return Masking(value, [])


def match_cap(value: Any, score: Any) -> SoftCap | None:
    """Match a constant times the tanh of the score, which is scaled by another constant."""
    bent, limit = _match_scaling(value)
    if not (tanh := producer(bent, "math.tanh")):
        return None
    source, scale = _match_scaling(tanh.operands[0])
    is_moderate = all(_FACTORS[0] < abs(x) < _FACTORS[1] for x in (limit, scale))
    return SoftCap(limit, scale) if source == score and is_moderate else None


def _match_scaling(value: Any) -> tuple[Any, float]:
    if (quotient := producer(value, "arith.divf")) and (divisor := constant(quotient.operands[1])):
        return quotient.operands[0], 1 / divisor
    if product := producer(value, "arith.mulf"):
        left, right = product.operands
        for operand, other in ((left, right), (right, left)):
            if (factor := constant(other)) is not None:
                return operand, factor
    return value, 1


def _match_hiding(condition: Any) -> list[Diagonal]:
    """The rules that all hold where the condition is false."""
    either = producer(condition, "arith.ori")
    rules = [*map(_match_inequality, either.operands if either else [condition])]
    opposites = [
        Diagonal({loop: -weight for loop, weight in x.weights.items()}, -x.offset - 1)
        for x in rules
        if x
    ]
    return opposites if all(rules) else []


def _match_inequality(condition: Any) -> Diagonal | None:
    compare = producer(condition, "arith.cmpi")
    left, right = map(_match_linear, compare.operands) if compare else (None, None)
    if left is None or right is None:
        return None
    predicate = ir.IntegerAttr(compare.attributes["predicate"]).value
    if all(weight >= 0 for side in (left, right) for weight in side.values()):
        predicate = _UNSIGNED_TO_SIGNED.get(predicate, predicate)
    if predicate not in _ORDERS:
        return None
    sign, strictness = _ORDERS[predicate]
    weights = {loop: sign * (left[loop] - right[loop]) for loop in {*left, *right}}
    offset = weights.pop(_ONE, 0) + strictness
    return Diagonal(weights, offset)


def _match_linear(value: Any, depth: int = 8) -> Counter[int] | None:
    """Match a short sum of loop indices and constants, and return each one's coefficient."""
    # A narrower integer could wrap.
    if depth == 0 or str(value.type) not in ("index", "i64", "i32"):
        return None
    if index := producer(value, *_INDICES):
        return Counter({ir.IntegerAttr(index.attributes["dim"]).value: 1})
    if (number := constant(value)) is not None:
        return Counter({_ONE: int(number)}) if abs(number) < 2**30 else None
    if cast := producer(value, "arith.index_cast"):
        return _match_linear(cast.operands[0], depth - 1)
    if op := producer(value, "arith.addi", "arith.subi"):
        left, right = (_match_linear(each, depth - 1) for each in op.operands)
        if left is not None and right is not None:
            (left.update if op.name == "arith.addi" else left.subtract)(right)
            return left
    return None
