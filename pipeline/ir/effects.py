"""What a call of a function uses and changes, beside its arguments' values and its results."""

from collections.abc import Iterator, Sequence
from typing import Any

from iree.compiler import ir

from .buffer_views import BUFFER_VIEW, Functions, final_uses
from .values import attribute_of, find_ops

GLOBALS = ("util.global", "ml_program.global")
_STORES = ("util.global.store", "ml_program.global_store")
_NAMED = ("#flow.parameter.named<", "#stream.parameter.named<")
_READS = ("tensor.extract", "tensor.dim", "tensor.pad", "tensor.concat", "hal.buffer_view.dim")
_VIEWS = (
    *("hal.tensor.import", "tensor.cast", "tensor.collapse_shape", "tensor.expand_shape"),
    "tensor.extract_slice",
)


def is_check(op: Any) -> bool:
    return bool(op.name.startswith("check.expect_"))


def stored_globals(module: Any, functions: Sequence[Any]) -> tuple[str, ...]:
    """The globals that these functions may store to, in the module's order."""
    ops = [op for each in functions for op in find_ops(each, lambda x: "global" in x.name)]
    is_indirect = any(op.name == "util.global.store.indirect" for op in ops)
    names = {
        op.attributes["global"].value[-1]
        if not isinstance(op.attributes["global"], ir.FlatSymbolRefAttr)
        else op.attributes["global"].value
        for op in ops
        if op.name in _STORES or (is_indirect and op.name == "util.global.address")
    }
    mutable = (
        op.attributes["sym_name"].value
        for op in module.body.operations
        if op.operation.name in GLOBALS and "is_mutable" in op.attributes
    )
    return tuple(name for name in mutable if name in names)


def parameter_attributes(module: Any) -> Iterator[tuple[str, str, Any]]:
    """The scope, the key and the type of each named parameter."""
    for op in find_ops(module, lambda x: x.name in GLOBALS or x.name.endswith("constant")):
        for value in (attribute_of(op, x) for x in ("initial_value", "value")):
            # The attribute has no class in the bindings. Those that have one may be long to print.
            if type(value) is ir.Attribute and (text := str(value)).startswith(_NAMED):
                # MLIR prints a quote in a string as a number, so these all delimit one.
                parts = text.split('"')
                names = (parts[1], parts[3]) if parts[2] == "::" else ("", parts[1])
                scope, key = (ir.Attribute.parse(f'"{name}"').value for name in names)
                yield scope, key, value.type


def overwritable_inputs(function: Any, functions: Functions) -> tuple[int, ...]:
    """The tensor arguments that are not known to be only read.

    IREE computes in place in an op's `outs` or an insertion's destination, even in an argument.
    """
    arguments = function.regions[0].blocks[0].arguments
    tensors = [
        x for x in arguments if isinstance(x.type, ir.ShapedType) or str(x.type) == BUFFER_VIEW
    ]
    return tuple(
        index for index, value in enumerate(tensors) if not _is_only_read(value, functions)
    )


def _is_only_read(value: Any, functions: Functions) -> bool:
    def reads(op: Any, place: int) -> bool:
        if op.name in _VIEWS:
            return _is_only_read(op.result, functions)
        if op.name.startswith(("linalg.", "iree_linalg_ext.")):
            return place < len(op.operands) - len(op.results) and op.name != "linalg.yield"
        return op.name in _READS or (op.name == "tensor.insert_slice" and place == 0)

    return all(reads(*use) for use in final_uses(value, functions))
