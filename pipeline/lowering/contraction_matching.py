"""Recognises the linalg ops that are plain contractions, by their maps and their body."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from iree.compiler.dialects import linalg

from .contraction import Contraction, from_loops
from .kernel import LeftToCompilerError
from .operands import WIDENINGS, Operand, is_weight, sources_of
from .values import (
    constant,
    loops_of,
    producer,
    require_host_scope,
    require_static,
    tensor_type,
    yielded,
)

_QUANTISED = "linalg.quantized_"


def is_contraction(op: Any) -> bool:
    is_linalg = op.name.startswith("linalg.")
    return bool(op.name.startswith(_QUANTISED) or (is_linalg and linalg.isa_contraction_op(op)))


def describe_contraction(op: Any) -> Iterator[tuple[Contraction, list[Any]]]:
    """Each way to see it, with its operands: first those that leave the least work in front.

    The last is the op as it stands. Raises LeftToCompilerError if that is no static matmul.
    """
    require_host_scope(op)
    if op.name.startswith(_QUANTISED):
        raise LeftToCompilerError("it subtracts zero points")
    if not _is_multiply_add(op.regions[0].blocks[0]):
        raise LeftToCompilerError("its body is not a signed multiply and add in the result's type")
    for operand in op.operands:
        require_static(operand.type)
    loops = [loops_of(attribute.value) for attribute in linalg.get_indexing_maps(op)]
    a, b, c = zip(op.operands, loops, strict=True)
    *earlier, literal = itertools.product(sources_of(*a)[::-1], sources_of(*b)[::-1])
    for left, right in earlier:
        # A loop that both operands are broadcast along still repeats each term.
        if {*left[1], *right[1]} == {*a[1], *b[1]}:
            with contextlib.suppress(LeftToCompilerError):
                yield _describe([left, right, c])
    yield _describe([*literal, c])


def _describe(operands: Sequence[Operand]) -> tuple[Contraction, list[Any]]:
    values, loops = [value for value, _ in operands], [loops for _, loops in operands]
    tensors = [tensor_type(value.type) for value in values]
    work = from_loops(tensors, loops, accumulate=constant(values[2]) != 0)
    return replace(work, a_is_weight=is_weight(values[0]), b_is_weight=is_weight(values[1])), values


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
