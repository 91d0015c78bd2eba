"""The tensors behind the buffer views in a function's signature, read from what it does to them."""

from collections.abc import Iterator, Mapping
from typing import Any

from iree.compiler import ir

from .values import CALLS, find_ops, producer

BUFFER_VIEW = "!hal.buffer_view"
_RETURNS = ("func.return", "util.return")
_MAX_CALL_DEPTH = 8
Functions = Mapping[str, Any]


def returns_of(function: Any) -> list[Any]:
    return find_ops(function, lambda op: op.name in _RETURNS)


def final_uses(value: Any, functions: Functions, depth: int = 0) -> Iterator[tuple[Any, int]]:
    """Each op that uses a value, also in a function it is passed to, with the operand's place."""
    for use in list(value.uses):
        op = use.owner.operation
        callee = functions.get(op.attributes["callee"].value) if op.name in CALLS else None
        if callee is not None and depth < _MAX_CALL_DEPTH:
            argument = callee.regions[0].blocks[0].arguments[use.operand_number]
            yield from final_uses(argument, functions, depth + 1)
        else:
            yield op, use.operand_number


def aliases_of(argument: Any, functions: Functions) -> list[Any]:
    return [op for op, _ in final_uses(argument, functions) if op.name == "hal.tensor.alias"]


def argument_type(argument: Any, functions: Functions) -> Any:
    """The tensor type that a buffer view is imported as or written from, or None."""
    for op, _ in final_uses(argument, functions):
        if op.name == "hal.tensor.import":
            return op.attributes["target_encoding"].value
    return next((op.result.type for op in aliases_of(argument, functions)), None)


def result_type(function: Any, index: int, functions: Functions, depth: int = 0) -> Any:
    """The tensor type that a returned buffer view is exported from, or None."""
    for value in (end.operands[index] for end in returns_of(function)):
        if export := producer(value, "hal.tensor.export"):
            return export.attributes["source_encoding"].value
        if isinstance(value, ir.BlockArgument):
            return argument_type(value, functions)
        call = producer(value, *CALLS)
        callee = call and functions.get(call.attributes["callee"].value)
        if callee and depth < _MAX_CALL_DEPTH:
            return result_type(callee, value.result_number, functions, depth + 1)
    return None


def is_only_written(argument: Any, functions: Functions) -> bool:
    """Whether a tensor is stored into this buffer view, and is not returned too."""
    aliases = aliases_of(argument, functions)
    is_returned = any(use.owner.name in _RETURNS for use in argument.uses)
    return not is_returned and any(not _is_exported(op.result) for op in aliases)


def _is_exported(tensor: Any) -> bool:
    return any(
        _is_exported(use.owner.results[use.operand_number])
        if use.owner.name == "hal.tensor.barrier"
        else use.owner.name in ("hal.tensor.export", *_RETURNS)
        for use in tensor.uses
    )


def fix_shape(argument: Any, shape: tuple[int, ...], functions: Functions) -> None:
    """Make the sizes that are read from a buffer view, and its tensors' types, static."""
    for op, _ in list(final_uses(argument, functions)):
        if op.name == "hal.buffer_view.dim":
            size = ir.IntegerAttr.get(ir.IndexType.get(), shape[op.attributes["index"].value])
            place = ir.InsertionPoint(op)
            known = ir.Operation.create(
                "arith.constant", [size.type], [], {"value": size}, ip=place
            )
            op.result.replace_all_uses_with(known.result)
        elif op.name == "hal.tensor.import" and not op.result.type.has_static_shape:
            _import_statically(op, shape)


def _import_statically(op: Any, shape: tuple[int, ...]) -> None:
    old, place = op.result.type, ir.InsertionPoint(op)
    new = ir.RankedTensorType.get(shape, old.element_type)
    encoding = ir.RankedTensorType.get(shape, op.attributes["target_encoding"].value.element_type)
    kept = [x for x in op.operands if not isinstance(x.type, ir.IndexType)]
    attributes = {name: op.attributes[name] for name in op.attributes}
    attributes["target_encoding"] = ir.TypeAttr.get(encoding)
    # The second group of operands holds the dynamic sizes.
    source, _, *others = attributes["operandSegmentSizes"]
    attributes["operandSegmentSizes"] = ir.DenseI32ArrayAttr.get([source, 0, *others])
    static = ir.Operation.create(op.name, [new], kept, attributes, loc=op.location, ip=place)
    cast = ir.Operation.create("tensor.cast", [old], [static.result], ip=place)
    op.result.replace_all_uses_with(cast.result)
    op.erase()
