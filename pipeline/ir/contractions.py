"""Lists the sizes of a module's contractions."""

import math
from collections.abc import Mapping
from typing import Any

from iree.compiler import ir
from iree.compiler.dialects import linalg

from .matching.operands import RESHAPES, is_weight, sources_of
from .matching.products import is_contraction
from .modules import open_module
from .values import CALLS, FUNCTIONS, find_ops, producer
from .work.sizes import ContractionSizes

_VIEWS = (*RESHAPES, "tensor.extract_slice")
# Ends the search in a function that calls itself.
_MAX_STEPS = 16


def list_contractions(content: bytes, name: str) -> list[ContractionSizes]:
    with open_module(content, name) as module:
        ops = find_ops(module, is_contraction)
        calls = {
            x.attributes["callee"].value: x for x in find_ops(module, lambda x: x.name in CALLS)
        }
        return [_sizes(op, calls) for op in ops]


def _sizes(op: Any, calls: Mapping[str, Any]) -> ContractionSizes:
    maps = [
        [ir.AffineDimExpr(x).position if isinstance(x, ir.AffineDimExpr) else -1 for x in results]
        for results in (each.value.results for each in linalg.get_indexing_maps(op))
    ]
    extents = {
        loop: side
        for operand, loops in zip(op.operands, maps, strict=True)
        for loop, side in zip(loops, getattr(operand.type, "shape", ()), strict=True)
        if side >= 0
    }

    def size(loops: set[int]) -> int | None:
        return math.prod(extents[x] for x in loops) if loops <= extents.keys() else None

    a, b, c = ({*maps[index]} for index in (0, 1, -1))
    origins = [_origin(op.operands[index], calls) for index in (0, 1)]
    return ContractionSizes(
        batch=size(a & b & c),
        m=size(a & c - b),
        n=size(b & c - a),
        k=size(a & b - c),
        has_weights=any(map(is_weight, origins)),
        is_widened=origins[1].type.element_type != op.operands[1].type.element_type,
    )


def _origin(value: Any, calls: Mapping[str, Any]) -> Any:
    """The value that this one is a copy, a view or a widening of, in this function or a caller."""
    for _ in range(_MAX_STEPS):
        value = sources_of(value, [])[-1][0]
        if view := producer(value, *_VIEWS):
            value = view.operands[0]
        elif isinstance(value, ir.BlockArgument) and (call := _call_of(value.owner, calls)):
            value = call.operands[value.arg_number]
        else:
            break
    return value


def _call_of(block: Any, calls: Mapping[str, Any]) -> Any:
    function = block.owner.operation
    is_entry = function.name in FUNCTIONS and block == function.regions[0].blocks[0]
    return calls.get(function.attributes["sym_name"].value) if is_entry else None
