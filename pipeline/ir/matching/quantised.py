"""Recognises a contraction together with the dequantising of its operands."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import permutations
from math import prod
from typing import Any, NamedTuple

from iree.compiler.dialects import linalg

from ...core.tensors import TensorType
from ..constants import is_constant
from ..values import constant, loops_of
from ..work.contraction import Contraction, Strides
from ..work.interface import LeftToCompilerError
from ..work.quantised import Format, QuantisedContraction, Stored
from .codes import Field, bits_of, field_of
from .elements import (
    Access,
    Element,
    Part,
    access_by,
    widenings_of,
)
from .epilogue import find_epilogue
from .match import Match
from .sides import Side
from .terms import product_factors

_FLOATS = ("f32", "bf16", "f16")
_INTEGERS = ("i4", "i8", "i16", "i32")
_TO_FLOAT = {"arith.sitofp": True, "arith.uitofp": False}


class Dequantised(NamedTuple):
    codes: Field
    scale: Element
    zero: Field | Element | float
    steps_type: str
    value_type: str
    offset: Element | None = None
    scaled_type: str = "f32"


def describe_quantised(op: Any) -> Iterator[Match]:
    """Yield each way for a kernel to take the op, with those that absorb the most ops first.

    There is none if no operand is dequantised. Raises LeftToCompilerError if one is, in a way that
    no kernel has.
    """
    try:
        factors, sizes = product_factors(op)
    except LeftToCompilerError:
        return
    found = [*map(_dequantised, factors)]
    candidates = [(each, factors[1 - i], found[1 - i]) for i, each in enumerate(found) if each]
    if not candidates:
        return
    weights, a, activations = max(candidates[::-1], key=lambda x: _rank(x[0]))
    if str(op.result.type.element_type) != "f32":
        raise LeftToCompilerError(f"there is no ukernel for sums in {op.result.type.element_type}")
    if activations and activations.codes.width == 8:
        with contextlib.suppress(LeftToCompilerError):
            yield from _matches(op, sizes, weights, [activations.codes.place], activations)
    places = [place for each in widenings_of(a) for place in each.places][::-1]
    yield from _matches(op, sizes, weights, places, None)


def _rank(operand: Dequantised) -> tuple[bool, int, int]:
    """Of two quantised operands, the weights are the constant one, the narrower or the larger."""
    codes = operand.codes.place.value
    return is_constant(codes), -operand.codes.width, prod(operand.codes.place.shape)


def _dequantised(element: Element) -> Dequantised | None:
    *_, element = widenings_of(element)
    value_type = element.dtype
    if element.name == "arith.truncf" and element.operands[0].dtype == "f32":
        element = element.operands[0]
    if element.dtype not in _FLOATS:
        return None
    for scaled, offset in permutations(element.operands) if element.name == "arith.addf" else ():
        found = _dequantised(scaled) if scaled.name == "arith.mulf" else None
        if found and isinstance(found.zero, int | float) and offset.number is None:
            return found._replace(value_type=value_type, offset=offset, scaled_type=element.dtype)
    pairs = [(element, Element("constant", element.dtype, number=1))]
    if element.name == "arith.mulf":
        pairs = [(element.operands[i], element.operands[1 - i]) for i in (0, 1)]
    for steps, scale in pairs:
        *_, steps = widenings_of(steps)
        if (parts := _steps(steps)) and parts[0].width in (4, 8):
            return Dequantised(parts[0], scale, parts[1], steps.dtype, value_type)
    return None


def _steps(element: Element) -> tuple[Field, Field | Element | float] | None:
    """Codes less their zero point, as a float."""
    if element.name in _TO_FLOAT:
        return _difference(element.operands[0], _TO_FLOAT[element.name])
    if element.name not in ("arith.subf", "arith.addf"):
        return None
    (*_, left), (*_, right) = map(widenings_of, element.operands)
    codes = field_of(left.operands[0], _TO_FLOAT[left.name]) if left.name in _TO_FLOAT else None
    if codes is None or (element.name == "arith.addf" and right.number is None):
        return None
    if right.number is not None:
        return codes, right.number if element.name == "arith.subf" else -right.number
    zero = _integer(right.operands[0], _TO_FLOAT[right.name]) if right.name in _TO_FLOAT else None
    # Any 8-bit integer is exact in a 16-bit float.
    is_exact = not isinstance(zero, Field) or zero.width <= 8 or right.dtype == "f32"
    return codes, right if zero is None or not is_exact else zero


def _integer(element: Element, is_signed: bool) -> Field | float | None:
    if element.number is None:
        return field_of(element, is_signed)
    return element.number if is_signed else element.number % 2 ** bits_of(element.dtype)


def _difference(element: Element, is_signed: bool) -> tuple[Field, Field | float] | None:
    inner = element
    while inner.name == "arith.extsi" and is_signed:
        inner = inner.operands[0]
    if inner.name in ("arith.subi", "arith.addi") and is_signed:
        codes, zero = field_of(inner.operands[0], True), _integer(inner.operands[1], True)
        if inner.name == "arith.addi":
            zero = None if zero is None or isinstance(zero, Field) else -zero
        if codes and zero is not None:
            low, high = zero.limits if isinstance(zero, Field) else (zero, zero)
            half = 2 ** (bits_of(inner.dtype) - 1)
            # A difference that may wrap around is another program.
            if -half <= codes.limits[0] - high and codes.limits[1] - low < half:
                return codes, zero
    return (codes, 0) if (codes := field_of(element, is_signed)) else None


def _matches(
    op: Any,
    sizes: Mapping[int, int],
    weights: Dequantised,
    places: Sequence[Access],
    activations: Dequantised | None,
) -> list[Match]:
    """With the first of A's places that a kernel can read."""
    reason = LeftToCompilerError("its other operand is computed in its body")
    for place in places:
        try:
            return [*_matches_at(op, sizes, weights, place, activations)]
        except LeftToCompilerError as error:
            reason = error
    raise reason


def _matches_at(
    op: Any, sizes: Mapping[int, int], weights: Dequantised, a: Access, of_a: Dequantised | None
) -> Iterator[Match]:
    initial, loops = op.operands[-1], loops_of([*linalg.get_indexing_maps(op)][-1].value)
    c = access_by(initial, loops, sizes)
    in_a = [part.loop for parts in a.dimensions for part in parts]
    long = [loop for loop in loops if sizes[loop] > 1]
    summed = [x for x in sizes if sizes[x] > 1 and x not in loops]
    order = [[x for x in long if x in in_a], [x for x in long if x not in in_a]]
    order.append(sorted(summed, key=[*in_a, *summed].index))
    m, n, k = (Side.of(each, sizes) for each in order)
    format_b, b_values = _format(weights, n, k)
    format_a, a_values = _format(of_a, m, k) if of_a else (None, [a.value])
    types = (
        a.tensor_type(["i8"] if of_a else _FLOATS),
        TensorType((n.size, k.size), "f32"),
        c.tensor_type(_FLOATS),
    )
    strides = (
        Strides(0, m.stride(a.strides), k.stride(a.strides)),
        Strides(0, 1, k.size),
        Strides(0, m.stride(c.strides), n.stride(c.strides)),
    )
    work = Contraction(1, m.size, n.size, k.size, *types, *strides, constant(initial) != 0)
    work = replace(work, b_is_weight=all(map(is_constant, b_values)))
    tail = find_epilogue(op, c, [Side({}, 1), m, n])
    for epilogue, further, ops in [*filter(None, [tail]), (None, [], [])]:
        operands = [a_values[0], initial, *further, *a_values[1:], *b_values]
        product = replace(work, epilogue=epilogue)
        yield Match(QuantisedContraction(product, format_b, format_a), operands, [op, *ops])


def _format(found: Dequantised, lines: Side, depth: Side) -> tuple[Format, list[Any]]:
    """Also returns the tensors of its parts."""
    values = []

    def stored(place: Access, kind: str, strides: Mapping[Part, int], start: int = 0) -> Stored:
        if any(part.loop not in {*lines.weights, *depth.weights} for part in strides):
            raise LeftToCompilerError("its quantised operand differs along a batch")
        tensor = place.tensor_type((*_FLOATS, *_INTEGERS))
        values.append(place.value)
        return Stored(tensor, kind, lines.digits(strides), depth.digits(strides), start)

    def integers(own: Field) -> Stored:
        stored_bits = bits_of(str(own.place.value.type.element_type))
        bits = {part: stride * stored_bits for part, stride in own.place.strides.items()}
        bits |= {part: bits.get(part, 0) + shift for part, shift in own.shifts.items()}
        if any(each % own.width for each in (own.low, *bits.values())):
            raise LeftToCompilerError(f"its {own.width}-bit codes lie at odd places")
        strides = {part: stride // own.width for part, stride in bits.items()}
        kind = f"{'i' if own.is_signed else 'ui'}{own.width}"
        return stored(own.place, kind, strides, own.low // own.width)

    def factor(own: Field | Element | float) -> Stored | float:
        if isinstance(own, Field):
            return integers(own)
        if not isinstance(own, Element):
            return own
        *_, narrowest = copies = [*widenings_of(own)]
        places = [(each.dtype, place) for each in copies for place in each.places]
        if narrowest.number is None and not places:
            raise LeftToCompilerError("a scale or a zero point is computed in the op that uses it")
        if narrowest.number is not None:
            return narrowest.number
        return stored(places[-1][1], places[-1][0], places[-1][1].strides)

    parts = integers(found.codes), factor(found.scale), factor(found.zero)
    # Codes less a zero point of their own range are exact in any float.
    zero, (low, high) = found.zero, found.codes.limits
    limits = zero.limits if isinstance(zero, Field) else (zero, zero)
    is_whole = all(isinstance(x, int | float) and x % 1 == 0 and low <= x <= high for x in limits)
    types = "f32" if is_whole else found.steps_type, found.value_type
    offsets = factor(found.offset) if found.offset else None
    if isinstance(offsets, int | float):
        raise LeftToCompilerError("its offset is a constant of another type than its weights")
    return Format(*parts, *types, offsets, found.scaled_type), values
