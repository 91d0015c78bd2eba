"""Parses MLIR, and reads what a module's entry point takes and gives."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from iree.compiler import ir, passmanager

from ..core.errors import UsageError
from ..core.tensors import Outputs, Signature
from .values import FUNCTIONS, find_ops, storage_marks

_MISSING_PROPERTY = "properties dictionary is missing required attribute: "


@dataclass(frozen=True)
class _Function:
    arguments: list[str]
    results: list[str]
    # For each argument, the result that it is the storage of.
    stores: list[int | None]


def parse_module(content: bytes, name: str) -> Any:
    """Parse text or bytecode, in the current context."""
    try:
        return ir.Module.parse(content)
    except ir.MLIRError as error:
        raise UsageError(f"{name}{first_diagnostic(error)}") from None


@contextlib.contextmanager
def open_module(content: bytes, name: str) -> Iterator[Any]:
    """A user's module, which may hold dialects that only their own compiler knows."""
    with ir.Context() as context, ir.Location.unknown():
        context.allow_unregistered_dialects = True
        yield parse_module(content, name)


def first_diagnostic(error: Any) -> str:
    """The first error as `:LINE: message`, to follow a file's name."""
    diagnostic = error.error_diagnostics[0]
    message = str(diagnostic.message)
    _, is_old_spelling, name = message.partition(_MISSING_PROPERTY)
    if is_old_spelling:
        message += f". Since IREE 3.14 it is written <{{{name} = ...}}>, not {{{name} = ...}}"
    return f"{line_suffix(diagnostic.location)}: {message}"


def line_suffix(location: Any) -> str:
    # A diagnostic's location arrives as the base class.
    location = ir.Location.from_attr(location.attr)
    return f":{location.start_line}" if isinstance(location, ir.FileLineColLoc) else ""


def functions_of(module: Any) -> dict[str, Any]:
    """The module's functions that have a body, by name."""
    return {
        op.attributes["sym_name"].value: op.operation
        for op in module.body.operations
        if op.operation.name in FUNCTIONS and op.regions[0].blocks
    }


def is_public(function: Any) -> bool:
    attributes = function.attributes
    return "sym_visibility" not in attributes or attributes["sym_visibility"].value == "public"


def run_passes(module: Any, passes: str) -> None:
    passmanager.PassManager.parse(f"builtin.module({passes})").run(module.operation)


def match_entry_point(content: bytes, name: str, wanted: Signature) -> Outputs:
    """Check that `main` fits a case, and say who owns its results."""
    with open_module(content, name) as module:
        found = _read_main(module, name)
    inputs, results = [*map(str, wanted.inputs)], [*map(str, wanted.results)]
    inputs = [x for index, x in enumerate(inputs) if index not in wanted.constants]
    plain: list[int | None] = [None] * len(inputs)
    if found == _Function(inputs, results, plain):
        return "allocated"
    updated = {index: result for result, index in wanted.updates.items()}
    stored = wanted.stored_results
    stores = [*map(updated.get, range(len(inputs))), *stored]
    if found == _Function([*inputs, *(results[index] for index in stored)], results, stores):
        return "caller-owned"
    raise UsageError(
        f"{name}: main is ({', '.join(found.arguments)}) -> {', '.join(found.results)}, but the "
        f"case needs ({', '.join(inputs)}) -> {', '.join(results)}. Storage for the results may "
        "follow the inputs, marked {iree.abi.output = 0 : index}"
        + ("; an input that is updated in place has that mark itself" if updated else "")
    )


def _read_main(module: Any, name: str) -> _Function:
    functions = functions_of(module)
    if "main" not in functions:
        raise UsageError(f"{name} has no function @main; it has: {', '.join(functions) or 'none'}")
    function_type = functions["main"].attributes["function_type"].value
    stores = [*map(storage_marks(functions["main"]).get, range(len(function_type.inputs)))]
    results = [*map(str, function_type.results)]
    arguments = [*map(str, function_type.inputs)]
    return _Function(arguments, results, stores)


def computes_in_f64(module: Any) -> bool:
    """Whether an op has an f64 result. Constants do not count, since front ends narrow those."""
    makers = find_ops(module, lambda op: any("f64" in str(each.type) for each in op.results))
    return any(not op.name.endswith(".constant") for op in makers)


def needs_f64(content: bytes, name: str) -> bool:
    with open_module(content, name) as module:
        if not len(module.body.operations):
            raise UsageError(f"{name} holds nothing to compile")
        types = (str(each.attributes["function_type"]) for each in functions_of(module).values())
        return any("f64" in each for each in types) or computes_in_f64(module)
