"""Turns check.expect_* ops into results, since only iree-check-module can run the ops themselves.

A tensor that is compared with a constant is returned as it is, and compared on the host. Any other
check becomes code that counts the elements that fail it.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np
from iree.compiler import ir
from iree.compiler.dialects import arith

from ..core.assets import render_mlir
from ..core.dtypes import BOOL, ELEMENT_TYPES
from ..core.errors import UsageError
from ..core.tensors import Array
from ..workloads.base import Expected
from .buffer_views import BUFFER_VIEW
from .effects import is_check
from .entry import AddedResult
from .entry_points import declared_value
from .modules import line_suffix, run_passes
from .snippets import inline
from .values import attribute_of, complex_literal, find_ops, producer

# Gives a result's value, just before a return op.
Maker = Callable[[Any], Any]
# The defaults of check.expect_almost_eq.
_TOLERANCES = {"atol": float(np.float32(1e-4)), "rtol": 0.0}


def replace_checks(
    module: Any, function: Any, reached: Sequence[Any]
) -> list[tuple[AddedResult, Maker]]:
    blocks, counters, is_any_certain = function.regions[0].blocks, [], False
    results: list[tuple[AddedResult, Maker]] = []
    for number, op in enumerate([op for each in reached for op in find_ops(each, is_check)]):
        label, operands = f"{op.name} (source.mlir{line_suffix(op.location)})", _operands(op)
        is_certain = len(blocks) == 1 and op.block == blocks[0]
        is_any_certain |= is_certain
        if is_certain and (values := _expected_values(op, operands)) is not None:
            results += _returned(op, operands[0], values, label)
        else:
            counters.append(_count(op, operands, f"ukbench_check_{number}", module))
            failures = _zero_count(f"the count of elements that fail {label}")
            results.append((failures, _largest([counters[-1]], at_least=0)))
        op.erase()
    if counters and not is_any_certain:
        unreached = _zero_count("the flag that is -1 when no check op was reached")
        results.append((unreached, _largest(counters, at_most=0)))
    return results


def _operands(op: Any) -> list[Any]:
    operands = [x for x in op.operands if str(x.type) != "!hal.device"]
    for index, value in enumerate(operands):
        if str(value.type) == BUFFER_VIEW:
            if not (export := producer(value, "hal.tensor.export")):
                raise UsageError(f"{op.name} takes a buffer view that is exported from no tensor")
            operands[index] = export.operands[0]
    if "value" in op.attributes:
        operands.append(_stated(op))
    return operands


def _stated(op: Any) -> Any:
    """The check's own constant, as a value."""
    place = ir.InsertionPoint(op)
    if (value := attribute_of(op, "value")) is not None:
        attributes = {"value": value}
        return ir.Operation.create("arith.constant", [value.type], [], attributes, ip=place).result
    literal, tensor = complex_literal(op, "value")
    snippet = ir.Module.parse(f"%value = arith.constant dense<{literal}> : {tensor}")
    return snippet.body.operations[0].clone(place).result


def _expected_values(op: Any, operands: Sequence[Any]) -> Array | None:
    """In float64 or an integer type, if they are a constant that can be read here."""
    tensor = operands[0].type
    if not isinstance(tensor, ir.RankedTensorType) or not tensor.has_static_shape:
        return None
    element = ELEMENT_TYPES.get(str(tensor.element_type))
    if op.name == "check.expect_all_true":
        return np.ones(tensor.shape, bool) if element and element.name == BOOL else None
    value = attribute_of(producer(operands[1], "arith.constant"), "value")
    if not element or element.part or not isinstance(value, ir.DenseElementsAttr):
        return None
    if element.from_ml_dtypes or element.name == BOOL:
        value = _widened(value, "f64" if element.is_float else "i8")
    if value is None:
        return None
    values = np.array(value).reshape(tensor.shape)
    if element.is_float:
        return values.astype(np.float64)
    return values != 0 if element.name == BOOL else values


def _widened(value: Any, dtype: str) -> Any:
    """The bindings give NumPy only its own types, so MLIR's folder converts the others."""
    wide = ir.RankedTensorType.get(value.type.shape, ir.Type.parse(dtype))
    module = ir.Module.parse(f"""func.func @widen() -> {wide} {{
      %narrow = arith.constant {value}
      %wide = arith.{"extf" if dtype == "f64" else "extsi"} %narrow : {value.type} to {wide}
      return %wide : {wide}
    }}""")
    run_passes(module, "canonicalize")
    *_, last, _ = module.body.operations[0].regions[0].blocks[0].operations
    return last.attributes["value"] if last.operation.name == "arith.constant" else None


def _tolerances(op: Any) -> dict[str, float]:
    return {x: op.attributes[x].value if x in op.attributes else y for x, y in _TOLERANCES.items()}


def _returned(
    op: Any, tensor: Any, values: Array, label: str
) -> Iterator[tuple[AddedResult, Maker]]:
    declared = declared_value(tensor.type, label)
    element, is_exact = ELEMENT_TYPES[declared.dtype], "almost" not in op.name
    bound = None if is_exact else _bound(values, element.numpy, **_tolerances(op))
    yield AddedResult(label, declared, Expected(values, bound)), lambda _: tensor
    if is_exact and element.is_float and not values.all():
        # check.expect_eq compares bytes, and so tells -0 from 0.
        bits = ir.RankedTensorType.get(values.shape, ir.IntegerType.get_signless(element.bits))
        cast = ir.Operation.create("arith.bitcast", [bits], [tensor], ip=ir.InsertionPoint(op))
        patterns = values.astype(element.numpy).view(f"i{element.numpy.itemsize}")
        result = AddedResult(f"{label}, as bits", declared_value(bits, label), Expected(patterns))
        yield result, lambda _: cast.result


def _bound(values: Array, dtype: np.dtype[Any], atol: float, rtol: float) -> Array:
    """The distance to the furthest value of `dtype` that passes. The checker would round a bound
    that ends between two values, and might let the further one pass."""
    with np.errstate(all="ignore"):
        allowed, reach = atol + rtol * np.abs(values), np.zeros(values.shape)
        for side in (-1, 1):
            end = np.asarray(values + side * allowed).astype(dtype)
            inward = np.nextafter(end, values.astype(dtype))
            far, near = (np.abs(x.astype(np.float64) - values) for x in (end, inward))
            reach = np.fmax(reach, np.where(far <= allowed, far, near))
    return np.where(np.isfinite(values), reach, 0)


def _count(op: Any, operands: Sequence[Any], symbol: str, module: Any) -> Maker:
    """Put the counting code before the op. Returns what gives the count, or -1 if it never ran."""
    tensor = operands[0].type
    is_scalar = not isinstance(tensor, ir.ShapedType)
    tensor = ir.RankedTensorType.get([], tensor) if is_scalar else tensor
    element = tensor.element_type
    snippet = ir.Module.parse(
        render_mlir(
            "harness/check",
            symbol=symbol,
            kind=op.name.removeprefix("check.expect_").removesuffix("_const"),
            count=len(operands),
            is_scalar=is_scalar,
            type=str(tensor),
            element=str(element),
            float_bits=element.width if isinstance(element, ir.FloatType) else 0,
            rank=tensor.rank,
            dynamic_sides=[i for i in range(tensor.rank) if tensor.is_dynamic_dim(i)],
            **_tolerances(op),
        )
    )
    *shared, _, check = snippet.body.operations
    for each in shared:
        each.clone(ir.InsertionPoint(module.body))
    inline(check, operands, before=op)
    # Reading the count clears it, so each return reads it once.
    return cache(lambda end: inline(snippet.body.operations[2], [], before=end)[0])


def _zero_count(label: str) -> AddedResult:
    declared = declared_value(ir.Type.parse("tensor<i32>"), label)
    return AddedResult(label, declared, Expected(np.zeros((), np.int32)))


def _largest(counters: Sequence[Maker], at_least: int = -1, at_most: int = 2**31 - 1) -> Maker:
    """The largest of some checks' counts, clamped."""

    def make(end: Any) -> Any:
        counts = [read(end) for read in counters]
        with ir.InsertionPoint(end):
            largest = arith.constant(counts[0].type, at_least)
            for count in counts:
                largest = arith.maxsi(largest, count)
            clamped = arith.minsi(largest, arith.constant(largest.type, at_most))
        tensor, place = ir.RankedTensorType.get([], clamped.type), ir.InsertionPoint(end)
        return ir.Operation.create("tensor.from_elements", [tensor], [clamped], ip=place).result

    return make
