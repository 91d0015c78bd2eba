"""Looks through the ops that only rearrange or widen an operand, and finds the constant ones."""

from typing import Any

from iree.compiler import ir
from iree.compiler.dialects import linalg

from ..constants import is_immutable
from ..values import constant, loops_of, producer, yielded

WIDENINGS = ("arith.extf", "arith.extsi")
# A value, with the loop that indexes each of its dimensions.
Operand = tuple[Any, list[int]]

_COPIES = ("linalg.generic", "linalg.transpose", "linalg.broadcast", "linalg.copy", "linalg.map")
RESHAPES = ("tensor.expand_shape", "tensor.collapse_shape", "tensor.extract_slice")
_MAX_DEPTH = 4


def sources_of(value: Any, loops: list[int]) -> list[Operand]:
    """The operand, then each earlier value that it is a transpose, a broadcast or a widening of.

    With no `loops`, only the values count.
    """
    found = [(value, loops or list(range(value.type.rank)))]
    while len(found) < _MAX_DEPTH and (source := _source(*found[-1])):
        found.append(source)
    return found


def _source(value: Any, loops: list[int]) -> Operand | None:
    if widening := producer(value, *WIDENINGS):
        return widening.operands[0], loops
    op = producer(value, *_COPIES)
    if op is None or len(op.operands) != 2 or not isinstance(op.operands[0].type, ir.ShapedType):
        return None
    body = op.regions[0].blocks[0]
    widening = producer(yielded(body), *WIDENINGS)
    if (widening.operands[0] if widening else yielded(body)) != body.arguments[0]:
        return None
    read, written = (each.value for each in linalg.get_indexing_maps(op))
    if not (written.is_permutation and read.is_projected_permutation):
        return None
    ours = dict(zip(loops_of(written), loops, strict=True))
    return op.operands[0], [ours[loop] for loop in loops_of(read)]


def is_weight(value: Any) -> bool:
    """Whether a value is a weight: a constant or an immutable global, and not a splat."""
    for _ in range(2 * _MAX_DEPTH):
        value = sources_of(value, [])[-1][0]
        if not (reshape := producer(value, *RESHAPES)) or len(reshape.operands) > 1:
            break
        value = reshape.operands[0]
    if load := producer(value, "util.global.load"):
        return is_immutable(load)
    return bool(producer(value, "arith.constant")) and constant(value) is None
