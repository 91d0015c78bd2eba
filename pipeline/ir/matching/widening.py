"""Finds operands that are widened or dequantised on their way into a contraction.

IREE converts them as it multiplies. A kernel would need them written out wide first, at each call.
"""

import math
from collections.abc import Iterator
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
    *("arith.addf", "arith.divf", "linalg.add", "linalg.div"),
)
_MAX_STEPS = 8


def _bits(value: Any) -> int:
    element = value.type.element_type
    return int(element.width) if isinstance(element, ir.IntegerType | ir.FloatType) else 64


def _size(value: Any) -> int:
    is_static = isinstance(value.type, ir.RankedTensorType) and value.type.has_static_shape
    return math.prod(value.type.shape) if is_static else 0


def narrow_origin(operand: Any) -> tuple[Any, float] | None:
    """The narrowest tensor that an operand is converted from, and its bits for each element."""
    found = _origins(operand, _bits(operand), _MAX_STEPS)
    return min(found, key=lambda each: each[1], default=None)


def _origins(value: Any, wide_bits: int, steps: int) -> Iterator[tuple[Any, float]]:
    if steps and (op := producer(value, *RESHAPES, "linalg.transpose", "tensor.bitcast")):
        yield from _origins(op.operands[0], wide_bits, steps - 1)
    elif steps and (op := producer(value, *_CONVERSIONS)):
        # Without a shift, a smaller input is only broadcast.
        unpacks = find_ops(op, lambda inner: inner.name in ("arith.shrui", "arith.shrsi"))
        for source in [*op.operands][: -len(op.results) if "linalg" in op.name else None]:
            # Scales and zero points are small. Packed weights may hold several in an element.
            if 8 * _size(source) >= _size(value) > 0 and _bits(source) > 1:
                bits = _bits(source) * (min(_size(source) / _size(value), 1) if unpacks else 1)
                is_unpacked = isinstance(source.type.element_type, ir.IntegerType) and bits < 8
                if _bits(source) < wide_bits or is_unpacked:
                    yield source, bits
                else:
                    yield from _origins(source, wide_bits, steps - 1)


def require_worth_widening(operand: Any, multiply_adds: int) -> None:
    if not (origin := narrow_origin(operand)):
        return
    source, bits = origin
    if bits < 8 and isinstance(source.type.element_type, ir.IntegerType):
        raise LeftToCompilerError(
            f"it multiplies {bits:g}-bit values, but the ukernels read only 4-bit and 8-bit codes, "
            "as (code - zero) * scale or code * scale + offset; taking the product alone would "
            "write them all out wide"
        )
    require_reuse(_size(operand), multiply_adds, str(source.type.element_type))


def require_reuse(widened: int, multiply_adds: int, dtype: str) -> None:
    if MIN_REUSE * widened > multiply_adds:
        raise LeftToCompilerError(
            f"it is too thin to repay writing its {dtype} operand out wide, as a ukernel would need"
        )
