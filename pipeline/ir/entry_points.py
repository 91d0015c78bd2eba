"""Finds the function of a user's module that a case runs, and cuts the module down to it."""

import contextlib
import json
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from iree.compiler import ir

from ..core.dtypes import ELEMENT_TYPES
from ..core.errors import UsageError
from .entry import DeclaredValue, EntryPoint
from .modules import first_diagnostic, functions_of, is_public, open_module, run_passes

Shapes = Sequence[tuple[int, ...] | None]

_SCALARS = ("i1", "i8", "i16", "i32", "i64", "index", "f32")
# The torch dialect has no bindings here, so its types can only be printed.
_TORCH_TENSOR = re.compile(r"!torch\.vtensor<\[([0-9?,]*)\],(\w+)>")


def read_entry(content: bytes, name: str, wanted: str | None) -> EntryPoint:
    with open_module(content, name) as module:
        public = {key: op for key, op in functions_of(module).items() if is_public(op)}
        chosen = _choose(list(public), wanted, name)
        function = public[chosen]
        marks = function.attributes.get("arg_attrs")
        arguments = []
        for index, value in enumerate(function.regions[0].blocks[0].arguments):
            declared = _declared_value(
                value.type, f"{name}: argument {index} of @{chosen}", _SCALARS
            )
            is_storage = marks is not None and "iree.abi.output" in marks[index]
            stores = marks[index]["iree.abi.output"].value if marks and is_storage else None
            arguments.append(
                replace(declared, stores=stores, is_used=any(True for _ in value.uses))
            )
        results = [
            _declared_value(each, f"{name}: result {index} of @{chosen}", ())
            for index, each in enumerate(function.attributes["function_type"].value.results)
        ]
    if not results:
        raise UsageError(f"{name}: @{chosen} returns nothing, so there is nothing to check")
    return EntryPoint(chosen, tuple(arguments), tuple(results), len(public) == 1)


def _choose(public: list[str], wanted: str | None, name: str) -> str:
    listed = ", ".join(public)
    if not public:
        raise UsageError(f"{name} has no public function")
    if wanted is None and len(public) > 1 and "main" not in public:
        raise UsageError(f"{name} has several functions; choose one with --function: {listed}")
    if wanted is not None and wanted not in public:
        raise UsageError(f"{name} has no public function {wanted!r}; it has: {listed}")
    return wanted or ("main" if "main" in public else public[0])


def _declared_value(value_type: Any, place: str, scalars: Sequence[str]) -> DeclaredValue:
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
    else:
        others = f" or a scalar of {', '.join(scalars)}" if scalars else ""
        raise UsageError(f"{place} is {mlir_type}, but must be a ranked tensor{others}")
    dtype = re.sub("^si", "i", dtype)
    if dtype not in ELEMENT_TYPES:
        raise UsageError(f"{place} is {mlir_type}; elements may be {', '.join(ELEMENT_TYPES)}")
    if 0 in shape:
        raise UsageError(f"{place} is {mlir_type}, which is empty")
    return DeclaredValue(mlir_type, dtype, tuple(shape))


def isolate(content: bytes, name: str, function: str, shapes: Shapes, generic_form: bool) -> bytes:
    """Drop the other public functions, and specialise this one to `shapes` if any are given.

    Locations still point into the user's file.
    """
    with open_module(content, name) as module:
        for key, op in functions_of(module).items():
            if key != function:
                op.attributes["sym_visibility"] = ir.StringAttr.get("private")
        if shapes:
            specialise(module, name, function, shapes)
        run_passes(module, "symbol-dce")
        return _printed(module, name, generic_form)


def unmark_storage(content: bytes, name: str, function: str, generic_form: bool) -> bytes:
    """Remove iree.abi.output, so that each result gets a new buffer instead of its argument."""
    with open_module(content, name) as module:
        del functions_of(module)[function].attributes["arg_attrs"]
        return _printed(module, name, generic_form)


def _printed(module: Any, name: str, generic_form: bool) -> bytes:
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
        if isinstance(old, ir.RankedTensorType) and not old.has_static_shape:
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
