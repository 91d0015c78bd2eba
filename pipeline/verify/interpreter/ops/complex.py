"""The complex dialect. An error is a distance in the plane, so it bounds both parts."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ....core.tensors import Array
from ..machine import Run, elementwise, handles
from ..program import BOOL, Op
from ..tensors import Tensor, error_sum, unknown_where
from .arith_floats import product_error
from .math import approximation, arctangent

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "complex.exp": np.exp,
    "complex.expm1": np.expm1,
    "complex.log": np.log,
    "complex.log1p": np.log1p,
    "complex.sqrt": np.sqrt,
    "complex.rsqrt": lambda x: 1 / np.sqrt(x),
    "complex.sin": np.sin,
    "complex.cos": np.cos,
    "complex.tan": np.tan,
    "complex.tanh": np.tanh,
    "complex.sign": np.sign,
    "complex.pow": np.power,
}


@handles("complex.constant")
def _constant(run: Run, op: Op) -> Tensor:
    return Tensor(np.array(complex(*op.attributes["value"])), op.element)


@elementwise("complex.create")
def _create(run: Run, op: Op, real: Tensor, imaginary: Tensor) -> Tensor:
    values = np.empty(np.broadcast_shapes(real.shape, imaginary.shape), np.complex128)
    values.real, values.imag = real.wide, imaginary.wide
    return Tensor(values, op.element, error_sum(real.error, imaginary.error))


@elementwise("complex.re", "complex.im")
def _part(run: Run, op: Op, x: Tensor) -> Tensor:
    return Tensor(x.values.real if op.name == "complex.re" else x.values.imag, op.element, x.error)


@elementwise("complex.conj")
def _conjugate(run: Run, op: Op, x: Tensor) -> Tensor:
    return Tensor(np.conj(x.values), op.element, x.error)


@elementwise("complex.mul")
def _multiply(run: Run, op: Op, x: Tensor, y: Tensor) -> Tensor:
    exact = x.wide * y.wide
    allowance = 3 * op.element.roundoff * np.abs(exact)
    return run.rounding.finish(exact, op.element, product_error(x, y), allowance)


@elementwise("complex.abs")
def _absolute(run: Run, op: Op, x: Tensor) -> Tensor:
    exact = np.abs(x.wide)
    return run.rounding.finish(exact, op.element, x.error, approximation(exact, op.element, 8))


@elementwise("complex.angle")
def _angle(run: Run, op: Op, x: Tensor) -> Tensor:
    parts = (Tensor(each, op.element, x.error) for each in (x.values.imag, x.values.real))
    return arctangent(run, op, *parts)


@elementwise("complex.eq", "complex.neq")
def _equal(run: Run, op: Op, x: Tensor, y: Tensor) -> Tensor:
    is_open = np.abs(x.wide - y.wide) < x.slack + y.slack
    return Tensor((x.wide == y.wide) == (op.name == "complex.eq"), BOOL, unknown_where(is_open))


@elementwise(*_FUNCTIONS)
def _function(run: Run, op: Op, *operands: Tensor) -> Tensor:
    compute, values = _FUNCTIONS[op.name], [each.wide for each in operands]
    exact = np.asarray(compute(*values))
    reach: Array = np.zeros(exact.shape)
    for index, each in enumerate(operands):
        # These are built from real functions, which first scale or reduce their arguments.
        radius = each.slack + 8 * op.element.roundoff * np.abs(each.wide)
        around = [
            compute(*values[:index], each.wide + radius * way, *values[index + 1 :])
            for way in (1, 1j, -1, -1j)
        ]
        reach = reach + 2 * np.max(np.abs(np.array(around) - exact), axis=0)
    allowance = reach + approximation(exact, op.element, 64, 32)
    return run.rounding.finish(exact, op.element, None, allowance)
