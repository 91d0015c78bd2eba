"""The math dialect. A kernel may approximate these functions, within what each entry allows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from ....core.tensors import Array
from ..bits import wrapped
from ..machine import Run, Use, elementwise
from ..program import BOOL, F32, Element, Op
from ..tensors import Tensor, error_sum, unknown_where
from .arith_floats import extreme, product_error, stepped
from .arith_integers import signed, unsigned

_DOMAINS = {"positive": (0, np.inf), "unit": (-1, 1), "above one": (1, np.inf)}


@dataclass(frozen=True)
class Function:
    """The allowances are in unit roundoffs of f32, the type that approximations work in."""

    compute: Callable[[Array], Any]
    # Of the result's size, and of 1.
    relative: float = 16
    absolute: float = 0
    # Of the argument, in its own type's roundoffs, where it is first scaled or reduced.
    argument: float = 0
    # Of the result's size plus 1, in its own type's roundoffs, where it is built from exp or log.
    composed: float = 0
    domain: Literal["positive", "unit", "above one"] | None = None
    # The steepest slope of a function that turns, whose ends therefore do not bound it.
    slope: float | None = None


def _special(name: str) -> Callable[[Array], Any]:
    def compute(x: Array) -> Any:
        # Few programs need SciPy, which is slow to import.
        import scipy.special

        return getattr(scipy.special, name)(x)

    return compute


FUNCTIONS = {
    "math.exp": Function(np.exp),
    "math.exp2": Function(np.exp2, argument=2),
    "math.expm1": Function(np.expm1, absolute=2),
    "math.log": Function(np.log, absolute=2, domain="positive"),
    "math.log2": Function(np.log2, absolute=2, domain="positive"),
    "math.log10": Function(np.log10, absolute=2, domain="positive"),
    "math.log1p": Function(np.log1p, absolute=2, domain="positive"),
    "math.sqrt": Function(np.sqrt, relative=4, domain="positive"),
    "math.rsqrt": Function(lambda x: 1 / np.sqrt(x), relative=8, domain="positive"),
    "math.cbrt": Function(np.cbrt, relative=64),
    "math.sin": Function(np.sin, absolute=16, argument=4, slope=1),
    "math.cos": Function(np.cos, absolute=16, argument=4, slope=1),
    "math.tan": Function(np.tan, relative=32, absolute=16, argument=4),
    "math.asin": Function(np.arcsin, absolute=16, argument=2, domain="unit"),
    "math.acos": Function(np.arccos, absolute=16, argument=2, domain="unit"),
    "math.atan": Function(np.arctan, relative=256),
    "math.sinh": Function(np.sinh, composed=8),
    "math.cosh": Function(np.cosh, composed=8),
    "math.tanh": Function(np.tanh),
    "math.asinh": Function(np.arcsinh, composed=8),
    "math.acosh": Function(np.arccosh, composed=8, argument=2, domain="above one"),
    "math.atanh": Function(np.arctanh, composed=8, argument=2, domain="unit"),
    "math.erf": Function(_special("erf"), absolute=8),
    "math.erfc": Function(_special("erfc"), absolute=8, argument=2),
}
_STEPS: dict[str, Callable[[Array], Array]] = {
    "math.floor": np.floor,
    "math.ceil": np.ceil,
    "math.trunc": np.trunc,
    "math.roundeven": np.rint,
    "math.round": lambda x: np.trunc(x + np.copysign(0.5, x)),
}
_CLASSES: dict[str, Callable[[Array, Element], Array]] = {
    "math.isnan": lambda x, _: np.isnan(x),
    "math.isinf": lambda x, _: np.isinf(x),
    "math.isfinite": lambda x, _: np.isfinite(x),
    "math.isnormal": lambda x, element: np.isfinite(x) & (np.abs(x) >= element.smallest_normal),
}


def approximation(exact: Array, element: Element, relative: Any, absolute: float = 0) -> Array:
    unit = min(element.roundoff, F32.roundoff)
    # A narrower type may be rounded to once more on the way, as in 1 / sqrt(x).
    narrow = element.roundoff if element.roundoff > unit else 0
    return np.asarray((relative * unit + narrow) * np.abs(exact) + absolute * unit)


@elementwise(*FUNCTIONS)
def _function(run: Run, op: Op, x: Tensor) -> Tensor:
    function = FUNCTIONS[op.name]
    if function.domain:
        run.note(Use(op, function.domain, x))
    values, element = x.wide, op.element
    exact, carried = function.compute(values), None
    if not run.rounding.wants_allowance:
        return run.rounding.finish(exact, element)
    allowance = approximation(exact, element, function.relative, function.absolute)
    if function.composed:
        # log(x + sqrt(x * x + 1)) cancels where x is negative.
        cancelled = np.square(np.minimum(values, 0)) if op.name == "math.asinh" else 0
        sizes = np.abs(exact) + 1 + cancelled
        allowance = allowance + function.composed * element.roundoff * sizes
    if function.argument:
        moved = function.argument * element.roundoff * np.abs(values)
        reach = _reach(op.name, values, np.where(np.isfinite(moved), moved, 0), exact)
        allowance = allowance + np.where(np.isfinite(exact), reach, 0)
    if x.error is not None:
        carried = _reach(op.name, values, x.error, exact)
    return run.rounding.finish(exact, element, carried, allowance)


def _reach(name: str, values: Array, error: Array, exact: Array) -> Array:
    """How far the function moves while its argument stays within `error`."""
    function = FUNCTIONS[name]
    if function.slope is not None:
        return np.asarray(np.minimum(function.slope * error, 2))
    ends = [values - error, values + error]
    if function.domain:
        low, high = (-1, np.inf) if name == "math.log1p" else _DOMAINS[function.domain]
        is_outside = (ends[1] < low) | (ends[0] > high)
        ends = [np.where(is_outside, each, np.clip(each, low, high)) for each in ends]
    first, last = map(function.compute, ends)
    reach = np.maximum(np.abs(first - exact), np.abs(last - exact))
    if name == "math.tan":
        reach = np.where((first > last) | (error > 1), np.inf, reach)
    if np.isnan(reach).any():
        is_settled = (error == 0) | (first == last) | (np.isnan(first) & np.isnan(last))
        reach = np.where(np.isnan(reach), np.where(is_settled, 0, np.inf), reach)
    return np.asarray(reach)


def _corner_reach(
    compute: Callable[..., Array], exact: Array, x: Tensor, y: Tensor
) -> Array | None:
    if x.error is None and y.error is None:
        return None
    # A power turns, or has a pole, where its base is zero.
    firsts = [x.wide - x.slack, x.wide + x.slack, np.where(np.abs(x.wide) < x.slack, 0, x.wide)]
    seconds = [y.wide] if y.error is None else [y.wide - y.error, y.wide + y.error]
    reach = np.zeros(exact.shape)
    for corner in (compute(a, b) for a in firsts for b in seconds):
        gap = np.where(np.isnan(exact) & ~np.isnan(corner), np.inf, np.abs(corner - exact))
        reach = np.fmax(reach, gap)
    return reach


@elementwise("math.powf", "math.fpowi")
def _power(run: Run, op: Op, x: Tensor, y: Tensor) -> Tensor:
    if (y.wide % 1 != 0).any():
        run.note(Use(op, "positive", x))
    exact = np.asarray(np.power(x.wide, y.wide))
    allowance = None
    if run.rounding.wants_allowance:
        # It may be exp(y * log(x)), or a product of y factors in the result's own type.
        exponent = np.nan_to_num(np.abs(y.wide * np.log(np.abs(x.wide))), posinf=0)
        own = (2 * exponent + np.minimum(np.abs(y.wide), 16)) * op.element.roundoff
        allowance = approximation(exact, op.element, 16 + 8 * exponent) + own * np.abs(exact)
    return run.rounding.finish(exact, op.element, _corner_reach(np.power, exact, x, y), allowance)


@elementwise("math.atan2")
def arctangent(run: Run, op: Op, y: Tensor, x: Tensor) -> Tensor:
    exact = np.asarray(np.arctan2(y.wide, x.wide))
    carried, allowance = (
        _corner_reach(np.arctan2, exact, y, x),
        approximation(exact, op.element, 256),
    )
    # Approximations give NaN at the origin.
    carried = error_sum(carried, unknown_where((x.wide == 0) & (y.wide == 0)))
    return run.rounding.finish(exact, op.element, carried, allowance)


@elementwise(*_STEPS)
def _step(run: Run, op: Op, x: Tensor) -> Tensor:
    values, error = stepped(run, x, _STEPS[op.name])
    return Tensor(values, op.element, error)


@elementwise("math.fma")
def _fma(run: Run, op: Op, x: Tensor, y: Tensor, z: Tensor) -> Tensor:
    product, carried = x.wide * y.wide, error_sum(product_error(x, y), z.error)
    # A target without the instruction rounds the product.
    allowance = np.abs(product - product.astype(op.element.numpy).astype(np.float64))
    return run.rounding.finish(product + z.wide, op.element, carried, allowance)


@elementwise("math.absf", "math.absi")
def _absolute(run: Run, op: Op, x: Tensor) -> Tensor:
    values = np.asarray(np.abs(x.wide))
    is_float = op.element.kind == "float"
    return Tensor(values if is_float else wrapped(values, op.element), op.element, x.error)


@elementwise("math.copysign")
def _copysign(run: Run, op: Op, x: Tensor, sign: Tensor) -> Tensor:
    may_flip = (np.abs(sign.wide) <= sign.slack) & (sign.slack > 0)
    flipped = np.where(may_flip, 2 * np.abs(x.wide), 0) if may_flip.any() else None
    return Tensor(np.copysign(x.wide, sign.wide), op.element, error_sum(x.error, flipped))


@elementwise("math.clampf")
def _clamp(run: Run, op: Op, x: Tensor, low: Tensor, high: Tensor) -> Tensor:
    return extreme(np.maximum, extreme(np.minimum, x, high), low)


@elementwise(*_CLASSES)
def _classify(run: Run, op: Op, x: Tensor) -> Tensor:
    return Tensor(_CLASSES[op.name](x.wide, x.element), BOOL, unknown_where(np.isinf(x.slack)))


@elementwise("math.ipowi")
def _integer_power(run: Run, op: Op, x: Tensor, y: Tensor) -> Tensor:
    base, exponent = signed(x), signed(y)
    values = np.where((exponent < 0) & (np.abs(base) != 1), 0, np.power(base, np.abs(exponent)))
    return Tensor(wrapped(values, op.element), op.element, unknown_where(x.slack + y.slack > 0))


@elementwise("math.ctpop", "math.ctlz", "math.cttz")
def _count_bits(run: Run, op: Op, x: Tensor) -> Tensor:
    run.note(Use(op, "bits", x))
    bits, width = unsigned(x), op.element.bits
    if op.name == "math.cttz":
        bits = ~bits & (bits - np.uint64(1)) & np.uint64(2**width - 1)
    if op.name == "math.ctlz":
        for shift in (1, 2, 4, 8, 16, 32):
            bits = bits | bits >> np.uint64(shift)
        bits = ~bits & np.uint64(2**width - 1)
    counts = wrapped(np.asarray(np.bitwise_count(bits)), op.element)
    return Tensor(counts, op.element, unknown_where(x.slack > 0))
