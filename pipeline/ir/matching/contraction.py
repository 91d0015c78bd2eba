"""Recognises the linalg ops that are plain contractions, by their maps and their body."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from iree.compiler.dialects import linalg

from ..values import (
    constant,
    loops_of,
    producer,
    require_host_scope,
    require_static,
    tensor_type,
    yielded,
)
from ..work.contraction import Contraction, from_loops, group_loops, in_panels
from ..work.interface import LeftToCompilerError
from ..work.regrouping import matrix_orders, transposed
from .elements import access_by
from .epilogue import find_epilogue
from .match import Match
from .operands import WIDENINGS, Operand, is_weight, sources_of
from .products import QUANTISED, is_contraction, is_convolution
from .sides import Side
from .widening import require_reuse, require_worth_widening

_NARROW_FLOATS = ("f16", "bf16")


def describe_contraction(op: Any) -> Iterator[Match]:
    """Yield each way for a kernel to take the op, starting with those that absorb the most ops.

    Raises LeftToCompilerError if the op is not a matmul of static shape.
    """
    require_host_scope(op)
    if is_convolution(op):
        raise LeftToCompilerError("there is no ukernel for a convolution")
    if op.name.startswith(QUANTISED):
        raise LeftToCompilerError("it subtracts zero points")
    if not is_contraction(op) or not _is_multiply_add(op.regions[0].blocks[0]):
        raise LeftToCompilerError("its body is not a signed multiply and add in the result's type")
    for operand in op.operands:
        require_static(operand.type)
    loops = [loops_of(attribute.value) for attribute in linalg.get_indexing_maps(op)]
    a, b, c = zip(op.operands, loops, strict=True)
    views = [
        [left, right, c]
        for left, right in itertools.product(sources_of(*a)[::-1], sources_of(*b)[::-1])
        # A loop that both operands are broadcast along repeats each term, so it must not be
        # dropped.
        if {*left[1], *right[1]} == {*a[1], *b[1]}
    ]
    # A kernel reads operands of one type as they are, which is cheaper than widening one.
    views.sort(key=lambda view: view[0][0].type.element_type != view[1][0].type.element_type)
    for view in views:
        with contextlib.suppress(LeftToCompilerError):
            yield from _matches(op, view, {})
    if orders := matrix_orders([tensor_type(x.type) for x in op.operands], loops):
        with contextlib.suppress(LeftToCompilerError):
            yield from _matches(op, [a, b, c], {0: orders[0]} if 0 in orders else {}, in_panels)
        yield from _matches(op, [a, b, c], orders)
    else:
        # For the reason, if no view gave a match.
        yield from _matches(op, [a, b, c], {})


def _matches(
    op: Any,
    operands: Sequence[Operand],
    orders: dict[int, list[int]],
    describe: Callable[..., Contraction] = from_loops,
) -> Iterator[Match]:
    """The operands are taken as they are, except that mixed floats are widened to f32."""
    values, loops = [value for value, _ in operands], [loops for _, loops in operands]
    tensors = [tensor_type(value.type) for value in values]
    dtypes = [each.dtype for each in tensors]
    is_mixed = dtypes[0] != dtypes[1] and dtypes[2] == "f32"
    widened = [i for i in (0, 1) if is_mixed and dtypes[i] in _NARROW_FLOATS]
    tensors = [x.of("f32") if index in widened else x for index, x in enumerate(tensors)]
    for index, order in orders.items():
        tensors[index] = transposed(tensors[index], order)
        loops[index] = [loops[index][i] for i in order]
    work = describe(tensors, loops, accumulate=constant(values[2]) != 0)
    multiply_adds = work.batch * work.m * work.n * work.k
    for index, value in enumerate(values[:2]):
        if index in widened:
            require_reuse(tensors[index].size, multiply_adds, dtypes[index])
        else:
            require_worth_widening(value, multiply_adds)
    a_is_weight, b_is_weight = (i not in widened and is_weight(values[i]) for i in (0, 1))
    work = replace(work, a_is_weight=a_is_weight, b_is_weight=b_is_weight)
    sizes = {
        x: y
        for own, tensor in zip(loops, tensors, strict=True)
        for x, y in zip(own, tensor.shape, strict=True)
    }
    sides = [Side.of(group, sizes) for group in group_loops(tensors, loops)[:3]]
    # IREE applies an epilogue as it transposes the sums back.
    if 2 not in orders and (tail := find_epilogue(op, access_by(values[2], loops[2]), sides)):
        fused = replace(work, epilogue=tail.epilogue)
        yield Match(fused, values + tail.operands, [op, *tail.ops], orders, widened)
    yield Match(work, values, [op], orders, widened)


def _is_multiply_add(body: Any) -> bool:
    a, b, total = body.arguments
    add = producer(yielded(body), "arith.addf", "arith.addi")
    if add is None or total not in list(add.operands):
        return False
    term = add.operands[1] if add.operands[0] == total else add.operands[0]
    multiply = producer(term, "arith.mulf", "arith.muli")
    if multiply is None:
        return False
    factors = [
        widening.operands[0] if (widening := producer(factor, *WIDENINGS)) else factor
        for factor in multiply.operands
    ]
    return factors in ([a, b], [b, a])
