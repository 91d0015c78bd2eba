"""Analyses a user's function: the arithmetic of one call, and the precision that it runs in."""

import math
from typing import Any

from iree.compiler import ir
from iree.compiler.dialects import linalg

from ..core.dtypes import ELEMENT_TYPES
from .dataflow import changes_globals, lookup_tables, narrowest_floats
from .entry import FunctionAnalysis
from .entry_points import Shapes, specialise
from .matching import attention as attention_matching
from .matching.contraction import is_contraction
from .matching.operands import sources_of
from .modules import computes_in_f64, functions_of, open_module, run_passes
from .work.interface import LeftToCompilerError

_CONVOLUTIONS = ("linalg.conv", "linalg.depthwise_conv")
_NARROW_FLOATS = {name for name, each in ELEMENT_TYPES.items() if each.is_float and each.bits < 32}


def analyse_function(content: bytes, name: str, function: str, shapes: Shapes) -> FunctionAnalysis:
    """Only contractions, convolutions and attention outside loops and branches count as flops."""
    with open_module(content, name) as module:
        specialise(module, name, function, shapes)
        run_passes(module, "cse")
        functions = functions_of(module)
        # IREE gives a function of the torch dialect a wrapper that waits for it.
        entry = functions.get(f"{function}$async", functions[function])
        body = entry.regions[0].blocks[0]
        counted = [(op, flops) for op in body.operations if (flops := _flops(op.operation))]
        types = {str(sources_of(op.operands[0], [])[-1][0].type.element_type) for op, _ in counted}
        known = sorted(
            types & ELEMENT_TYPES.keys(), key=lambda x: (ELEMENT_TYPES[x].storage_bits, x)
        )
        sums = {
            str(x.results[0].type.element_type) for x, _ in counted if x.name.startswith("linalg.")
        }
        return FunctionAnalysis(
            flops=sum(flops for _, flops in counted),
            compute_type=next(iter(known), None),
            narrow_accumulator=min(sums & _NARROW_FLOATS, default=None),
            narrowest_floats=narrowest_floats(module, entry),
            computes_in_f64=computes_in_f64(module),
            lookup_tables=lookup_tables(entry),
            changes_globals=changes_globals(module),
        )


def _flops(op: Any) -> int:
    if op.name == attention_matching.OP_NAME:
        return _attention_flops(op)
    if not (is_contraction(op) or (op.name.startswith(_CONVOLUTIONS) and op.regions)):
        return 0
    sizes = {
        ir.AffineDimExpr(index).position: max(side, 0)
        for operand, indexing in zip(op.operands, linalg.get_indexing_maps(op), strict=True)
        for index, side in zip(
            indexing.value.results, getattr(operand.type, "shape", ()), strict=True
        )
        if isinstance(index, ir.AffineDimExpr)
    }
    return 2 * math.prod(sizes.values())


def _attention_flops(op: Any) -> int:
    """Counts only the visible keys, which under a causal mask are about half."""
    try:
        work, _ = attention_matching.describe_attention(op)
    except LeftToCompilerError:
        return 0
    gained = sum((loop.size - 1) * loop.keys_gained for loop in work.rows)
    ends = [min(max(work.first_limit + x, 0), work.keys.size) for x in (0, gained)]
    depth = work.key_depth.size + work.value_depth.size
    return work.head_count * work.row_count * sum(ends) * depth
