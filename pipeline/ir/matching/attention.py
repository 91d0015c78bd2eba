"""Recognises iree_linalg_ext.attention, and the diagonals in its region or behind its mask."""

import contextlib
from collections.abc import Sequence
from typing import Any

from ...core.dtypes import BOOL
from ...core.tensors import TensorType
from ..values import (
    constant,
    loop_sizes,
    loops_of,
    producer,
    require_host_scope,
    tensor_type,
    yielded,
)
from ..work.attention import Attention, Diagonal, SoftCap, attention_from_loops
from ..work.interface import LeftToCompilerError
from .operands import Operand
from .scores import match_cap, match_masking

OP_NAME = "iree_linalg_ext.attention"
_FLOATS = ("f32", "bf16", "f16")
_MASKS = (*_FLOATS, BOOL, "i8")


def describe_attention(op: Any) -> tuple[Attention, list[Any]]:
    """Describe the op, and list the kernel's operands: Q, K, V, the scale and maybe the mask."""
    require_host_scope(op)
    if op.name != OP_NAME:
        raise LeftToCompilerError("there is no ukernel that returns the running maxima and sums")
    q, k, v, scale, *masks, out = op.operands
    maps = [loops_of(each.value) for each in op.attributes["indexing_maps"]]
    named = {"q": (q, maps[0]), "k": (k, maps[1]), "v": (v, maps[2]), "out": (out, maps[-1])}
    sizes = loop_sizes(named.values())

    def typed(value: Any, loops: list[int], dtypes: Sequence[str]) -> tuple[TensorType, list[int]]:
        return tensor_type(value.type, dtypes, [sizes[loop] for loop in loops]), loops

    operands = {name: typed(*operand, _FLOATS) for name, operand in named.items()}
    if str(scale.type) not in (*_FLOATS, "f64"):
        raise LeftToCompilerError(f"there is no ukernel for a scale in {scale.type}")
    diagonals, cap = _describe_region(op.regions[0].blocks[0])
    mask = (masks[0], maps[4]) if masks else None

    def describe(rules: list[Diagonal], mask: Operand | None) -> tuple[Attention, list[Any]]:
        masked = {"mask": typed(*mask, _MASKS)} if mask else {}
        work = attention_from_loops(operands | masked, str(scale.type), diagonals + rules, cap)
        return work, [q, k, v, scale, *(mask[:1] if mask else ())]

    if mask:
        with contextlib.suppress(LeftToCompilerError):
            # The op that computes the mask then has no use left.
            return describe(*_positional_part(*mask))
    return describe([], mask)


def _describe_region(body: Any) -> tuple[list[Diagonal], SoftCap | None]:
    score = body.arguments[0]
    if str(score.type) == "f64":
        raise LeftToCompilerError("its scores are f64")
    kept, rules = match_masking(yielded(body))
    if kept is not None and kept == score:
        return rules, None
    if cap := match_cap(kept, score):
        return rules, cap
    raise LeftToCompilerError("its region does more to a score than cap it, or hide it by position")


def _positional_part(mask: Any, loops: list[int]) -> tuple[list[Diagonal], Operand | None]:
    """Split a mask into diagonals and, if it has one, another mask that they are applied to.

    The mask must come from a linalg.generic that computes the diagonals from its indices.
    """
    not_positional = LeftToCompilerError("the mask does not hide keys by their position")
    op = producer(mask, "linalg.generic")
    if op is None or len(op.results) != 1:
        raise not_positional
    *input_maps, output_map = (each.value for each in op.attributes["indexing_maps"])
    body = op.regions[0].blocks[0]
    kept, diagonals = match_masking(yielded(body))
    if not diagonals or not output_map.is_permutation:
        raise not_positional
    ours = dict(zip(loops_of(output_map), loops, strict=True))
    rules = [
        Diagonal({ours[loop]: x for loop, x in each.weights.items()}, each.offset)
        for each in diagonals
    ]
    if kept is None or (constant(kept) == 0 and str(kept.type) in _FLOATS):
        return rules, None
    for element, operand, own_map in zip(body.arguments, op.operands, input_maps, strict=False):
        if element == kept:
            return rules, (operand, [ours[loop] for loop in loops_of(own_map)])
    raise not_positional
