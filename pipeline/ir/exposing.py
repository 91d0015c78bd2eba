"""Makes everything that a function does visible in results, so that it is checked as any other.

The function returns the arguments that it updates, and what its check ops compare. Its globals get
functions of their own, so that a timed call copies no state.
"""

from collections.abc import Sequence
from typing import Any

from iree.compiler import ir

from ..core.assets import render_mlir
from ..core.dtypes import ELEMENT_TYPES
from ..core.errors import UsageError
from ..core.tensors import READ_STATE, STATE_AFTER, WRITE_STATE
from .buffer_views import BUFFER_VIEW, returns_of
from .checks import Maker, replace_checks
from .effects import stored_globals
from .entry import AddedResult, EntryPoint
from .entry_points import declared_value, printed
from .modules import first_diagnostic, functions_of, open_module
from .positions import add_keeping_positions, may_hold_positions
from .values import add_barrier, called_from, find_ops


def expose(
    content: bytes, name: str, entry: EntryPoint, positions: Sequence[int], generic_form: bool
) -> tuple[bytes, list[AddedResult], bool]:
    """For a module after the input conversion. The added results follow those of `entry`.

    The last value says whether the module got a function that keeps its positions.
    """
    with open_module(content, name) as module:
        functions = functions_of(module)
        function = functions[entry.name]
        arguments = function.regions[0].blocks[0].arguments
        checks = replace_checks(module, function, called_from(function, functions))
        updated = [_always(arguments[index]) for index in entry.updated]
        _add_results(function, [*updated, *(make for _, make in checks)])
        state = _add_accessors(module, function, entry.state, name) if entry.state else []
        symbols = ir.SymbolTable(module.operation)
        variables = [symbols[each].attributes for each in entry.state]
        variables = [each for each in variables if may_hold_positions(each["type"].value)]
        if has_positions := bool(variables or positions):
            add_keeping_positions(module, functions, entry.name, variables, positions)
        try:
            module.operation.verify()
        except ir.MLIRError as error:
            cause = f"{name}{first_diagnostic(error)}"
            raise UsageError(f"@{entry.name} cannot be made to show its effects: {cause}") from None
        added = [*(result for result, _ in checks), *state]
        return printed(module, name, generic_form), added, has_positions


def _always(value: Any) -> Maker:
    return lambda _: value


def _add_results(function: Any, makers: Sequence[Maker]) -> None:
    attributes, old = function.attributes, function.attributes["function_type"].value
    types = old.results
    for end in returns_of(function) if makers else ():
        values, place = [*end.operands, *(make(end) for make in makers)], ir.InsertionPoint(end)
        # IREE wraps no tensors for a function that has this mark.
        if "iree.abi.stub" in attributes:
            values = [_exported(value, place) for value in values]
        ir.Operation.create(end.name, [], values, loc=end.location, ip=place)
        end.erase()
        types = [value.type for value in values]
    attributes["function_type"] = ir.TypeAttr.get(ir.FunctionType.get(old.inputs, types))
    untied = ir.IntegerAttr.get(ir.IndexType.get(), -1)
    for name, blank in (("res_attrs", ir.DictAttr.get({})), ("tied_operands", untied)):
        if name in attributes:
            attributes[name] = ir.ArrayAttr.get([*attributes[name], *[blank] * len(makers)])


def _exported(value: Any, place: Any) -> Any:
    if not isinstance(value.type, ir.RankedTensorType):
        return value
    attributes = {"source_encoding": ir.TypeAttr.get(value.type)}
    view = ir.Type.parse(BUFFER_VIEW)
    return ir.Operation.create("hal.tensor.export", [view], [value], attributes, ip=place).result


def _add_accessors(
    module: Any, function: Any, names: Sequence[str], file: str
) -> list[AddedResult]:
    symbols, state, results = ir.SymbolTable(module.operation), [], []
    for name in names:
        tensor = value_type = symbols[name].attributes["type"].value
        if isinstance(value_type, ir.IntegerType | ir.FloatType | ir.IndexType):
            scalar = ir.Type.parse("i64") if str(value_type) == "index" else value_type
            tensor = ir.RankedTensorType.get([], scalar)
        elif "initial_value" not in symbols[name].attributes:
            _start_as_zeros(symbols[name], module)
        symbol = ir.FlatSymbolRefAttr.get(name)
        if tensor == value_type:
            _await_global(function, symbol, tensor)
        state.append({"symbol": symbol, "type": str(value_type), "tensor": str(tensor)})
        label = f"the global {symbol}"
        results.append(AddedResult(label, declared_value(tensor, f"{file}: {label}")))
    function_type = function.attributes["function_type"].value
    text = render_mlir(
        "harness/state",
        dialect=function.name.partition(".")[0],
        function=ir.FlatSymbolRefAttr.get(function.attributes["sym_name"].value),
        inputs=function_type.inputs,
        results=function_type.results,
        state=state,
        read=READ_STATE,
        write=WRITE_STATE,
        after=STATE_AFTER,
    )
    snippet = ir.Module.parse(text)
    # The ops before these only declare what the module has.
    for accessor in list(snippet.body.operations)[len(names) + 1 :]:
        added = accessor.clone(ir.InsertionPoint(module.body))
    if "tied_operands" in function.attributes:
        call = added.regions[0].blocks[0].operations[0]
        call.attributes["tied_operands"] = function.attributes["tied_operands"]
    return results


def _await_global(function: Any, symbol: Any, tensor: Any) -> None:
    """IREE would return while it is still updating a global, and the time would leave that out."""
    for end in returns_of(function):
        with ir.InsertionPoint(end):
            value = ir.Operation.create("util.global.load", [tensor], [], {"global": symbol}).result
            add_barrier(value)


def _start_as_zeros(variable: Any, module: Any) -> None:
    """A global that nothing initialises has no buffer, so its first state could not be saved."""
    tensor = variable.attributes["type"].value
    initialisers = find_ops(module, lambda op: op.name == "util.initializer")
    functions = functions_of(module)
    at_load = [each for start in initialisers for each in called_from(start, functions)]
    is_set = variable.attributes["sym_name"].value in stored_globals(module, at_load)
    if not is_set and isinstance(tensor, ir.RankedTensorType) and tensor.has_static_shape:
        element = ELEMENT_TYPES[declared_value(tensor, "a global").dtype]
        zero = "(0.0, 0.0)" if element.part else element.zero_literal
        variable.attributes["initial_value"] = ir.Attribute.parse(f"dense<{zero}> : {tensor}")
