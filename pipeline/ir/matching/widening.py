"""Finds operands that are widened or dequantised on their way into a contraction.

IREE converts them as it multiplies. A kernel would need them written out wide first, at each call.
"""

import math
from typing import Any

from iree.compiler import ir

from ..values import find_ops, producer
from ..work.interface import LeftToCompilerError
from ..work.regrouping import MIN_REUSE
from .operands import RESHAPES

_CONVERSIONS = (
    *("linalg.generic", "linalg.map", "linalg.copy", "iree_linalg_ext.dequantize_affine"),
    *("arith.extf", "arith.extsi", "arith.extui", "arith.sitofp", "arith.uitofp"),
    *("arith.mulf", "arith.subf", "linalg.mul", "linalg.sub", "linalg.elementwise"),
)
_MAX_STEPS = 6


def _bits(value: Any) -> int:
    element = value.type.element_type
    return int(element.width) if isinstance(element, ir.IntegerType | ir.FloatType) else 64


def _size(value: Any) -> int:
    is_static = isinstance(value.type, ir.RankedTensorType) and value.type.has_static_shape
    return math.prod(value.type.shape) if is_static else 0


def narrow_origin(operand: Any) -> tuple[Any, float] | None:
    """The narrower tensor that an operand is converted from, and its bits for each element."""
    value = operand
    for _ in range(_MAX_STEPS):
        if op := producer(value, *RESHAPES, "linalg.transpose", "tensor.bitcast"):
            value = op.operands[0]
            continue
        op = producer(value, *_CONVERSIONS)
        inputs = [*op.operands][: -len(op.results) if "linalg" in op.name else None] if op else []
        # Scales and zero points are small. Packed weights may hold several in an element.
        large = [x for x in inputs if 8 * _size(x) >= _size(value) > 0 and _bits(x) > 1]
        if len(large) != 1:
            return None
        # Without a shift, a smaller input is only broadcast.
        unpacks = find_ops(op, lambda inner: inner.name in ("arith.shrui", "arith.shrsi"))
        bits = _bits(large[0]) * (min(_size(large[0]) / _size(value), 1) if unpacks else 1)
        is_unpacked = isinstance(large[0].type.element_type, ir.IntegerType) and bits < 8
        if _bits(large[0]) < _bits(operand) or is_unpacked:
            return large[0], bits
        value = large[0]
    return None


def require_worth_widening(operand: Any, multiply_adds: int) -> None:
    if not (origin := narrow_origin(operand)):
        return
    source, bits = origin
    if bits < 8 and isinstance(source.type.element_type, ir.IntegerType):
        raise LeftToCompilerError(
            f"it multiplies {bits:g}-bit values that IREE dequantises as it goes; no ukernel reads "
            "those, and taking the product alone would write them all out wide"
        )
    require_reuse(_size(operand), multiply_adds, str(source.type.element_type))


def require_reuse(widened: int, multiply_adds: int, dtype: str) -> None:
    if MIN_REUSE * widened > multiply_adds:
        raise LeftToCompilerError(
            f"it is too thin to repay writing its {dtype} operand out wide, as a ukernel would need"
        )
