"""An op's iteration space, in which each operand is a view with an axis for each loop."""

import math
from collections.abc import Callable, Collection, Sequence

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ...core.tensors import Array
from .machine import misfit
from .program import AffineMap, LackingError, Op
from .tensors import Tensor, joined, written

Tile = tuple[range, ...]


def loop_sizes(op: Op, maps: Sequence[AffineMap], operands: Sequence[Tensor]) -> list[int]:
    sizes: dict[int, int] = {}
    for indexing, operand in zip(maps, operands, strict=True):
        for loop, side in zip(indexing.loops, operand.shape, strict=False):
            if loop is not None and sizes.setdefault(loop, side) != side:
                raise misfit(op, f"one loop has both {sizes[loop]} and {side} steps")
    if len(sizes) < maps[0].dimensions:
        raise LackingError("a loop's size is no operand's")
    return [sizes[loop] for loop in range(len(sizes))]


def whole(sizes: Sequence[int]) -> Tile:
    return tuple(map(range, sizes))


def grid(tile: Tile) -> list[Array]:
    """The index along each loop, as arrays that broadcast against each other."""
    return list(np.ix_(*(np.arange(each.start, each.stop) for each in tile)))


def aligned(op: Op, operand: Tensor, indexing: AffineMap, sizes: Sequence[int]) -> Tensor:
    """Its size is 1 along each loop that it does not change with."""
    count, results = len(sizes), indexing.results
    if not results:
        return operand if operand.shape else operand.reshaped([1] * count)
    if 0 in sizes:
        return Tensor(np.zeros(sizes, operand.values.dtype), operand.element)
    loops = [loop for loop in indexing.loops if loop is not None]
    if len({*loops}) == len(results):
        return _permuted(operand, loops, count)
    if not all(each.is_linear for each in results):
        indices = tuple(each.at(grid(whole(sizes))) for each in results)
        return operand[indices]
    offsets = np.array([each.at([0] * count) for each in results])
    units = list(np.eye(count, dtype=np.int64))
    steps = np.array([each.at(units) + np.zeros(count, int) for each in results]) - offsets[:, None]
    reach = steps * (np.array(sizes, np.int64) - 1)
    lowest, highest = (offsets + part(reach, 0).sum(1) for part in (np.minimum, np.maximum))
    if (lowest < 0).any() or (highest >= operand.shape).any():
        raise misfit(op, f"it reads outside an operand of shape {list(operand.shape)}")
    changes = np.any([np.array(each.strides) @ steps for each in operand.arrays], axis=0)
    shape = np.where(changes, sizes, 1)

    def view(array: Array) -> Array:
        # as_strided takes only NumPy's own types.
        first = array[tuple(slice(x, None) for x in offsets)].view(f"V{array.itemsize}")
        strides = np.array(array.strides) @ steps
        return as_strided(first, shape.tolist(), strides.tolist(), writeable=False).view(
            array.dtype
        )

    return operand.moved(view)


def _permuted(operand: Tensor, loops: Sequence[int], count: int) -> Tensor:
    """The usual case of `aligned`, in which each index is a loop of its own."""
    strides = [each.strides for each in operand.arrays]
    index: list[slice | None] = [None] * count
    for axis, loop in enumerate(loops):
        index[loop] = slice(None) if any(each[axis] for each in strides) else slice(1)
    order = sorted(range(len(loops)), key=loops.__getitem__)
    return operand.moved(lambda x: x.transpose(order)[tuple(index)])


def stored(result: Tensor, target: Tensor, indexing: AffineMap, sizes: Sequence[int]) -> Tensor:
    """The inverse of `aligned`: `target`, with what the loops computed for it."""
    loops = indexing.loops
    result = with_rank(result, len(sizes))
    used = [loop for loop in loops if loop is not None]
    pairs = list(zip(indexing.results, target.shape, strict=True))
    if len(set(used)) == len(used) and all(
        x.kind == "dimension" or (x.kind == "constant" and side == 1) for x, side in pairs
    ):
        order = used + [loop for loop in range(len(sizes)) if loop not in used]
        shape = [1 if loop is None else result.shape[loop] for loop in loops]
        return result.moved(lambda x: x.transpose(order).reshape(shape)).broadcast(target.shape)
    indices = np.broadcast_arrays(*(each.at(grid(whole(sizes))) for each in indexing.results))
    return written(target, tuple(indices), result)


def with_rank(tensor: Tensor, rank: int) -> Tensor:
    return tensor if len(tensor.shape) == rank else tensor.reshaped([1] * rank)


def loops_used(indexing: AffineMap) -> set[int]:
    found, waiting = set(), list(indexing.results)
    while waiting:
        expression = waiting.pop()
        waiting += expression.operands
        if expression.kind == "dimension":
            found.add(expression.number)
    return found


def varying(tensor: Tensor) -> frozenset[int]:
    return frozenset(axis for axis, side in enumerate(tensor.shape) if side != 1)


def part_of(operand: Tensor, tile: Tile) -> Tensor:
    sides = zip(tile, operand.shape, strict=True)
    index = [slice(x.start, x.stop) if side != 1 else slice(None) for x, side in sides]
    return operand[(*index, ...)]


def in_tiles(
    compute: Callable[[Tile], Sequence[Tensor]],
    tile: Tile,
    footprints: Collection[frozenset[int]],
    summed: Collection[int],
    limit: int,
) -> Sequence[Tensor]:
    """Split the loops that are not summed, until no temporary has over `limit` elements.

    Each footprint is the set of loops that some temporary changes with.
    """

    def size(loops: frozenset[int]) -> int:
        return math.prod(len(tile[loop]) for loop in loops)

    for loops in sorted(footprints, key=size, reverse=True):
        free = [loop for loop in sorted(loops) if loop not in summed and len(tile[loop]) > 1]
        if size(loops) > limit and free:
            break
    else:
        return compute(tile)
    axis, span = free[0], tile[free[0]]
    step = max(len(span) * limit // size(loops), 1)
    parts = []
    for start in range(0, len(span), step):
        piece = span[start : start + step]
        inner = (*tile[:axis], piece, *tile[axis + 1 :])
        shape = [1 if loop in summed else len(each) for loop, each in enumerate(inner)]
        found = in_tiles(compute, inner, footprints, summed, limit)
        parts.append([each.broadcast(shape) for each in found])
    return [joined(pieces, axis) for pieces in zip(*parts, strict=True)]
