"""The arithmetic that scalars, the vector library and A5's registers share."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ....core.tensors import Array
from .errors import UnmodelledError

# By HIVM's RoundMode. The last also wraps.
_TO_WHOLE: dict[int, Callable[[Array], Array]] = {0: np.rint, 2: np.floor, 3: np.ceil}
_TO_WHOLE |= {4: np.trunc, 6: np.trunc}


def _ordering(choose: np.ufunc, choose_sign: np.ufunc) -> Callable[[Any, Any], Any]:
    """As IEEE 754's maximum and minimum. No source says what the device does with NaN and -0."""

    def function(a: Any, b: Any) -> Any:
        chosen = choose(a, b)
        if chosen.dtype.kind == "i" or chosen.all():
            return chosen
        zeros = np.where(choose_sign(np.signbit(a), np.signbit(b)), -0.0, 0.0)
        return np.where((a == 0) & (b == 0), zeros.astype(chosen.dtype), chosen)

    return function


BINARY: dict[str, Callable[[Any, Any], Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "max": _ordering(np.maximum, np.logical_and),
    "min": _ordering(np.minimum, np.logical_or),
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "shr": np.right_shift,
    "shl": np.left_shift,
}
UNARY: dict[str, np.ufunc] = {"exp": np.exp, "sqrt": np.sqrt, "abs": np.abs, "not": np.invert}
COMPARISONS: dict[str, np.ufunc] = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}
REDUCTIONS: dict[str, np.ufunc] = {
    "sum": np.add,
    "add": np.add,
    "max": np.maximum,
    "min": np.minimum,
}


def is_float(dtype: np.dtype[Any]) -> bool:
    return dtype.kind not in "iub"


def converter(
    source: np.dtype[Any], target: np.dtype[Any], mode: int, saturates: bool
) -> Callable[[Array], Array]:
    """Floats overflow to infinity. To its own type, a float is rounded to a whole number."""
    is_exact = not is_float(source) or (is_float(target) and target.itemsize > source.itemsize)
    if mode not in (_TO_WHOLE if is_exact or source == target or not is_float(target) else (0,)):
        raise UnmodelledError(f"the rounding mode {mode} from {source} to {target}")

    def convert(values: Array) -> Array:
        if is_float(source) and source == target:
            return _TO_WHOLE[mode](values)
        if is_float(target):
            return values.astype(target)
        if is_float(source):
            values = np.nan_to_num(_TO_WHOLE[mode](values.astype(np.float64)))
        if saturates or is_float(source):
            values = np.clip(values, np.iinfo(target).min, np.iinfo(target).max)
        return values.astype(target)

    return convert
