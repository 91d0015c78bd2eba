"""Where the rewrite found some work in a module."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

from ..work.kinds import Work


class Match(NamedTuple):
    work: Work
    operands: Sequence[Any]
    # The ops that a kernel would stand for. The last has its results.
    ops: Sequence[Any]
    # By an operand's index: the order of dimensions that `work` has it in, where that is another.
    # A contraction's result has the order of its third operand.
    orders: Mapping[int, Sequence[int]] = MappingProxyType({})
