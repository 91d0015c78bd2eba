"""The arith dialect's ops on floats, and its conversions."""

from collections.abc import Callable

import numpy as np

from ....core.tensors import Array
from ..bits import from_codes, to_codes, wrapped
from ..machine import Run, Use, elementwise, handles
from ..program import BOOL, F32, Element, LackingError, Op
from ..rounding import QUANTISED_BITS, Bounding
from ..sums import start_allowance
from ..tensors import TERMS, Tensor, error_sum, selected, unknown_where
from .arith_integers import signed, unsigned

# For each predicate of arith.cmpf, whether it holds for less, equal, greater and unordered.
_PREDICATES = (
    *("0000", "0100", "0010", "0110", "1000", "1100", "1010", "1110"),
    *("0101", "0011", "0111", "1001", "1101", "1011", "0001", "1111"),
)


@elementwise("arith.addf", "complex.add")
def add(run: Run, op: Op, x: Tensor, y: Tensor) -> Tensor:
    return _added(run, op, x.wide + y.wide, x, y)


@elementwise("arith.subf", "complex.sub")
def subtract(run: Run, op: Op, x: Tensor, y: Tensor) -> Tensor:
    return _added(run, op, x.wide - y.wide, x, y)


def _added(run: Run, op: Op, exact: Array, x: Tensor, y: Tensor) -> Tensor:
    carried = error_sum(x.error, y.error)
    sums = [(a, b, a.marks[TERMS].max(initial=0)) for a, b in ((x, y), (y, x)) if TERMS in a.marks]
    allowance = error_sum(*(start_allowance(*each) for each in sums))
    finish = run.rounding.finish if allowance is None else run.rounding.finish_sum
    return finish(exact, op.element, carried, allowance)


def product_error(x: Tensor, y: Tensor) -> Array | None:
    first = None if x.error is None else x.error * (np.abs(y.wide) + y.slack)
    return error_sum(first, None if y.error is None else y.error * np.abs(x.wide))


@elementwise("arith.mulf")
def multiply(run: Run, op: Op, x: Tensor, y: Tensor) -> Tensor:
    return run.rounding.finish(x.wide * y.wide, op.element, product_error(x, y))


@elementwise("arith.divf", "complex.div")
def divide(run: Run, op: Op, x: Tensor, y: Tensor) -> Tensor:
    run.note(Use(op, "divisor", y))
    exact, carried, allowance = x.wide / y.wide, None, None
    if x.error is not None or y.error is not None:
        least = np.abs(y.wide) - y.slack
        carried = (x.slack + np.abs(exact) * y.slack) / least
        carried = np.where((least <= 0) & (x.slack + y.slack > 0), np.inf, carried)
    if run.rounding.carries:
        # A kernel may multiply by the rounded reciprocal.
        is_exact = (exact == exact.astype(op.element.numpy)) & (op.element.kind == "float")
        roundings = 1 if op.element.kind == "float" else 6
        allowance = np.where(is_exact, 0, roundings * op.element.roundoff * np.abs(exact))
    return run.rounding.finish(exact, op.element, carried, allowance)


@elementwise("arith.remf")
def remainder(run: Run, op: Op, x: Tensor, y: Tensor) -> Tensor:
    run.note(Use(op, "divisor", y))
    exact, size = np.fmod(x.wide, y.wide), np.abs(y.wide)
    # It may be computed as x - trunc(x / y) * y.
    slack = x.slack + np.abs(x.wide) * (y.slack / size + 2 * op.element.roundoff)
    is_whole = (x.wide % 1 == 0) & (size % 1 == 0) & (np.abs(x.wide) * op.element.roundoff < 1)
    slack = np.where(is_whole & (x.slack + y.slack == 0), 0, slack)
    may_wrap = np.minimum(np.abs(exact), size - np.abs(exact)) < slack
    return run.rounding.finish(exact, op.element, slack + may_wrap * size)


@elementwise("arith.negf", "complex.neg")
def negate(run: Run, op: Op, x: Tensor) -> Tensor:
    return Tensor(-x.wide, op.element, x.error)


_EXTREMES = {
    "arith.maximumf": np.maximum,
    "arith.minimumf": np.minimum,
    "arith.maxnumf": np.fmax,
    "arith.minnumf": np.fmin,
}


@elementwise(*_EXTREMES)
def _extreme(run: Run, op: Op, x: Tensor, y: Tensor) -> Tensor:
    return extreme(_EXTREMES[op.name], x, y)


def extreme(pick: np.ufunc, x: Tensor, y: Tensor) -> Tensor:
    values = pick(x.wide, y.wide)
    if x.error is None and y.error is None:
        return Tensor(values, x.element)
    # The loser's error counts only as far as it reaches past the winner.
    reaches = [each.slack - np.abs(values - each.wide) for each in (x, y)]
    return Tensor(values, x.element, np.fmax(np.fmax(*reaches), 0))


@handles("arith.cmpf")
def _compare(run: Run, op: Op, x: Tensor, y: Tensor) -> Tensor:
    less, equal, greater, unordered = (
        bit == "1" for bit in _PREDICATES[op.attributes["predicate"]]
    )
    a, b, error = x.wide, y.wide, None
    values = (a < b) & less | (a == b) & equal | (a > b) & greater
    values = values | ((a != a) | (b != b)) & unordered
    if (slack := error_sum(x.error, y.error)) is not None:
        # A value that is compared with itself is only tested for NaN.
        has_edge = len({less, equal, greater}) > 1 and op.operands[0] != op.operands[1]
        is_open = ((np.abs(a - b) <= slack) & (slack > 0) & has_edge) | np.isinf(slack)
        error = is_open.astype(np.float64) if is_open.any() else None
    return Tensor(values, BOOL, error).marked(x.undefined, y.undefined)


@handles("arith.select")
def _select(run: Run, op: Op, condition: Tensor, yes: Tensor, no: Tensor) -> Tensor:
    if not isinstance(yes, Tensor) or (not condition.shape and yes.shape != no.shape):
        return yes if int(condition) else no
    return selected(condition, yes, no)


@handles("arith.extf")
def _extend(run: Run, op: Op, x: Tensor) -> Tensor:
    return Tensor(x.values, op.element, x.error, x.marks)


@elementwise("arith.truncf", "arith.convertf")
def _truncate(run: Run, op: Op, x: Tensor) -> Tensor:
    if op.attributes.get("roundingmode", 0):
        raise LackingError("it does not round to the nearest value")
    return converted(run, x, op.element)


def converted(run: Run, x: Tensor, element: Element) -> Tensor:
    if element.bits > QUANTISED_BITS:
        return run.rounding.finish(x.wide, element, x.error)
    if isinstance(run.rounding, Bounding):
        return run.rounding.finish(x.wide, element, x.error, may_skip=False)
    values = run.rounding.before_step(x, element.roundoff * np.abs(x.wide))
    return run.rounding.finish(values, element)


def _scales(scale: Tensor) -> Tensor:
    """Only a scale's exponent counts."""
    if scale.element.bits == 8:
        return scale
    powers = np.exp2(np.floor(np.log2(np.abs(scale.wide))))
    return Tensor(powers, F32, unknown_where((powers != scale.wide) | (scale.slack > 0)))


@elementwise("arith.scaling_extf")
def _scaling_extend(run: Run, op: Op, x: Tensor, scale: Tensor) -> Tensor:
    return multiply(run, op, x, _scales(scale))


@elementwise("arith.scaling_truncf")
def _scaling_truncate(run: Run, op: Op, x: Tensor, scale: Tensor) -> Tensor:
    scale = _scales(scale)
    error = error_sum(None if x.error is None else x.error / scale.wide, scale.error)
    return converted(run, Tensor(x.wide / scale.wide, x.element, error), op.element)


@elementwise("arith.sitofp", "arith.uitofp")
def _to_float(run: Run, op: Op, x: Tensor) -> Tensor:
    values = signed(x) if op.name == "arith.sitofp" else unsigned(x)
    return run.rounding.finish(values.astype(np.float64), op.element, x.error)


def stepped(run: Run, x: Tensor, step: Callable[[Array], Array]) -> tuple[Array, Array | None]:
    """Round to whole numbers. A value within its error of a step may go either way."""
    # What is whole already has been through its step.
    values = step(np.where(x.wide == np.rint(x.wide), x.wide, run.rounding.before_step(x)))
    if x.error is None:
        return values, None
    reach = np.maximum(step(x.wide + x.error) - values, values - step(x.wide - x.error))
    return values, np.where(np.isnan(reach), x.error, reach)


@elementwise("arith.fptosi", "arith.fptoui")
def _to_integer(run: Run, op: Op, x: Tensor) -> Tensor:
    values, error = stepped(run, x, np.trunc)
    bits = op.element.bits
    low, high = (0, 2**bits) if op.name == "arith.fptoui" else (-(2 ** (bits - 1)), 2 ** (bits - 1))
    # The result is poison outside the type's range.
    fits = (values >= float(low)) & (values < float(high))
    values = np.where(fits, values, 0).astype(np.uint64 if low == 0 else np.int64)
    return Tensor(wrapped(values, op.element), op.element, error_sum(error, unknown_where(~fits)))


@elementwise("arith.bitcast", "tensor.bitcast")
def _bitcast(run: Run, op: Op, x: Tensor) -> Tensor:
    values = from_codes(to_codes(x.values, x.element), op.element)
    if x.error is None or x.element.kind == op.element.kind == "integer":
        return Tensor(values, op.element, x.error)
    # The bits of a float count its steps, so close values have close bits.
    ends = [
        from_codes(to_codes(np.asarray(x.wide + sign * x.error), x.element), op.element)
        for sign in (-1, 1)
    ]
    gaps = [np.abs(each.astype(np.float64) - values.astype(np.float64)) for each in ends]
    is_known = np.isfinite(x.error) & np.isfinite(gaps[0] + gaps[1])
    reach = np.where(is_known, np.maximum(*gaps), np.inf)
    return Tensor(values, op.element, np.where(x.error > 0, reach, 0))
