"""Copies the body of a function, written as text, into another module."""

from collections.abc import Sequence
from typing import Any

from iree.compiler import ir

from .values import find_ops


def inline(function: Any, operands: Sequence[Any], before: Any) -> list[Any]:
    """Returns the values that the function returns. A loop's body can be copied in the same way."""
    block = function.regions[0].blocks[0]
    values = dict(zip(block.arguments, operands, strict=True))
    *body, terminator = block.operations
    for op in body:
        copy = op.clone(ir.InsertionPoint(before))
        for inner in find_ops(copy, lambda _: True):
            for index, operand in enumerate(inner.operands):
                if operand in values:
                    inner.operands[index] = values[operand]
        values |= zip(op.results, copy.results, strict=True)
    return [values.get(each, each) for each in terminator.operands]
