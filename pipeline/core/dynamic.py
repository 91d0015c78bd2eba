"""Sizes that show only at the call.

Each stands as a prime that is larger than any static size. Products of sizes, and so strides, are
then plain integers, which are equal only if they are equal at every call.
"""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

T = TypeVar("T")

SYMBOLS = tuple(2**64 - x for x in (59, 83, 95, 179, 189, 257, 279, 323, 353, 363))


def is_dynamic(size: int) -> bool:
    return abs(size) >= SYMBOLS[-1]


def factors_of(size: int) -> tuple[int, list[int]]:
    """Its static factor, and the number of the symbol for each of its dynamic ones."""
    numbers = []
    for number, symbol in enumerate(SYMBOLS):
        while size and not size % symbol:
            size //= symbol
            numbers.append(number)
    return size, numbers


def size_at(size: int, each: int) -> int:
    """If every symbol has the value `each`."""
    static, numbers = factors_of(size)
    return int(static * each ** len(numbers))


def sizes_around(switches: Iterable[int]) -> list[int]:
    """Those to check a dynamic size at: 0, 1, and both sides of each switch of kernel."""
    return sorted({0, 1, *(size + side for size in switches for side in (0, 1))})


def with_sizes(record: T, change: Callable[[int], int]) -> T:
    """A copy of nested tuples and dataclasses, with each dynamic size changed."""

    def visit(value: Any) -> Any:
        if isinstance(value, int):
            return change(value) if is_dynamic(value) else value
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            fields = {name: visit(each) for name, each in vars(value).items()}
            return dataclasses.replace(value, **fields)
        if isinstance(value, tuple):
            return getattr(type(value), "_make", tuple)(map(visit, value))
        return value

    changed: T = visit(record)
    return changed


def has_dynamic_size(record: object) -> bool:
    return with_sizes(record, lambda _: 1) != record
