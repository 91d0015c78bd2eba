"""Linalg's ops that are not structured: packing, unpacking and softmax."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..folding import in_pairs
from ..machine import Run, handles, mixed, never_written, segments
from ..program import Op
from ..sums import total
from ..tensors import Tensor, written


def _layout(op: Op, rank: int, dynamic: Sequence[Tensor]) -> tuple[list[int], list[int]]:
    """Each axis's tile size, and where the packed axes lie among the (outer, inner) pairs."""
    tiled = op.attributes["inner_dims_pos"]
    tiles = dict(zip(tiled, mixed(op.attributes["static_inner_tiles"], dynamic), strict=True))
    outer = op.attributes.get("outer_dims_perm") or range(rank)
    inner = [*tiled, *(axis for axis in range(rank) if axis not in tiles)]
    order = [2 * axis for axis in outer] + [2 * axis + 1 for axis in inner]
    return [tiles.get(axis, 1) for axis in range(rank)], order


@handles("linalg.pack")
def _pack(run: Run, op: Op, *operands: Tensor) -> Tensor:
    (source,), (target,), padding, dynamic = segments(op, operands)
    tiles, order = _layout(op, len(source.shape), dynamic)
    pairs = [(target.shape[order.index(2 * axis)], tile) for axis, tile in enumerate(tiles)]
    shape = tuple(map(math.prod, pairs))
    if shape != source.shape:
        filler = padding[0].broadcast(shape) if padding else never_written(shape, source.element)
        source = written(filler, tuple(map(slice, source.shape)), source)
    split = [side for pair in pairs for side in pair]
    result: Tensor = source.moved(lambda x: x.reshape(split).transpose(order).reshape(target.shape))
    return result


@handles("linalg.unpack")
def _unpack(run: Run, op: Op, source: Tensor, target: Tensor, *dynamic: Tensor) -> Tensor:
    tiles, order = _layout(op, len(target.shape), dynamic)
    shape = [source.shape[order.index(2 * axis)] * tile for axis, tile in enumerate(tiles)]
    split = [*source.shape, *[1] * (len(order) - len(source.shape))]
    padded = source.moved(lambda x: x.reshape(split).transpose(np.argsort(order)).reshape(shape))
    return padded[tuple(map(slice, target.shape))]


@handles("linalg.softmax")
def _softmax(run: Run, op: Op, x: Tensor, _: Tensor) -> Tensor:
    def apply(name: str, *operands: Tensor) -> Tensor:
        result: Tensor = run.apply(replace(op, name=name), *operands)
        return result

    axis = op.attributes["dimension"]
    if not x.values.size:
        return x
    # Whatever is subtracted cancels, so the maximum's own error does not count.
    peak = in_pairs(lambda a, b: apply("arith.maxnumf", a, b), x.with_error(None), axis)
    weights = apply("math.exp", apply("arith.subf", x, peak))
    zero = Tensor(np.zeros(peak.shape), op.element)
    return apply("arith.divf", weights, total(weights, zero, (axis,), run.rounding))
