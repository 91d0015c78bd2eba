"""Transposes that bring a contraction's operands into layouts that are matrices."""

import contextlib
from collections.abc import Sequence
from math import prod

from ...core.tensors import TensorType
from .contraction import group_loops, operand_groups, strides_along
from .interface import LeftToCompilerError

# The least multiply-adds for each value that is copied. Below this, the copies cost more than a
# kernel saves.
MIN_REUSE = 16


def matrix_orders(
    tensors: Sequence[TensorType], loops: Sequence[Sequence[int]]
) -> dict[int, list[int]]:
    """For each of A, B and C that must be transposed, the new order of its dimensions."""
    sides = operand_groups(group_loops(tensors, loops))
    orders = {
        index: _matrix_order(loops[index], sides[index])
        for index in range(3)
        if not _is_matrix(tensors[index], loops[index], sides[index])
    }
    sizes = {x: side for i in range(3) for x, side in zip(loops[i], tensors[i].shape, strict=True)}
    if MIN_REUSE * sum(tensors[index].size for index in orders) > prod(sizes.values()):
        raise LeftToCompilerError(
            "its operands are no matrices, and it is too thin to repay transposing them"
        )
    return orders


def _is_matrix(tensor: TensorType, loops: Sequence[int], sides: Sequence[list[int]]) -> bool:
    with contextlib.suppress(LeftToCompilerError):
        return 1 in strides_along(tensor, loops, sides)[1:]
    return False


def _matrix_order(loops: Sequence[int], sides: Sequence[list[int]]) -> list[int]:
    """The innermost dimension stays innermost if it can, so that the copy moves whole rows."""
    batch, rows, columns = sides
    grouped = batch + (columns + rows if loops[-1] in rows else rows + columns)
    return [loops.index(x) for x in [*(x for x in loops if x not in grouped), *grouped]]
