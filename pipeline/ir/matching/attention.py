"""Recognises iree_linalg_ext.attention, and a causal rule in its region or behind its mask."""

import contextlib
import math
from collections import Counter
from typing import Any

from iree.compiler import ir

from ...core.dtypes import BOOL
from ..values import constant, loops_of, producer, require_host_scope, tensor_type, yielded
from ..work.attention import Attention, Diagonal, attention_from_loops
from ..work.interface import LeftToCompilerError
from .operands import Operand

OP_NAME = "iree_linalg_ext.attention"
_FLOATS = ("f32", "bf16", "f16")
_MASKS = (*_FLOATS, BOOL, "i8")
_INDICES = ("linalg.index", "iree_linalg_ext.index")
# Each signed predicate of arith.cmpi (slt, sle, sgt, sge) as (sign, offset), such that it means
# sign * (left - right) + offset >= 0.
_ORDERS = {2: (-1, -1), 3: (-1, 0), 4: (1, -1), 5: (1, 0)}
_UNSIGNED_TO_SIGNED = {6: 2, 7: 3, 8: 4, 9: 5}
# The key of the constant term in a linear expression, whose other keys are loops.
_ONE = -1


def describe_attention(op: Any) -> tuple[Attention, list[Any]]:
    """Describe the op, and list the kernel's operands: Q, K, V, the scale and maybe the mask."""
    require_host_scope(op)
    if op.name != OP_NAME:
        raise LeftToCompilerError("there is no ukernel that returns the running maxima and sums")
    q, k, v, scale, *masks, out = op.operands
    maps = [loops_of(each.value) for each in op.attributes["indexing_maps"]]
    named = {"q": (q, maps[0]), "k": (k, maps[1]), "v": (v, maps[2]), "out": (out, maps[-1])}
    operands = {name: (tensor_type(x.type, _FLOATS), loops) for name, (x, loops) in named.items()}
    if str(scale.type) not in (*_FLOATS, "f64"):
        raise LeftToCompilerError(f"there is no ukernel for a scale in {scale.type}")
    diagonal = _region_diagonal(op.regions[0].blocks[0])
    mask = (masks[0], maps[4]) if masks else None

    def describe(rule: Diagonal | None, mask: Operand | None) -> tuple[Attention, list[Any]]:
        masked = {"mask": (tensor_type(mask[0].type, _MASKS), mask[1])} if mask else {}
        work = attention_from_loops(operands | masked, str(scale.type), rule)
        return work, [q, k, v, scale, *(mask[:1] if mask else ())]

    if mask and not diagonal:
        with contextlib.suppress(LeftToCompilerError):
            # The op that computes the mask then has no use left.
            return describe(*_causal_part(*mask))
    return describe(diagonal, mask)


def _region_diagonal(body: Any) -> Diagonal | None:
    score = body.arguments[0]
    if str(score.type) == "f64":
        raise LeftToCompilerError("its scores are f64")
    if yielded(body) == score:
        return None
    kept, diagonal = _match_masking(yielded(body))
    if diagonal is None or kept != score:
        raise LeftToCompilerError("its region does more to a score than hide future keys")
    return diagonal


def _causal_part(mask: Any, loops: list[int]) -> tuple[Diagonal, Operand | None]:
    """Split a mask into a causal diagonal and, if it has one, another mask that it is applied to.

    The mask must come from a linalg.generic that computes the diagonal from its indices.
    """
    not_causal = LeftToCompilerError("the mask is not causal")
    op = producer(mask, "linalg.generic")
    if op is None or len(op.results) != 1:
        raise not_causal
    *input_maps, output_map = (each.value for each in op.attributes["indexing_maps"])
    body = op.regions[0].blocks[0]
    kept, diagonal = _match_masking(yielded(body))
    if diagonal is None or not output_map.is_permutation:
        raise not_causal
    ours = dict(zip(loops_of(output_map), loops, strict=True))
    rule = Diagonal({ours[loop]: x for loop, x in diagonal.weights.items()}, diagonal.offset)
    if kept is None or (constant(kept) == 0 and str(kept.type) in _FLOATS):
        return rule, None
    for element, operand, own_map in zip(body.arguments, op.operands, input_maps, strict=False):
        if element == kept:
            return rule, (operand, [ours[loop] for loop in loops_of(own_map)])
    raise not_causal


def _match_masking(value: Any) -> tuple[Any, Diagonal | None]:
    """Match a value that is -inf or false beyond a diagonal.

    Returns the value on the visible side, if there is one, and the diagonal.
    """
    if both := producer(value, "arith.andi"):
        left, right = both.operands
        return (
            (left, rule) if (rule := _match_inequality(right)) else (right, _match_inequality(left))
        )
    if producer(value, "arith.cmpi"):
        return None, _match_inequality(value)
    select = producer(value, "arith.select")
    diagonal = select and _match_inequality(select.operands[0])
    if diagonal:
        _, if_true, if_false = select.operands
        if constant(if_false) == -math.inf:
            return if_true, diagonal
        if constant(if_true) == -math.inf:
            opposite = {loop: -weight for loop, weight in diagonal.weights.items()}
            return if_false, Diagonal(opposite, -diagonal.offset - 1)
    return None, None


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
