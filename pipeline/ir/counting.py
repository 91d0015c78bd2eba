"""Analyses a user's function: the arithmetic of one call, and the precision that it runs in."""

import contextlib
import math
from typing import Any

import numpy as np
from iree.compiler import ir
from iree.compiler.dialects import linalg

from ..core.dtypes import ELEMENT_TYPES
from ..core.dynamic import has_dynamic_size
from .dataflow import lookup_tables, narrowest_floats
from .effects import overwritable_inputs
from .entry import FunctionAnalysis
from .entry_points import Shapes, specialise
from .matching.attention import describe_attention
from .matching.operands import sources_of
from .matching.products import ATTENTIONS, sums_products
from .matching.quantised import describe_quantised
from .modules import computes_in_f64, functions_of, open_module, run_passes
from .positions import position_arguments
from .values import constant, find_ops
from .work.attention import Attention
from .work.interface import LeftToCompilerError
from .work.quantised import QuantisedContraction

_NARROW_FLOATS = {name for name, each in ELEMENT_TYPES.items() if each.is_float and each.bits < 32}
# Of more rows of attention than this, evenly spaced ones stand for the rest.
_ROWS_COUNTED = 1 << 22


def analyse_function(content: bytes, name: str, function: str, shapes: Shapes) -> FunctionAnalysis:
    """Only the sums of products that every call runs a known number of times count as flops."""
    with open_module(content, name) as module:
        specialise(module, name, function, shapes)
        run_passes(module, "cse")
        functions = functions_of(module)
        # IREE gives a function of the torch dialect a wrapper that waits for it.
        entry = functions.get(f"{function}$async", functions[function])
        products = (x for x in find_ops(entry, sums_products) if x.results)
        counted = [(op, flops) for op in products if (flops := _runs(op, entry) * _flops(op))]
        types = {_multiplied_type(op) for op, _ in counted}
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
            overwritable=overwritable_inputs(functions[function], functions),
            positions=position_arguments(module, functions[function], functions),
        )


def _multiplied_type(op: Any) -> str:
    with contextlib.suppress(LeftToCompilerError):
        for match in describe_quantised(op) if op.name not in ATTENTIONS else ():
            assert isinstance(match.work, QuantisedContraction)
            return "i8" if match.work.activations else "f32"
    return str(sources_of(op.operands[0], [])[-1][0].type.element_type)


def _runs(op: Any, function: Any) -> int:
    """How often a call runs an op: 0 if that depends on the data."""
    runs = 1
    while (parent := op.parent) != function:
        op = parent
        if op.name == "scf.for":
            bounds = [int(x) for x in map(constant, op.operands[:3]) if x is not None]
            runs *= len(range(*bounds)) if len(bounds) == 3 and bounds[2] else 0
        elif op.name != "flow.dispatch.region":
            return 0
    return runs if op.block == function.regions[0].blocks[0] else 0


def _loop_sizes(op: Any, maps: Any) -> dict[int, int]:
    return {
        ir.AffineDimExpr(index).position: max(side, 0)
        for operand, indexing in zip(op.operands, maps, strict=False)
        for index, side in zip(
            indexing.value.results, getattr(operand.type, "shape", ()), strict=True
        )
        if isinstance(index, ir.AffineDimExpr)
    }


def _flops(op: Any) -> int:
    if op.name in ATTENTIONS:
        return _attention_flops(op)
    is_complex = isinstance(op.operands[0].type.element_type, ir.ComplexType)
    return (8 if is_complex else 2) * math.prod(
        _loop_sizes(op, linalg.get_indexing_maps(op)).values()
    )


def _attention_flops(op: Any) -> int:
    """Counts only the visible keys, which under a causal mask are about half."""
    try:
        work, _ = describe_attention(op)
        if has_dynamic_size(work):
            return 0
    except LeftToCompilerError:
        maps = op.attributes["indexing_maps"]
        sizes = _loop_sizes(op, maps)
        q, k, v = (
            {x.position for x in maps[i].value.results if isinstance(x, ir.AffineDimExpr)}
            for i in range(3)
        )
        scores = (q | k) - ((q & k) - v)
        return 2 * sum(math.prod(sizes[x] for x in loops) for loops in (q | k, scores | v))
    depth = work.key_depth.size + work.value_depth.size
    return round(2 * work.head_count * work.row_count * _mean_keys_seen(work) * depth)


def _mean_keys_seen(work: Attention) -> float:
    starts, limits = np.array([work.first_start], float), np.array([work.first_limit], float)
    for loop in (each for each in work.rows if each.keys_gained or each.keys_lost):
        steps = np.linspace(0, loop.size - 1, min(loop.size, max(_ROWS_COUNTED // len(starts), 2)))
        starts = np.add.outer(starts, steps * loop.keys_lost).ravel()
        limits = np.add.outer(limits, steps * loop.keys_gained).ravel()
    return float(np.maximum(np.minimum(limits, work.keys.size) - np.maximum(starts, 0), 0).mean())
