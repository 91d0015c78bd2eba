"""Finds the function of a user's module that a case runs, and cuts the module down to it."""

import contextlib
import json
import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from iree.compiler import ir

from ..core.dtypes import ELEMENT_TYPES
from ..core.errors import UsageError
from ..core.tensors import TensorType
from .buffer_views import (
    BUFFER_VIEW,
    Functions,
    argument_type,
    final_uses,
    fix_shape,
    is_only_written,
    result_type,
)
from .effects import is_check, parameter_attributes, stored_globals
from .entry import BUFFER, DeclaredValue, EntryPoint, NamedParameter
from .modules import first_diagnostic, functions_of, is_public, open_module, run_passes
from .values import called_from, find_ops, storage_marks

Shapes = Sequence[tuple[int, ...] | None]

_SCALARS = ("i1", "i8", "i16", "i32", "i64", "index", "f32")
# The torch dialect has no bindings here, so its types can only be printed.
_TORCH_TENSOR = re.compile(r"!torch\.v?tensor<\[([0-9?,]*)\],([\w<>]+)>")


def read_entry(content: bytes, name: str, wanted: str | None) -> EntryPoint:
    with open_module(content, name) as module:
        functions = functions_of(module)
        public = [key for key, op in functions.items() if is_public(op)]
        # IREE gives a function of the torch dialect a twin that takes fences.
        public = [key for key in public if key.removesuffix("$async") not in {*public} - {key}]
        chosen = _choose(public, wanted, name)
        function, reached = functions[chosen], called_from(functions[chosen], functions)
        values = list(function.regions[0].blocks[0].arguments)
        arguments = [
            _argument(function, index, functions, f"{name}: argument {index} of @{chosen}")
            for index in range(len(values))
        ]
        results = [
            _result(function, index, functions, f"{name}: result {index} of @{chosen}")
            for index in range(len(function.attributes["function_type"].value.results))
        ]
        updated = [index for index, value in enumerate(values) if _is_updated(value, functions)]
        entry = EntryPoint(
            chosen,
            tuple(arguments),
            (*results, *(arguments[index] for index in updated)),
            is_alone=len(public) == 1,
            updated=tuple(updated),
            state=stored_globals(module, reached),
            has_checks=any(find_ops(each, is_check) for each in reached),
            parameters=_named_parameters(module, name),
        )
    if not (entry.results or entry.state or entry.has_checks):
        raise UsageError(
            f"{name}: @{chosen} returns nothing, changes no argument or global and has no "
            "check.expect_* op, so there is nothing to check"
        )
    return entry


def _argument(function: Any, index: int, functions: Functions, place: str) -> DeclaredValue:
    value = function.regions[0].blocks[0].arguments[index]
    value_type, is_used = value.type, any(True for _ in value.uses)
    stores = storage_marks(function).get(index)
    if str(value_type) == BUFFER and stores is not None and not is_used:
        result = _result(function, stores, functions, place)
        return replace(result, mlir_type=BUFFER, stores=stores, is_used=False)
    if str(value_type) == BUFFER_VIEW:
        value_type = argument_type(value, functions) or value_type
        if not any(final_uses(value, functions)):
            # Any tensor will do for a view that nothing looks at.
            value_type = ir.RankedTensorType.get([], ir.F32Type.get())
    return replace(declared_value(value_type, place, _SCALARS), stores=stores, is_used=is_used)


def _result(function: Any, index: int, functions: Functions, place: str) -> DeclaredValue:
    value_type = function.attributes["function_type"].value.results[index]
    if str(value_type) == BUFFER_VIEW:
        value_type = result_type(function, index, functions) or value_type
    return declared_value(value_type, place)


def _is_updated(argument: Any, functions: Functions) -> bool:
    if str(argument.type) == BUFFER_VIEW:
        return is_only_written(argument, functions)
    return any(use.owner.name == "torch.overwrite.tensor.contents" for use in argument.uses)


def _named_parameters(module: Any, name: str) -> tuple[NamedParameter, ...]:
    found: dict[tuple[str, str], NamedParameter] = {}
    for scope, key, value_type in parameter_attributes(module):
        declared = declared_value(value_type, f"{name}: the parameter {key!r}", ELEMENT_TYPES)
        tensor = TensorType(tuple(side or 0 for side in declared.shape or ()), declared.dtype)
        found.setdefault((scope, key), NamedParameter(scope, key, tensor))
    return tuple(found.values())


def _choose(public: list[str], wanted: str | None, name: str) -> str:
    listed = ", ".join(public)
    if not public:
        raise UsageError(f"{name} has no public function")
    if wanted is None and len(public) > 1 and "main" not in public:
        raise UsageError(f"{name} has several functions; choose one with --function: {listed}")
    if wanted is not None and wanted not in public:
        raise UsageError(f"{name} has no public function {wanted!r}; it has: {listed}")
    return wanted or ("main" if "main" in public else public[0])


def declared_value(value_type: Any, place: str, scalars: Collection[str] = ()) -> DeclaredValue:
    mlir_type = str(value_type)
    shape: list[int | None]
    if mlir_type in scalars:
        return DeclaredValue(mlir_type, mlir_type, None)
    if found := _TORCH_TENSOR.fullmatch(mlir_type):
        shape = [None if side == "?" else int(side) for side in found[1].split(",") if side]
        dtype = found[2]
    elif isinstance(value_type, ir.RankedTensorType) and value_type.encoding is None:
        shape = [None if side < 0 else side for side in value_type.shape]
        dtype = str(value_type.element_type)
    elif mlir_type == BUFFER_VIEW:
        raise UsageError(f"{place} is {mlir_type}, and no hal.tensor op tells its shape and type")
    else:
        others = f" or a scalar of {', '.join(scalars)}" if scalars else ""
        raise UsageError(f"{place} is {mlir_type}, but must be a ranked tensor{others}")
    dtype = re.sub("^si", "i", dtype)
    if dtype not in ELEMENT_TYPES:
        raise UsageError(f"{place} is {mlir_type}; elements may be {', '.join(ELEMENT_TYPES)}")
    return DeclaredValue(mlir_type, dtype, tuple(shape))


def isolate(content: bytes, name: str, function: str, shapes: Shapes, generic_form: bool) -> bytes:
    """Drop the other public functions, and specialise this one to `shapes` if any are given.

    Locations still point into the user's file.
    """
    with open_module(content, name) as module:
        for key, op in functions_of(module).items():
            if key != function:
                op.attributes["sym_visibility"] = ir.StringAttr.get("private")
        _type_storage(functions_of(module)[function])
        if shapes:
            specialise(module, name, function, shapes)
        run_passes(module, "symbol-dce")
        return printed(module, name, generic_form)


def _type_storage(function: Any) -> None:
    """A result's storage may be a bare buffer. As the result's tensor it is passed as any other."""
    arguments, attributes = function.regions[0].blocks[0].arguments, function.attributes
    results = attributes["function_type"].value.results
    for index, result in storage_marks(function).items():
        if str(arguments[index].type) == BUFFER:
            arguments[index].set_type(results[result])
    new_type = ir.FunctionType.get([value.type for value in arguments], results)
    attributes["function_type"] = ir.TypeAttr.get(new_type)


def unmark_storage(content: bytes, name: str, function: str, generic_form: bool) -> bytes:
    """Remove iree.abi.output, so that each result gets a new buffer instead of its argument."""
    with open_module(content, name) as module:
        del functions_of(module)[function].attributes["arg_attrs"]
        return printed(module, name, generic_form)


def printed(module: Any, name: str, generic_form: bool) -> bytes:
    text = module.operation.get_asm(enable_debug_info=True, print_generic_op_form=generic_form)
    safe_name = re.sub(r"[^\w./-]", "_", name, flags=re.ASCII)
    return str(text).replace('loc("-":', f"loc({json.dumps(safe_name)}:").encode()


def specialise(module: Any, file: str, name: str, shapes: Shapes) -> None:
    """Give a function's dynamic tensors these shapes, and spread them through its body."""
    # If inlining fails, the module is kept as it is, and the compiler reports any error.
    with contextlib.suppress(ir.MLIRError):
        run_passes(module, "inline")
    function = functions_of(module)[name]
    block = function.regions[0].blocks[0]
    for value, shape in zip(block.arguments, shapes, strict=True):
        old = value.type
        if str(old) == BUFFER_VIEW and shape is not None:
            fix_shape(value, shape, functions_of(module))
        elif isinstance(old, ir.RankedTensorType) and not old.has_static_shape:
            value.set_type(ir.RankedTensorType.get(shape, old.element_type))
            place = ir.InsertionPoint.at_block_begin(block)
            cast = ir.Operation.create("tensor.cast", [old], [value], ip=place)
            value.replace_all_uses_except(cast.result, cast)
    results = function.attributes["function_type"].value.results
    new_type = ir.FunctionType.get([value.type for value in block.arguments], results)
    function.attributes["function_type"] = ir.TypeAttr.get(new_type)
    try:
        run_passes(module, "canonicalize,resolve-ranked-shaped-type-result-dims,canonicalize")
    except ir.MLIRError as error:
        # At run time nothing would stop the reads past a buffer's end.
        raise UsageError(
            f"the sizes do not fit each other: {file}{first_diagnostic(error)}"
        ) from None
