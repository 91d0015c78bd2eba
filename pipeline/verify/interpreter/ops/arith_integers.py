"""The arith dialect's ops on integers, which are exact unless an operand came from a float."""

import itertools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ....core.tensors import Array
from ..bits import wrapped
from ..machine import Run, Use, elementwise, handles
from ..program import BOOL, Element, Op
from ..tensors import Tensor, error_sum, unknown_where

Read = Callable[[Tensor], Array]


def signed(x: Tensor) -> Array:
    return -x.wide if x.element.bits == 1 else x.wide


def unsigned(x: Tensor) -> Array:
    return np.asarray(x.wide.astype(np.uint64) & np.uint64(2**x.element.bits - 1))


def monotonic(
    function: Callable[..., Any], read: Read, element: Element, *operands: Tensor
) -> Tensor:
    """Apply a function whose extremes lie at the ends of its operands' ranges."""

    def compute(*tensors: Tensor) -> Array:
        return wrapped(np.asarray(function(*map(read, tensors))), element)

    values = compute(*operands)
    if all(each.error is None for each in operands):
        return Tensor(values, element)
    # A range that wide may wrap all the way round.
    limit = 2.0 ** (min(element.bits, *(each.element.bits for each in operands)) - 1)
    error = np.zeros(values.shape)
    for corner in itertools.product(*(_ends(each) for each in operands)):
        error = np.maximum(error, np.abs(compute(*corner).astype(np.float64) - values))
    for each in operands:
        is_wide = each.slack >= limit if each.element.bits > 1 else np.isinf(each.slack)
        error = np.where(is_wide & (element.bits > 1), np.inf, error)
    return Tensor(values, element, error if error.any() else None)


def _ends(x: Tensor) -> list[Tensor]:
    if x.error is None:
        return [x]
    if x.element.bits == 1:
        return [x, Tensor(x.values ^ (x.error > 0), x.element)]
    reach = np.minimum(x.error, 2.0**40).astype(np.int64)
    return [Tensor(x.wide + sign * reach, x.element) for sign in (-1, 1)]


def _truncated_quotient(x: Array, y: Array) -> Array:
    return np.asarray((x - np.fmod(x, y)) // y)


_MONOTONIC: dict[str, tuple[Callable[..., Any], Read]] = {
    "arith.addi": (np.add, signed),
    "arith.subi": (np.subtract, signed),
    "arith.muli": (np.multiply, signed),
    "arith.maxsi": (np.maximum, signed),
    "arith.minsi": (np.minimum, signed),
    "arith.maxui": (np.maximum, unsigned),
    "arith.minui": (np.minimum, unsigned),
    "arith.trunci": (np.asarray, signed),
    "arith.extui": (np.asarray, unsigned),
    "arith.index_cast": (np.asarray, signed),
    "arith.index_castui": (np.asarray, unsigned),
}
_DIVISIONS: dict[str, tuple[Callable[..., Any], Read]] = {
    "arith.divsi": (_truncated_quotient, signed),
    "arith.divui": (np.floor_divide, unsigned),
    "arith.floordivsi": (np.floor_divide, signed),
    "arith.ceildivsi": (lambda x, y: x // y + (x % y != 0), signed),
    "arith.ceildivui": (lambda x, y: x // y + (x % y != 0), unsigned),
    "arith.remsi": (np.fmod, signed),
    "arith.remui": (np.remainder, unsigned),
}
_SHIFTS: dict[str, tuple[Callable[..., Any], Read]] = {
    "arith.shli": (np.left_shift, signed),
    "arith.shrsi": (np.right_shift, signed),
    "arith.shrui": (np.right_shift, unsigned),
}
_BITWISE = {"arith.andi": np.bitwise_and, "arith.ori": np.bitwise_or, "arith.xori": np.bitwise_xor}
_ORDERS = (operator.lt, operator.le, operator.gt, operator.ge)


@elementwise(*_MONOTONIC)
def _monotonic(run: Run, op: Op, *operands: Tensor) -> Tensor:
    return monotonic(*_MONOTONIC[op.name], op.element, *operands)


@handles("arith.extsi")
def _extend(run: Run, op: Op, x: Tensor) -> Tensor:
    return Tensor(signed(x) if x.element.bits == 1 else x.values, op.element, x.error, x.marks)


@elementwise(*_DIVISIONS)
def _divide(run: Run, op: Op, x: Tensor, y: Tensor) -> Tensor:
    run.note(Use(op, "divisor", y))
    result = monotonic(*_DIVISIONS[op.name], op.element, x, y)
    is_open = (y.slack >= np.maximum(np.abs(y.wide), 1)) | (
        op.name.startswith("arith.rem") & ((x.slack > 1) | (y.slack > 0))
    )
    result = result.with_error(error_sum(result.error, unknown_where(is_open)))
    return result.marked(run.undefined_where(y.values == 0, f"{op.place} divides by zero"))


@elementwise(*_SHIFTS)
def _shift(run: Run, op: Op, x: Tensor, amount: Tensor) -> Tensor:
    run.note(Use(op, "below", amount, op.element.bits))
    if op.name == "arith.shrui":
        run.note(Use(op, "bits", x))
    result = monotonic(*_SHIFTS[op.name], op.element, x, amount)
    is_poison = np.broadcast_to(unsigned(amount) >= op.element.bits, result.shape)
    return result.with_error(error_sum(result.error, unknown_where(is_poison)))


@elementwise(*_BITWISE)
def _bitwise(run: Run, op: Op, x: Tensor, y: Tensor) -> Tensor:
    if op.element.bits == 1:
        return monotonic(_BITWISE[op.name], signed, op.element, x, y)
    if op.name == "arith.andi":
        run.note(Use(op, "bits", x))
    result = monotonic(_BITWISE[op.name], signed, op.element, x, y)
    # Only a range of three values is covered by its ends and its middle.
    is_open = (np.maximum(x.slack, y.slack) > 1) | (np.minimum(x.slack, y.slack) > 0)
    return result.with_error(error_sum(result.error, unknown_where(is_open)))


@handles("arith.cmpi")
def _compare(run: Run, op: Op, x: Tensor, y: Tensor) -> Tensor:
    predicate = op.attributes["predicate"]
    read = unsigned if predicate >= 6 else signed
    function = (operator.eq, operator.ne, *_ORDERS, *_ORDERS)[predicate]
    error = None
    if (slack := error_sum(x.error, y.error)) is not None:
        gap = np.abs(read(x).astype(np.float64) - read(y))
        error = ((gap <= slack) & (slack > 0)).astype(np.float64)
    return Tensor(function(read(x), read(y)), BOOL, error).marked(x.undefined, y.undefined)


@elementwise("arith.mulsi_extended", "arith.mului_extended")
def _multiply_extended(run: Run, op: Op, x: Tensor, y: Tensor) -> list[Tensor]:
    read = signed if op.name == "arith.mulsi_extended" else unsigned
    bits = op.element.bits

    def high(a: Array, b: Array) -> Array:
        if bits <= 32:
            return np.asarray((a * b) >> bits)
        return np.array((a.astype(object) * b.astype(object) >> bits) % 2**64, np.uint64)

    return [monotonic(each, read, op.element, x, y) for each in (np.multiply, high)]


@elementwise("arith.addui_extended")
def _add_extended(run: Run, op: Op, x: Tensor, y: Tensor) -> list[Tensor]:
    largest = np.uint64(2**op.element.bits - 1)
    carry = monotonic(lambda a, b: a > largest - b, unsigned, BOOL, x, y)
    return [monotonic(np.add, unsigned, op.element, x, y), carry]
