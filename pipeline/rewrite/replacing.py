"""Puts the call of a kernel in the place of the ops that it computes."""

from collections.abc import Callable, Sequence
from typing import Any

from iree.compiler import ir

from ..core.assets import render_mlir
from ..core.tensors import transposed
from ..ir.matching.match import Match
from ..ir.snippets import inline
from ..ir.values import tensor_type

# On tensors, none of these ops has an effect.
_PURE = ("linalg.", "tensor.", "arith.", "math.", "iree_linalg_ext.", "flow.tensor.reshape")


def replace_ops(match: Match, call: Any, forget: Callable[[Any], object]) -> Any:
    """Returns the dispatch. `forget` is told of each op just before it is erased."""
    last, operands = match.ops[-1], list(match.operands)
    for index in match.widened:
        operands[index] = _applied("widen", operands[index], last)
    for index, order in match.orders.items():
        operands[index] = _transposed(operands[index], order, last)
    wanted = (argument.type for argument in call.regions[0].blocks[0].arguments)
    (result,) = inline(call, [_as_type(*x, last) for x in zip(operands, wanted, strict=True)], last)
    dispatch = result.owner.operation
    if order := match.result_order:
        result = _transposed(result, [*map(order.index, range(len(order)))], last)
    if (
        result.type != last.result.type
        and result.type.has_static_shape
        and last.result.type.has_static_shape
    ):
        result = _applied(
            "reshape",
            result,
            last,
            result=tensor_type(last.result.type, [str(result.type.element_type)]),
        )
    last.result.replace_all_uses_with(_as_type(result, last.result.type, last))
    _erase_unused(last, forget)
    return dispatch


def _as_type(value: Any, wanted: Any, before: Any) -> Any:
    """The kernel may know a size that the type of its operand or its result leaves open."""
    place = ir.InsertionPoint(before)
    if isinstance(value, float | int):
        attributes = {"value": ir.FloatAttr.get(wanted, value)}
        return ir.Operation.create("arith.constant", [wanted], [], attributes, ip=place).result
    if value.type == wanted:
        return value
    return ir.Operation.create("tensor.cast", [wanted], [value], ip=place).result


def _applied(template: str, value: Any, before: Any, **more: object) -> Any:
    source = tensor_type(value.type, [str(value.type.element_type)])
    wrapper = ir.Module.parse(render_mlir(f"dispatch/{template}", source=source, **more))
    return inline(wrapper.body.operations[0], [value], before)[0]


def _transposed(value: Any, order: Sequence[int], before: Any) -> Any:
    result = transposed(tensor_type(value.type, [str(value.type.element_type)]), order)
    return _applied("transpose", value, before, result=result, order=[*order])


def _erase_unused(last: Any, forget: Callable[[Any], object]) -> None:
    """Also erases what only it used, so that no kernel is built for that."""
    pending = {last: None}
    while pending:
        op, _ = pending.popitem()
        is_unused = not any(True for result in op.results for _ in result.uses)
        if is_unused and op.name.startswith(_PURE):
            pending |= {x.owner.operation: None for x in op.operands if isinstance(x, ir.OpResult)}
            forget(op)
            op.erase()


def replace_body(match: Match, call: Any) -> Any:
    (function,) = match.ops
    *body, terminator = function.regions[0].blocks[0].operations
    for index, result in enumerate(inline(call, match.operands, before=terminator)):
        terminator.operands[index] = result
    for op in reversed(body):
        op.erase()
    # The body is now the kernel, which a second rewrite must leave alone.
    del function.attributes["ukbench.kernel"]
    return terminator.operands[0].owner.operation
