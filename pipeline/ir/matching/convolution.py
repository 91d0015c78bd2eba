"""Recognises convolutions and poolings, named or generic, with the padding in front of them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from math import inf, prod
from typing import Any, NamedTuple

from iree.compiler import ir
from iree.compiler.dialects import linalg

from ...core.tensors import transposed
from ..values import constant, loop_sizes, loops_of, require_host_scope, tensor_type
from ..work.convolution import Axis, Combiner, Convolution, WeightStrides
from ..work.interface import LeftToCompilerError
from .elements import Access, access_by
from .epilogue import find_epilogue
from .images import find_image
from .match import Match
from .products import is_multiply_add, pooling_of
from .sides import Side

# For each loop in an index, its factor.
Terms = dict[int, int]


class _Loops(NamedTuple):
    """Each list is in the order of the image or the result."""

    batch: list[int]
    groups: list[int]
    channels: list[int]
    filters: list[int]
    # For each axis of the image: its dimension, the result's loop and the window's loop.
    axes: list[tuple[int, int | None, int | None]]


def describe_convolution(op: Any) -> Iterator[Match]:
    """Raises LeftToCompilerError if no kernel could take it."""
    require_host_scope(op)
    values, maps = [*op.operands], [each.value for each in linalg.get_indexing_maps(op)]
    if len(values) != 3:
        raise LeftToCompilerError("it subtracts zero points, or has other further operands")
    is_product = is_multiply_add(op.regions[0].blocks[0])
    combiner: Combiner | None = "multiply" if is_product else pooling_of(op)
    if combiner is None:
        raise LeftToCompilerError(
            "it has unsigned values or zero points, or does not sum products in its result's type"
        )
    if is_product and maps[0].is_projected_permutation:
        values[:2], maps[:2] = values[1::-1], maps[1::-1]
    _, weights, c = (tensor_type(values[i].type) for i in (0, int(is_product), 2))
    in_weights, in_c = loops_of(maps[1]), loops_of(maps[2])
    sizes = loop_sizes([(values[1], in_weights), (values[2], in_c)])
    indices = [*map(_terms, maps[0].results)]
    loops = _sort_loops(indices, in_weights, in_c, sizes, combiner)
    image, order, axes = _read_image(values[0], indices, loops, sizes, combiner)
    pixels = [output for _, output, _ in loops.axes if output is not None]
    sides = [Side.of(x, sizes) for x in (loops.batch, pixels, loops.groups + loops.filters)]
    wanted = [*(loop for side in sides for loop in side.weights), *in_c]
    c_order = sorted(range(len(in_c)), key=lambda i: wanted.index(in_c[i]))
    lists = (loops.groups, loops.channels, loops.filters)
    groups, channels, filters = (prod(sizes[x] for x in each) for each in lists)
    tensors = transposed(tensor_type(image.type), order), transposed(c, c_order)
    work = Convolution(combiner, sides[0].size, *axes, groups, channels, filters, *tensors)
    if is_product:
        strides = _weight_strides(access_by(values[1], in_weights, sizes), loops, sizes)
        work = replace(work, weights=weights, weight_strides=strides)
    add = "arith.addi" if c.element.is_integer else "arith.addf"
    joiner = "arith.maximumf" if combiner == "max" else add
    joined_by = joiner * (constant(values[2]) != _neutral(combiner))
    tail = find_epilogue(op, access_by(values[2], in_c, sizes), sides, joined_by)
    if joined_by and tail is None:
        raise LeftToCompilerError("its initial values lie in an order that no kernel reads")
    epilogue, further, ops = tail or (None, [], [])
    if epilogue:
        work = replace(work, epilogue=replace(epilogue, result=work.c.of(epilogue.result.dtype)))
    operands = [image, *further, *values[1:2] * is_product]
    orders = {0: order} if order != sorted(order) else {}
    result_order = c_order if c_order != sorted(c_order) else []
    yield Match(work, operands, [op, *ops], orders, result_order=result_order)


def _read_image(
    value: Any,
    indices: Sequence[Terms],
    loops: _Loops,
    sizes: Mapping[int, int],
    combiner: Combiner,
) -> tuple[Any, list[int], tuple[Axis, Axis]]:
    """A tensor, the order that its dimensions must be put in, and its rows and columns."""
    windows = [dimension for dimension, _, _ in loops.axes]
    place_of = {loop: dimension for dimension, index in enumerate(indices) for loop in index}
    outer, inner = ([place_of[x] for x in y] for y in (loops.batch, loops.groups + loops.channels))
    image, order, paddings = find_image(value, outer + windows + inner, windows, _neutral(combiner))
    axes = [Axis(), Axis()]
    for (dimension, *own), (before, pixels) in zip(loops.axes, paddings, strict=True):
        outputs, taps = (1 if x is None else sizes[x] for x in own)
        stride, dilation = (1 if x is None else indices[dimension][x] for x in own)
        axes.append(Axis(pixels, outputs, taps, stride, dilation, before))
    return image, order, (axes[-2], axes[-1])


def _neutral(combiner: Combiner) -> float:
    return -inf if combiner == "max" else 0


def _terms(index: Any) -> Terms:
    if isinstance(index, ir.AffineDimExpr):
        return {index.position: 1}
    if isinstance(index, ir.AffineConstantExpr) and index.value == 0:
        return {}
    if isinstance(index, ir.AffineAddExpr):
        left, right = _terms(index.lhs), _terms(index.rhs)
        return {loop: left.get(loop, 0) + right.get(loop, 0) for loop in left | right}
    is_scaled = isinstance(index, ir.AffineMulExpr) and isinstance(index.rhs, ir.AffineConstantExpr)
    if not is_scaled or index.rhs.value < 1:
        raise LeftToCompilerError("an index is not a sum of loops with positive factors")
    return {loop: factor * index.rhs.value for loop, factor in _terms(index.lhs).items()}


def _sort_loops(
    indices: Sequence[Terms],
    in_weights: Sequence[int],
    in_c: Sequence[int],
    sizes: Mapping[int, int],
    combiner: Combiner,
) -> _Loops:
    in_image = [loop for index in indices for loop in index]
    filters = [x for x in in_c if x not in in_image and sizes[x] > 1]
    loops = _Loops([], [], [], filters, [])
    is_plain = (
        len({*in_image}) == len(in_image)
        and {*in_image} <= sizes.keys()
        and {*filters} <= {*in_weights}
    )
    for dimension, index in enumerate(indices):
        outputs, taps = ([x for x in index if (x in in_c) == y] for y in (True, False))
        is_plain &= len(outputs) < 2 > len(taps)
        if [*index.values()] == [1] and (outputs or combiner == "multiply"):
            (loop,) = index
            own = loops.channels if taps else loops.groups if loop in in_weights else loops.batch
            own.append(loop)
        elif index:
            is_plain &= not {*outputs} & {*in_weights}
            loops.axes.append((dimension, next(iter(outputs), None), next(iter(taps), None)))
    is_summed = {x for x in in_weights if sizes[x] > 1} <= {*in_image, *filters}
    if not is_plain or not is_summed or (combiner != "multiply" and (filters or loops.groups)):
        raise LeftToCompilerError("its loops are not those of a convolution")
    if combiner != "multiply" and loops.batch:
        loops.groups.append(loops.batch.pop())
    if len(loops.axes) > 2:
        raise LeftToCompilerError("there is no ukernel for a window of more than two dimensions")
    return loops


def _weight_strides(weights: Access, loops: _Loops, sizes: Mapping[int, int]) -> WeightStrides:
    taps = [[] if tap is None else [tap] for *_, tap in loops.axes]
    sides = [loops.groups, loops.filters, loops.channels, *[[]] * (2 - len(taps)), *taps]
    return WeightStrides(*(Side.of(each, sizes).stride(weights.strides) for each in sides))
