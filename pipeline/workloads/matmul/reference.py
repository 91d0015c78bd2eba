"""A matmul in float64 or in exact integers, with a bound on the error of a right kernel."""

import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from ...core.dtypes import ELEMENT_TYPES
from ...core.tensors import Array
from ..base import Expected, Fill
from ..block_float import BLOCK, product_allowance
from .problem import MatmulProblem

# The K roundings of a sum add up as a random walk. With this margin on its width, a correct
# kernel leaves the bound less than once in 10^13 elements; docs/checking.md has the reasoning.
ERROR_MARGIN = 6
# Truncation errs one way, so it adds up. These are roundoffs of the partial sum for each term. A
# truncated term loses under one on average. Tensor cores truncate once for 8 or 16 terms.
TRUNCATING_DRIFT, TENSOR_CORE_DRIFT = 2, 1 / 8


def matmul_reference(
    op: MatmulProblem, inputs: Sequence[Array], fill: Fill, drift: float = 0
) -> list[Expected]:
    slices, bias = _slices(op, *inputs[:2]), list(inputs[2:])
    if op.sums.element.is_integer:
        return [integer_reference(op, slices, bias)]
    return [float_reference(op, slices, bias, fill == "integers", drift)]


def block_float_reference(op: MatmulProblem, inputs: Sequence[Array], fill: Fill) -> list[Expected]:
    (expected,) = matmul_reference(op, inputs, fill, TRUNCATING_DRIFT)
    # Small whole numbers fit their blocks, so they stay exact.
    if expected.bound is None:
        return [expected]
    allowance = _as_stored(op, product_allowance(_slices(op, *inputs[:2])))
    return [Expected(expected.values, expected.bound + allowance)]


def _slices(op: MatmulProblem, a: Array, b: Array) -> Iterator[tuple[Array, Array]]:
    """Slice A and B along K, to keep widened copies small and integer sums exact in float64."""
    if op.layout == "blocked":
        a = a.transpose(0, 2, 1, 3).reshape(op.M, op.K)
        b = b.transpose(1, 2, 0, 3).reshape(op.K, op.N)
    a, b = (a.mT if op.transpose_a else a), (b.mT if op.transpose_b else b)
    step = min(max(2**23 // (op.B * (op.M + op.N) or 1) // BLOCK, 1) * BLOCK, 2**18)
    return ((a[..., k : k + step], b[..., k : k + step, :]) for k in range(0, op.K, step))


def _as_stored(op: MatmulProblem, c: Array) -> Array:
    if op.layout == "plain":
        return c
    columns, rows, m, n = op.sums.shape
    return np.ascontiguousarray(c.reshape(rows, m, columns, n).transpose(2, 0, 1, 3))


def integer_reference(
    op: MatmulProblem, slices: Iterable[tuple[Array, Array]], bias: list[Array]
) -> Expected:
    def product(a: Array, b: Array) -> Array:
        # NumPy's int64 matmul has no BLAS behind it, and takes a hundred times as long.
        exact: Array = a.astype(np.float64) @ b.astype(np.float64)
        return exact.astype(np.int64)

    total = np.zeros(op.unblocked.sums.shape, np.int64)
    for a, b in slices:
        if op.dtype == "i8":
            total += product(a, b)
        else:
            # The product of the two high halves is a multiple of 2^32, so it wraps away.
            a_low, b_low = a & 0xFFFF, b & 0xFFFF
            total += product(a_low, b_low)
            total += (product(a >> 16, b_low) + product(a_low, b >> 16)) << 16
    for each in bias:
        total += each
    shifted = total.astype(np.int32) * np.int64(op.multiplier) >> op.shift
    return Expected(_as_stored(op, shifted.astype(ELEMENT_TYPES[op.out].numpy).astype(np.int64)))


def float_reference(
    op: MatmulProblem,
    slices: Iterable[tuple[Array, Array]],
    bias: list[Array],
    exact: bool,
    drift: float = 0,
) -> Expected:
    total = np.zeros(op.unblocked.sums.shape, np.float64)
    squares = np.zeros(op.unblocked.sums.shape, np.float32)
    for a, b in slices:
        total += a.astype(np.float64) @ b.astype(np.float64)
        if not exact:
            squares += np.square(a.astype(np.float32)) @ np.square(b.astype(np.float32))
    for each in bias:
        total += each
        squares += np.square(each.astype(np.float32))
    if exact:
        return Expected(_as_stored(op, total))
    roundoff = op.sums.element.unit_roundoff
    # In any order of summation, the partial sums stay within about this distance of zero.
    bound = np.sqrt(squares, out=squares)
    bound += np.abs(total)
    bound *= roundoff * (ERROR_MARGIN * math.sqrt(op.K) + drift * op.K)
    # A device may flush a subnormal result.
    bound += ELEMENT_TYPES[op.out].smallest_normal
    return Expected(_as_stored(op, total), _as_stored(op, bound))
