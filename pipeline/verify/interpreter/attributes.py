"""Reads MLIR's types and attributes into plain values."""

import contextlib
import math
from typing import Any

import numpy as np
from iree.compiler import ir

from ...core.tensors import Array
from ...ir.values import complex_literal, printed_alone
from .bits import from_codes, unpacked, wrapped
from .program import INDEX, AffineMap, Constant, Element, Expression, Type

_FLOATS = {
    "f64": "float64",
    "f32": "float32",
    "f16": "float16",
    "bf16": "bfloat16",
    "f8E5M2": "float8_e5m2",
    "f8E4M3": "float8_e4m3",
    "f8E3M4": "float8_e3m4",
    "f8E4M3FN": "float8_e4m3fn",
    "f8E5M2FNUZ": "float8_e5m2fnuz",
    "f8E4M3FNUZ": "float8_e4m3fnuz",
    "f8E4M3B11FNUZ": "float8_e4m3b11fnuz",
    "f8E8M0FNU": "float8_e8m0fnu",
    "f6E2M3FN": "float6_e2m3fn",
    "f6E3M2FN": "float6_e3m2fn",
    "f4E2M1FN": "float4_e2m1fn",
}
_OPERATIONS = {
    ir.AffineAddExpr: "add",
    ir.AffineMulExpr: "mul",
    ir.AffineModExpr: "mod",
    ir.AffineFloorDivExpr: "floordiv",
    ir.AffineCeilDivExpr: "ceildiv",
}
_LISTS = (ir.DenseI64ArrayAttr, ir.DenseI32ArrayAttr, ir.DenseBoolArrayAttr)
_NUMBERS = (ir.BoolAttr, ir.IntegerAttr, ir.FloatAttr, ir.StringAttr, ir.FlatSymbolRefAttr)
_PUNCTUATION = str.maketrans("[](),", "     ")
# A resource starts with its alignment.
_RESOURCE_HEADER = 4


def read_type(mlir_type: Any) -> Type:
    if isinstance(mlir_type, ir.RankedTensorType | ir.VectorType):
        shape = tuple(None if side < 0 else side for side in mlir_type.shape)
        return Type(_element(mlir_type.element_type), shape)
    return Type(_element(mlir_type))


def _element(mlir_type: Any) -> Element | None:
    if isinstance(mlir_type, ir.IndexType):
        return INDEX
    if isinstance(mlir_type, ir.IntegerType) and 0 < mlir_type.width <= 64:
        return Element("integer", mlir_type.width)
    if isinstance(mlir_type, ir.ComplexType) and str(mlir_type.element_type) in ("f32", "f64"):
        bits = 2 * mlir_type.element_type.width
        return Element("complex", bits, f"complex{bits}")
    if isinstance(mlir_type, ir.FloatType) and str(mlir_type) in _FLOATS:
        return Element("float", mlir_type.width, _FLOATS[str(mlir_type)])
    return None


def read_attributes(op: Any) -> dict[str, Any]:
    found = {}
    for name in op.attributes:
        try:
            attribute = op.attributes[name]
        except TypeError:
            # The bindings refuse to hand over a tensor of complex numbers.
            literal, mlir_type = complex_literal(op, name)
            found[name] = _from_literal(literal, read_type(mlir_type))
        else:
            found[name] = read_attribute(attribute, op)
    return found


def read_attribute(attribute: Any, op: Any) -> Any:
    """An attribute of a dialect's own becomes its text."""
    if isinstance(attribute, _NUMBERS):
        return attribute.value
    if isinstance(attribute, _LISTS):
        return list(attribute)
    if isinstance(attribute, ir.ArrayAttr):
        return [read_attribute(each, op) for each in attribute]
    if isinstance(attribute, ir.DictAttr):
        return {each.name: read_attribute(each.attr, op) for each in attribute}
    if isinstance(attribute, ir.AffineMapAttr):
        return AffineMap(attribute.value.n_dims, (*map(_expression, attribute.value.results),))
    if isinstance(attribute, ir.TypeAttr):
        return read_type(attribute.value)
    if isinstance(attribute, ir.DenseElementsAttr) or str(attribute).startswith("dense_resource<"):
        return _dense(attribute, op)
    return _dialect_constant(attribute) or str(attribute)


def _expression(expression: Any) -> Expression:
    if isinstance(expression, ir.AffineConstantExpr):
        return Expression("constant", expression.value)
    if isinstance(expression, ir.AffineDimExpr):
        return Expression("dimension", expression.position)
    if isinstance(expression, ir.AffineSymbolExpr):
        return Expression("symbol", expression.position)
    operands = _expression(expression.lhs), _expression(expression.rhs)
    return Expression(_OPERATIONS[type(expression)], operands=operands)


def _dense(attribute: Any, op: Any) -> Constant | str:
    """The bindings give the bytes of only NumPy's own types, so the others are printed."""
    declared = read_type(attribute.type)
    if (element := declared.element) is None:
        return str(attribute.type)
    if not isinstance(attribute, ir.DenseElementsAttr):
        digits = printed_alone(op).partition("dialect_resources")[2].partition('"0x')[2]
        raw = np.frombuffer(bytes.fromhex(digits.partition('"')[0]), np.uint8)[_RESOURCE_HEADER:]
        return Constant(declared, _from_bytes(raw, declared)) if digits else str(attribute)
    if not attribute.is_splat:
        with contextlib.suppress(BufferError):
            return Constant(declared, np.array(memoryview(attribute)).astype(element.numpy))
    return _from_literal(str(attribute).removeprefix("dense<").partition(">")[0], declared)


def _from_bytes(raw: Array, declared: Type) -> Array:
    element, count = declared.element, math.prod(side or 0 for side in declared.shape)
    assert element is not None
    if element.bits < 8 and raw.size == count:
        return from_codes(raw, element)
    return unpacked(raw, element, count)


def _from_literal(literal: str, declared: Type) -> Constant:
    element = declared.element
    assert element is not None
    if literal.startswith('"0x'):
        raw = np.frombuffer(bytes.fromhex(literal[3:-1]), np.uint8)
        return Constant(declared, _from_bytes(raw, declared))
    words = literal.translate(_PUNCTUATION).split()
    if element.kind == "integer":
        numbers = [int({"true": "1", "false": "0"}.get(word, word)) % 2**64 for word in words]
        return Constant(declared, wrapped(np.array(numbers, np.uint64), element))
    half = element.bits // 2
    part = Element("float", half, f"float{half}") if element.kind == "complex" else element
    # NaN and the infinities are written as their bits.
    floats = [
        from_codes(np.array(int(word, 16), np.uint64), part) if "x" in word else float(word)
        for word in words
    ]
    values = np.array([*map(float, floats)]).astype(part.numpy)
    return Constant(declared, values.view(element.numpy))


def _dialect_constant(attribute: Any) -> Constant | None:
    name, _, rest = str(attribute).partition("<")
    if name.startswith("#util.uninitialized"):
        return Constant(read_type(attribute.type))
    if name in ("#flow.parameter.named", "#stream.parameter.named"):
        # Escaped quotes are printed as \22, so each quote ends or starts a string.
        quoted = rest.partition(", {")[0].split('"')[1::2]
        *scope, key = (ir.Attribute.parse(f'"{text}"').value for text in quoted)
        return Constant(read_type(attribute.type), parameter=("".join(scope), key))
    if name == "#util.byte_pattern" and (declared := read_type(attribute.type)).element:
        element, count = declared.element, math.prod(side or 0 for side in declared.shape)
        count = 1 if element.bits % 8 == 0 or element.bits == 1 else count
        raw = np.full(count * element.numpy.itemsize, int(rest.partition(">")[0]) % 256, np.uint8)
        return Constant(declared, unpacked(raw, element, count))
    return None
