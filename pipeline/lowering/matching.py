"""Recognises the linalg ops that are plain contractions, by their maps and their body."""

from typing import Any

from iree.compiler import ir
from iree.compiler.dialects import linalg

from ..tensors import DTYPES, TensorType
from .contraction import Contraction, LeftToCompilerError, from_loops

_HOST_SCOPES = ("builtin.module", "func.func", "util.func", "scf.for", "scf.if", "scf.while")
_WIDENINGS = ("arith.extf", "arith.extsi")


def find_contractions(module: Any) -> list[Any]:
    found = []

    def visit(op: Any) -> Any:
        if op.name.startswith("linalg.") and linalg.isa_contraction_op(op):
            found.append(op)
        return ir.WalkResult.ADVANCE

    module.operation.walk(visit)
    return found


def describe(op: Any) -> Contraction:
    """Raises LeftToCompilerError for anything that is not exactly a static matmul."""
    scope = op.parent
    while scope is not None:
        if scope.name not in _HOST_SCOPES:
            raise LeftToCompilerError(f"it is inside {scope.name}")
        scope = scope.parent
    tensors = [_tensor_type(operand.type) for operand in op.operands]
    if not _is_multiply_add(op.regions[0].blocks[0]):
        raise LeftToCompilerError("its body is not a signed multiply and add in the result's type")
    maps = [attribute.value for attribute in linalg.get_indexing_maps(op)]
    if not all(each.is_projected_permutation for each in maps):
        raise LeftToCompilerError("an index is not a plain loop variable")
    loops = [[ir.AffineDimExpr(index).position for index in each.results] for each in maps]
    return from_loops(tensors, loops, accumulate=not _is_zero(op.operands[2]))


def _tensor_type(value_type: Any) -> TensorType:
    if not isinstance(value_type, ir.RankedTensorType) or value_type.encoding is not None:
        raise LeftToCompilerError(f"{value_type} is not a plain tensor")
    if not value_type.has_static_shape:
        raise LeftToCompilerError("it has dynamic sizes")
    if 0 in value_type.shape:
        raise LeftToCompilerError("it has an empty operand")
    if str(value_type.element_type) not in DTYPES:
        raise LeftToCompilerError(f"there is no ukernel for {value_type.element_type}")
    return TensorType(tuple(value_type.shape), str(value_type.element_type))


def _producer(value: Any, *names: str) -> Any:
    is_match = isinstance(value, ir.OpResult) and value.owner.operation.name in names
    return value.owner.operation if is_match else None


def _is_multiply_add(body: Any) -> bool:
    a, b, total = body.arguments
    add = _producer(list(body.operations)[-1].operands[0], "arith.addf", "arith.addi")
    if add is None or total not in list(add.operands):
        return False
    term = add.operands[1] if add.operands[0] == total else add.operands[0]
    multiply = _producer(term, "arith.mulf", "arith.muli")
    if multiply is None:
        return False
    factors = [
        widening.operands[0] if (widening := _producer(factor, *_WIDENINGS)) else factor
        for factor in multiply.operands
    ]
    return factors in ([a, b], [b, a])


def _is_zero(value: Any) -> bool:
    if fill := _producer(value, "linalg.fill"):
        value = fill.operands[0]
    constant = _producer(value, "arith.constant")
    if constant is None:
        return False
    number = constant.attributes["value"]
    if isinstance(number, ir.DenseElementsAttr) and number.is_splat:
        number = number.get_splat_value()
    return isinstance(number, ir.FloatAttr | ir.IntegerAttr) and number.value == 0
