"""Keeps a position in a cache where it is, for IREE's benchmark tool, which resets nothing."""

import math
from collections.abc import Sequence
from typing import Any

from iree.compiler import ir

from ..core.assets import render_mlir
from ..core.tensors import KEEPING_POSITIONS
from .buffer_views import BUFFER_VIEW, Functions, aliases_of, argument_type
from .values import add_barrier, find_ops, storage_marks

# A larger tensor of integers is data, such as a quantised cache, and a copy would show in the time.
_MAX_POSITIONS = 4096


def may_hold_positions(value_type: Any) -> bool:
    element, count = value_type, 1
    if isinstance(value_type, ir.RankedTensorType):
        element = value_type.element_type
        count = math.prod(max(side, 1) for side in value_type.shape)
    return isinstance(element, ir.IntegerType | ir.IndexType) and count <= _MAX_POSITIONS


def position_arguments(module: Any, function: Any, functions: Functions) -> tuple[int, ...]:
    """The arguments that a call may move on, and that the next call may index with."""
    marks = storage_marks(function)

    def is_position(index: int, value: Any) -> bool:
        if str(value.type) == BUFFER_VIEW:
            is_written = bool(aliases_of(value, functions))
            return is_written and may_hold_positions(argument_type(value, functions))
        return index in marks and any(True for _ in value.uses) and may_hold_positions(value.type)

    arguments = function.regions[0].blocks[0].arguments
    found = tuple(index for index, value in enumerate(arguments) if is_position(index, value))
    return found if found and find_ops(module, _indexes_by_data) else ()


def _indexes_by_data(op: Any) -> bool:
    if op.name.startswith("arith.index_cast"):
        return isinstance(op.result.type, ir.IndexType)
    return bool(op.name.endswith((".gather", ".scatter")))


def add_keeping_positions(
    module: Any, functions: Functions, name: str, variables: Sequence[Any], kept: Sequence[int]
) -> None:
    """Add a function that calls this one, and leaves these globals and arguments as they were."""
    function = functions[name]
    dialect, own = function.name.partition(".")[0], function.attributes
    kind = own["function_type"].value
    wrapper = ir.Operation.create(
        function.name,
        attributes=_attributes(own, kept),
        regions=1,
        ip=ir.InsertionPoint(module.body),
    )
    block = wrapper.regions[0].blocks.append(*kind.inputs)
    callee = {"callee": ir.FlatSymbolRefAttr.get(name)}
    callee |= {key: own[key] for key in own if key == "tied_operands"}
    with ir.InsertionPoint(block):
        symbols = [{"global": ir.FlatSymbolRefAttr.get(x["sym_name"].value)} for x in variables]
        loads = (
            ir.Operation.create("util.global.load", [x["type"].value], [], symbol).result
            for x, symbol in zip(variables, symbols, strict=True)
        )
        # IREE drops a store of the loaded value, whatever was stored in between.
        saved = [*map(add_barrier, loads)]
        operands, declared = [*block.arguments], function.regions[0].blocks[0].arguments
        for index in kept:
            if str(operands[index].type) == BUFFER_VIEW:
                tensor = argument_type(declared[index], functions)
                operands[index] = _copied(module, operands[index], tensor)
        call = ir.Operation.create(f"{dialect}.call", kind.results, operands, callee)
        for value, symbol in zip(saved, symbols, strict=True):
            ir.Operation.create("util.global.store", [], [value], symbol)
        ir.Operation.create(f"{dialect}.return", [], [*call.results])


def _attributes(own: Any, kept: Sequence[int]) -> dict[str, Any]:
    """The function's own, so that it is called in the same way, but no result replaces `kept`."""
    attributes = {key: own[key] for key in own}
    attributes["sym_name"] = ir.StringAttr.get(KEEPING_POSITIONS)
    if "arg_attrs" in own:
        marks = [ir.DictAttr.get({}) if i in kept else x for i, x in enumerate(own["arg_attrs"])]
        attributes["arg_attrs"] = ir.ArrayAttr.get(marks)
    return attributes


def _copied(module: Any, view: Any, tensor: Any) -> Any:
    name = f"ukbench_copy_{view.arg_number}"
    dynamic = [axis for axis, side in enumerate(tensor.shape) if side < 0]
    element = ir.IntegerType.get_signless(tensor.element_type.width)
    signless = ir.RankedTensorType.get(tensor.shape, element)
    text = render_mlir("harness/copy", name=name, tensor=tensor, signless=signless, dynamic=dynamic)
    snippet = ir.Module.parse(text)
    snippet.body.operations[0].clone(ir.InsertionPoint(module.body))
    callee = {"callee": ir.FlatSymbolRefAttr.get(name)}
    return ir.Operation.create("util.call", [view.type], [view], callee).result
