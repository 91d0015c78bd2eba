"""Finds every op that sums products, whether or not a ukernel could take it."""

from typing import Any, Literal

from iree.compiler import ir
from iree.compiler.dialects import linalg

from ..values import producer, yielded
from .operands import WIDENINGS

ATTENTIONS = ("iree_linalg_ext.attention", "iree_linalg_ext.online_attention")
QUANTISED = "linalg.quantized_"
_POOLINGS: dict[str, Literal["sum", "max"]] = {"arith.addf": "sum", "arith.maximumf": "max"}
_ADDS = ("arith.addf", "arith.addi", "complex.add")
_MULTIPLIES = ("arith.mulf", "arith.muli", "complex.mul")
_CASTS = ("arith.extf", "arith.truncf", "arith.extsi", "arith.extui", "arith.sitofp")


def is_contraction(op: Any) -> bool:
    is_linalg = op.name.startswith("linalg.")
    return bool(op.name.startswith(QUANTISED) or (is_linalg and linalg.isa_contraction_op(op)))


def sums_products(op: Any) -> bool:
    return op.name in ATTENTIONS or is_contraction(op) or _is_product_loop(op)


def is_convolution(op: Any) -> bool:
    """Whether some index adds loops up or scales one, as a sliding window's does."""
    maps = (op.name.startswith("linalg.") and op.regions and linalg.get_indexing_maps(op)) or ()
    indices = (index for each in maps for index in each.value.results)
    return any(isinstance(index, ir.AffineAddExpr | ir.AffineMulExpr) for index in indices)


def pooling_of(op: Any) -> Literal["sum", "max"] | None:
    """How an op combines the values under a window, whose operand only gives its shape."""
    if not is_convolution(op) or len(op.operands) != 3 or len(op.results) != 1:
        return None
    body = op.regions[0].blocks[0]
    combiner = producer(yielded(body), *_POOLINGS)
    is_plain = combiner and {*combiner.operands} == {body.arguments[0], body.arguments[2]}
    return _POOLINGS[combiner.name] if is_plain else None


def is_multiply_add(body: Any) -> bool:
    a, b, total = body.arguments
    add = producer(yielded(body), "arith.addf", "arith.addi")
    if add is None or total not in list(add.operands):
        return False
    term = add.operands[1] if add.operands[0] == total else add.operands[0]
    multiply = producer(term, "arith.mulf", "arith.muli")
    if multiply is None:
        return False
    factors = [
        widening.operands[0] if (widening := producer(factor, *WIDENINGS)) else factor
        for factor in multiply.operands
    ]
    return factors in ([a, b], [b, a])


def _is_product_loop(op: Any) -> bool:
    """A linalg op that sums a product of several operands, with any indices and other steps."""
    if not op.name.startswith("linalg.") or not op.regions or len(op.results) != 1:
        return False
    maps, body = linalg.get_indexing_maps(op), op.regions[0].blocks[0]
    if not maps or len({*op.operands}) < 3:
        return False
    written, total = maps[len(maps) - 1].value, body.arguments[len(body.arguments) - 1]
    if len(written.results) == written.n_dims:
        return False
    if fused := producer(yielded(body), "math.fma"):
        return bool(fused.operands[2] == total)
    add = producer(yielded(body), *_ADDS)
    if add is None or total not in list(add.operands):
        return False
    term = add.operands[1] if add.operands[0] == total else add.operands[0]
    while cast := producer(term, *_CASTS):
        term = cast.operands[0]
    return producer(term, *_MULTIPLIES) is not None
