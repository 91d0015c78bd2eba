"""Recognises the linalg ops that are plain contractions, by their maps and their body."""

from typing import Any

from iree.compiler.dialects import linalg

from .contraction import Contraction, from_loops
from .kernel import LeftToCompilerError
from .values import constant, loops_of, producer, require_host_scope, tensor_type, yielded

_WIDENINGS = ("arith.extf", "arith.extsi")


def is_contraction(op: Any) -> bool:
    return bool(op.name.startswith("linalg.") and linalg.isa_contraction_op(op))


def describe_contraction(op: Any) -> Contraction:
    """Raises LeftToCompilerError for anything that is not exactly a static matmul."""
    require_host_scope(op)
    tensors = [tensor_type(operand.type) for operand in op.operands]
    if not _is_multiply_add(op.regions[0].blocks[0]):
        raise LeftToCompilerError("its body is not a signed multiply and add in the result's type")
    loops = [loops_of(attribute.value) for attribute in linalg.get_indexing_maps(op)]
    return from_loops(tensors, loops, accumulate=constant(op.operands[2]) != 0)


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
        widening.operands[0] if (widening := producer(factor, *_WIDENINGS)) else factor
        for factor in multiply.operands
    ]
    return factors in ([a, b], [b, a])
