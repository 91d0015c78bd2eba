"""Recognises iree_linalg_ext.attention, and a causal rule in its region or behind its mask."""

import math
from collections import Counter
from typing import Any

from iree.compiler import ir

from ..tensors import BOOL
from .attention import Attention, Diagonal, attention_from_loops
from .kernel import LeftToCompilerError
from .values import constant, loops_of, producer, require_host_scope, tensor_type, yielded

OP_NAME = "iree_linalg_ext.attention"
_FLOATS = ("f32", "bf16", "f16")
_INDICES = ("linalg.index", "iree_linalg_ext.index")
# For each of arith.cmpi's signed orders: the sign of left - right, and what a strict one adds.
_ORDERS = {2: (-1, -1), 3: (-1, 0), 4: (1, -1), 5: (1, 0)}
_UNSIGNED_TO_SIGNED = {6: 2, 7: 3, 8: 4, 9: 5}
# Where a linear sum keeps its constant.
_ONE = -1


def describe_attention(op: Any) -> tuple[Attention, list[Any]]:
    """Also returns the operands that the kernel needs: Q, K, V, the scale and maybe the mask."""
    require_host_scope(op)
    q, k, v, scale, *masks, out = op.operands
    maps = [loops_of(each.value) for each in op.attributes["indexing_maps"]]
    named = {"q": (q, maps[0]), "k": (k, maps[1]), "v": (v, maps[2]), "out": (out, maps[-1])}
    operands = {name: (tensor_type(x.type, _FLOATS), loops) for name, (x, loops) in named.items()}
    if str(scale.type) not in (*_FLOATS, "f64"):
        raise LeftToCompilerError(f"there is no ukernel for a scale in {scale.type}")
    diagonal = _region_diagonal(op.regions[0].blocks[0])
    if masks and not diagonal and (generated := _mask_diagonal(masks[0], maps[4])):
        # The mask then has no use left, and is never computed.
        try:
            return attention_from_loops(operands, str(scale.type), generated), [q, k, v, scale]
        except LeftToCompilerError:
            pass
    if masks:
        operands["mask"] = tensor_type(masks[0].type, (*_FLOATS, BOOL, "i8")), maps[4]
    return attention_from_loops(operands, str(scale.type), diagonal), [q, k, v, scale, *masks]


def _region_diagonal(body: Any) -> Diagonal | None:
    score = body.arguments[0]
    if str(score.type) == "f64":
        raise LeftToCompilerError("its scores are f64")
    if yielded(body) == score:
        return None
    kept, diagonal = _hiding(yielded(body))
    if diagonal is None or kept != score:
        raise LeftToCompilerError("its region does more to a score than hide future keys")
    return diagonal


def _mask_diagonal(mask: Any, loops: list[int]) -> Diagonal | None:
    """Of a mask that a linalg.generic computes from its indices alone."""
    op = producer(mask, "linalg.generic")
    if op is None or len(op.results) != 1:
        return None
    output_map = list(op.attributes["indexing_maps"])[-1].value
    value = yielded(op.regions[0].blocks[0])
    kept, diagonal = (None, _half_plane(value)) if str(value.type) == BOOL else _hiding(value)
    if diagonal is None or (kept is not None and constant(kept) != 0):
        return None
    if not output_map.is_permutation:
        return None
    ours = dict(zip(loops_of(output_map), loops, strict=True))
    return Diagonal({ours[loop]: x for loop, x in diagonal.weights.items()}, diagonal.offset)


def _hiding(value: Any) -> tuple[Any, Diagonal | None]:
    """For a choice between some value and -inf: that value, and where it is chosen."""
    select = producer(value, "arith.select")
    diagonal = select and _half_plane(select.operands[0])
    if diagonal:
        _, if_true, if_false = select.operands
        if constant(if_false) == -math.inf:
            return if_true, diagonal
        if constant(if_true) == -math.inf:
            opposite = {loop: -weight for loop, weight in diagonal.weights.items()}
            return if_false, Diagonal(opposite, -diagonal.offset - 1)
    return None, None


def _half_plane(condition: Any) -> Diagonal | None:
    compare = producer(condition, "arith.cmpi")
    left, right = map(_linear, compare.operands) if compare else (None, None)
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


def _linear(value: Any, depth: int = 8) -> Counter[int] | None:
    """As a weight for each loop, if the value is a short sum of indices and constants."""
    # A narrower integer could wrap.
    if depth == 0 or str(value.type) not in ("index", "i64", "i32"):
        return None
    if index := producer(value, *_INDICES):
        return Counter({ir.IntegerAttr(index.attributes["dim"]).value: 1})
    if (number := constant(value)) is not None:
        return Counter({_ONE: int(number)}) if abs(number) < 2**30 else None
    if cast := producer(value, "arith.index_cast"):
        return _linear(cast.operands[0], depth - 1)
    if op := producer(value, "arith.addi", "arith.subi"):
        left, right = (_linear(each, depth - 1) for each in op.operands)
        if left is not None and right is not None:
            (left.update if op.name == "arith.addi" else left.subtract)(right)
            return left
    return None
