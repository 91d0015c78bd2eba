"""Recognises integers that are cut out of a tensor's elements by shifts, masks and casts."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import pairwise

from .elements import Access, Element, Part, table_of


@dataclass(frozen=True)
class Field:
    """Some bits of a tensor's element."""

    place: Access
    width: int
    # None while the bits fill their type, so that whatever reads them decides.
    is_signed: bool | None = None
    low: int = 0
    # By how many bits each part of the index moves them.
    shifts: Mapping[Part, int] = field(default_factory=dict)
    # Whether some elements have further bits above `width`, which a mask has yet to clear.
    has_more: bool = False

    @property
    def limits(self) -> tuple[int, int]:
        half = 1 << self.width - 1
        return (-half, half - 1) if self.is_signed else (0, 2 * half - 1)


def bits_of(dtype: str) -> int:
    return int(dtype[1:]) if dtype[0] == "i" and dtype[1:].isdigit() else 0


def field_of(element: Element, is_signed: bool) -> Field | None:
    """The element as an op reads it that takes it for signed, or for unsigned."""
    found = _field(element)
    if found is None or found.has_more:
        found = _whole(element)
    if found is None or (found.is_signed and not is_signed):
        return None
    return found if found.is_signed is not None else replace(found, is_signed=is_signed)


def _whole(element: Element) -> Field | None:
    """Whatever else computes the element is left to IREE."""
    width = bits_of(element.dtype)
    return Field(element.places[-1], width) if element.places and width else None


def _field(element: Element) -> Field | None:
    cut = _CUTS.get(element.name)
    return (cut and cut(element)) or _whole(element)


def _extended(element: Element) -> Field | None:
    return field_of(element.operands[0], element.name == "arith.extsi")


def _truncated(element: Element) -> Field | None:
    found, width = _field(element.operands[0]), bits_of(element.dtype)
    if found is None or (found.width < width and found.has_more):
        return None
    return (
        found
        if found.width < width
        else replace(found, width=width, is_signed=None, has_more=False)
    )


def _masked(element: Element) -> Field | None:
    value, mask = sorted(element.operands, key=lambda each: each.number is not None)
    width = int(mask.number or 0).bit_length()
    if not width or mask.number != (1 << width) - 1 or (found := _field(value)) is None:
        return None
    if width <= found.width:
        return replace(found, width=width, is_signed=False, has_more=False)
    return found if found.is_signed is False and not found.has_more else None


def _shifted(element: Element) -> Field | None:
    (value, amount), is_signed = element.operands, element.name == "arith.shrsi"
    # A shift to the left first drops the bits above the field.
    raised = value.operands[1].number if value.name == "arith.shli" else None
    found = _field(value if raised is None else value.operands[0])
    if found is None or found.has_more or (found.is_signed and not is_signed):
        return None
    if raised is not None and (found.is_signed is not None or amount.number is None):
        return None
    if amount.number == 0 and not raised:
        return found
    found = found if found.is_signed is not None else replace(found, is_signed=is_signed)
    if amount.number is not None:
        low, width = int(amount.number - (raised or 0)), found.width - int(amount.number)
        return replace(found, low=found.low + low, width=width) if low >= 0 < width else None
    numbers, place = table_of(amount) or ([], None)
    steps = {after - before for before, after in pairwise(numbers)}
    if place is None or len(steps) != 1 or not 0 <= min(numbers) <= max(numbers) < found.width:
        return None
    (step,) = steps
    shifts = {**found.shifts, **{part: step * stride for part, stride in place.strides.items()}}
    width = found.width - max(numbers)
    return replace(found, low=found.low + numbers[0], width=width, shifts=shifts, has_more=True)


def _joined(element: Element) -> Field | None:
    """Fields of one element that lie at even distances."""
    fields = [found for found in map(_field, element.operands) if found]
    steps = {after.low - before.low for before, after in pairwise(fields)}
    if len(fields) != len(element.operands) or len(steps) != 1 or element.choice is None:
        return None
    first = fields[0]
    if any(_identity(each) != _identity(first) for each in fields):
        return None
    return replace(first, shifts={**first.shifts, element.choice: steps.pop()})


def _identity(found: Field) -> tuple[object, ...]:
    place = (found.place.value, found.place.strides)
    return (*place, found.width, found.is_signed, found.shifts, found.has_more)


_CUTS = {
    "arith.extui": _extended,
    "arith.extsi": _extended,
    "arith.trunci": _truncated,
    "arith.andi": _masked,
    "arith.shrui": _shifted,
    "arith.shrsi": _shifted,
    "concat": _joined,
}
