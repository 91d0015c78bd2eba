"""Counts the arithmetic of one call of a user's function."""

import contextlib
import math
from typing import Any

from iree.compiler import ir
from iree.compiler.dialects import linalg

from ..tensors import ELEMENT_TYPES, numpy_dtype
from . import attention_matching
from .contraction_matching import is_contraction
from .entry import Census
from .entry_points import Shapes, specialise
from .kernel import LeftToCompilerError
from .modules import functions_of, parse_module, run_passes
from .operands import sources_of
from .values import find_ops

_ROUGHEST_FIRST = ("bf16", "f16", "f32", "f64")


def take_census(content: bytes, name: str, function: str, shapes: Shapes) -> Census:
    """Of contractions, convolutions and attention with known sizes, outside loops and branches."""
    with ir.Context() as context, ir.Location.unknown():
        context.allow_unregistered_dialects = True
        module = parse_module(content, name)
        # A module that these passes cannot take is still for the compiler to judge.
        with contextlib.suppress(ir.MLIRError):
            specialise(module, function, shapes)
            run_passes(module, "cse")
        functions = functions_of(module)
        # IREE gives a function of the torch dialect a wrapper that waits for it.
        body = functions.get(f"{function}$async", functions[function]).regions[0].blocks[0]
        counted = [(op, flops) for op in body.operations if (flops := _flops(op.operation))]
        types = {str(sources_of(op.operands[0], [])[-1][0].type.element_type) for op, _ in counted}
        rounded = {
            str(getattr(result.type, "element_type", result.type))
            for op in find_ops(module, _rounds)
            for result in op.results
        }
    known = sorted(types & ELEMENT_TYPES.keys(), key=lambda x: (numpy_dtype(x).itemsize, x))
    return Census(
        sum(flops for _, flops in counted),
        next(iter(known), None),
        next((dtype for dtype in _ROUGHEST_FIRST if dtype in rounded), None),
    )


def _rounds(op: Any) -> bool:
    is_exact = op.name in ("arith.constant", "arith.select", "arith.bitcast", "arith.negf")
    is_arithmetic = op.name.startswith(("arith.", "math.", "iree_linalg_ext.", "linalg.softmax"))
    return bool(is_arithmetic and not is_exact)


def _flops(op: Any) -> int:
    if op.name == attention_matching.OP_NAME:
        return _attention_flops(op)
    if not (is_contraction(op) or (op.name.startswith("linalg.conv") and op.regions)):
        return 0
    sizes = {
        ir.AffineDimExpr(index).position: max(side, 0)
        for operand, indexing in zip(op.operands, linalg.get_indexing_maps(op), strict=True)
        for index, side in zip(indexing.value.results, operand.type.shape, strict=True)
        if isinstance(index, ir.AffineDimExpr)
    }
    return 2 * math.prod(sizes.values())


def _attention_flops(op: Any) -> int:
    """A causal one needs only about half of them."""
    try:
        work, _ = attention_matching.describe_attention(op)
    except LeftToCompilerError:
        return 0
    gained = sum((loop.size - 1) * loop.keys_gained for loop in work.rows)
    ends = [min(max(work.first_limit + x, 0), work.keys.size) for x in (0, gained)]
    depth = work.key_depth.size + work.value_depth.size
    return work.head_count * work.row_count * sum(ends) * depth
