"""Where the rewrite found some work in a module."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

from ..work.kinds import Work


class Match(NamedTuple):
    work: Work
    # A float stands for a constant.
    operands: Sequence[Any]
    # The ops that a kernel would replace. The last one's results become the kernel's.
    ops: Sequence[Any]
    # For each operand that must be transposed first, by its index: the order of its dimensions in
    # `work`.
    orders: Mapping[int, Sequence[int]] = MappingProxyType({})
    # The operands that must be converted to f32 first, by their index.
    widened: Sequence[int] = ()
    # The order of the result's dimensions in `work`, if it is another.
    result_order: Sequence[int] = ()
