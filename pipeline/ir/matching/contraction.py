"""Recognises the linalg ops that are plain contractions, by their maps and their body."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from iree.compiler.dialects import linalg

from ...core.dynamic import is_dynamic, size_at
from ...core.tensors import TensorType, transposed
from ..values import (
    constant,
    loop_sizes,
    loops_of,
    require_host_scope,
    tensor_type,
)
from ..work.contraction import Contraction, from_loops, group_loops, in_panels
from ..work.interface import LeftToCompilerError
from ..work.regrouping import matrix_orders
from .elements import access_by
from .epilogue import find_epilogue
from .match import Match
from .operands import Operand, is_weight, sources_of
from .products import QUANTISED, is_contraction, is_multiply_add
from .sides import Side
from .widening import require_reuse, require_worth_widening

_NARROW_FLOATS = ("f16", "bf16")


def describe_contraction(op: Any) -> Iterator[Match]:
    """Yield each way for a kernel to take the op, starting with those that absorb the most ops.

    Raises LeftToCompilerError if the op is not a matmul.
    """
    require_host_scope(op)
    if op.name.startswith(QUANTISED):
        raise LeftToCompilerError("it subtracts zero points")
    if not is_contraction(op) or not is_multiply_add(op.regions[0].blocks[0]):
        raise LeftToCompilerError("its body is not a signed multiply and add in the result's type")
    loops = [loops_of(attribute.value) for attribute in linalg.get_indexing_maps(op)]
    a, b, c = zip(op.operands, loops, strict=True)
    sizes = loop_sizes([a, b, c])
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
            yield from _matches(op, view, sizes, {})
    if orders := matrix_orders(_types([a, b, c], sizes), loops):
        if any(map(is_dynamic, sizes.values())):
            raise LeftToCompilerError("it has dynamic sizes, and its operands are no matrices")
        with contextlib.suppress(LeftToCompilerError):
            yield from _matches(
                op, [a, b, c], sizes, {0: orders[0]} if 0 in orders else {}, in_panels
            )
        yield from _matches(op, [a, b, c], sizes, orders)
    else:
        # For the reason, if no view gave a match.
        yield from _matches(op, [a, b, c], sizes, {})


def _types(operands: Sequence[Operand], sizes: Mapping[int, int]) -> list[TensorType]:
    return [tensor_type(x.type, shape=[sizes[loop] for loop in loops]) for x, loops in operands]


def _matches(
    op: Any,
    operands: Sequence[Operand],
    sizes: Mapping[int, int],
    orders: dict[int, list[int]],
    describe: Callable[..., Contraction] = from_loops,
) -> Iterator[Match]:
    """The operands are taken as they are, except that mixed floats are widened to f32."""
    values, loops = [value for value, _ in operands], [loops for _, loops in operands]
    tensors = _types(operands, sizes)
    dtypes = [each.dtype for each in tensors]
    is_mixed = dtypes[0] != dtypes[1] and dtypes[2] == "f32"
    widened = [i for i in (0, 1) if is_mixed and dtypes[i] in _NARROW_FLOATS]
    tensors = [x.of("f32") if index in widened else x for index, x in enumerate(tensors)]
    for index, order in orders.items():
        tensors[index] = transposed(tensors[index], order)
        loops[index] = [loops[index][i] for i in order]
    work = describe(tensors, loops, accumulate=constant(values[2]) != 0)
    # A dynamic size may be as small as 1.
    multiply_adds = size_at(work.batch * work.m * work.n * work.k, 1)
    for index, value in enumerate(values[:2]):
        if index in widened:
            require_reuse(tensors[index].size, multiply_adds, dtypes[index])
        else:
            require_worth_widening(value, multiply_adds)
    a_is_weight, b_is_weight = (i not in widened and is_weight(values[i]) for i in (0, 1))
    work = replace(work, a_is_weight=a_is_weight, b_is_weight=b_is_weight)
    sides = [Side.of(group, sizes) for group in group_loops(tensors, loops)[:3]]
    c = access_by(values[2], loops[2], sizes)
    match = Match(work, values, [op], orders, widened, orders.get(2, ()))
    # IREE applies an epilogue as it transposes the sums back.
    if 2 not in orders:
        # A bias that is broadcast into the initial values need not be written out.
        is_broadcast = sources_of(values[2], [])[-1][0].type.rank < values[2].type.rank
        add = "arith.addi" if work.c.element.is_integer else "arith.addf"
        for joined_by in [add] * is_broadcast + [""]:
            if tail := find_epilogue(op, c, sides, joined_by):
                fused = replace(
                    work, epilogue=tail.epilogue, accumulate=work.accumulate and not joined_by
                )
                yield match._replace(
                    work=fused, operands=values + tail.operands, ops=[op, *tail.ops]
                )
    yield match
