"""Finds the values that are the same in every call, and computes them when the module loads."""

import itertools
from collections.abc import Hashable, Sequence
from typing import Any, cast

from iree.compiler import ir

from .values import CALLS, find_ops

# None of these ops has an effect, or reads anything but its operands.
_PURE = ("arith.", "math.", "linalg.", "tensor.", "flow.tensor.bitcast", "flow.tensor.reshape")
_CONSTANTS = ("flow.tensor.constant", "util.global.load", "iree_tensor_ext.bitcast")
_MAX_OPS = 64


def enclosing_module(op: Any) -> Any:
    while op.name != "builtin.module":
        op = op.parent
    return op


def is_immutable(load: Any) -> bool:
    declaration = ir.SymbolTable(enclosing_module(load))[load.attributes["global"].value]
    return "is_mutable" not in declaration.attributes


def _inputs(op: Any) -> list[Any]:
    """Its operands, and the values from outside that its regions use."""
    inner = find_ops(op, lambda each: each != op)
    own = {result for each in inner for result in each.results}
    own |= {x for each in (op, *inner) for y in each.regions for z in y.blocks for x in z.arguments}
    return [x for each in (op, *inner) for x in each.operands if x not in own]


def _ops_computing(values: Sequence[Any]) -> list[Any] | None:
    """In an order in which they can run, or None if a value depends on the call."""
    done: dict[Any, None] = {}

    def visit(value: Any, depth: int) -> bool:
        op = value.owner.operation if isinstance(value, ir.OpResult) else None
        if op is None or not op.name.startswith((*_PURE, *_CONSTANTS)) or depth > _MAX_OPS:
            return False
        if op.name == "util.global.load" and not is_immutable(op):
            return False
        is_found = op in done or all(visit(each, depth + 1) for each in _inputs(op))
        done[op] = None
        return is_found and len(done) <= _MAX_OPS

    return [*done] if all(visit(value, 0) for value in values) else None


def is_constant(value: Any) -> bool:
    if _ops_computing([value]) is None:
        return False
    # What an initializer runs could come before the initializer that computes the value.
    scope = user = value.owner.operation
    while scope.name not in ("builtin.module", "util.initializer"):
        scope = scope.parent
    others = (
        x for x in enclosing_module(user).regions[0].blocks[0] if x.name == "util.initializer"
    )
    calls = (find_ops(each, lambda op: op.name in CALLS) for each in others)
    return scope.name == "builtin.module" and not any(calls)


def identity_of(value: Any) -> Hashable:
    """Equal for constants that are computed in the same way, even in different functions."""
    op = value.owner.operation
    if op.regions:
        return cast(Hashable, value)
    attributes = (*((name, op.attributes[name]) for name in op.attributes),)
    return op.name, value.type, value.result_number, attributes, *map(identity_of, op.operands)


def compute_at_load(op: Any) -> Any:
    """Move an op of constant operands into an initializer. Returns the load of its result."""
    scope, kind = enclosing_module(op), op.result.type
    table, block = ir.SymbolTable(scope), scope.regions[0].blocks[0]
    name = next(x for i in itertools.count() if (x := f"ukbench_packed_{i}") not in table)
    # Without the barrier, IREE would run the op as it compiles, which fails for another CPU's code.
    declarations = ir.Module.parse(f"""
        util.global private @{name} : {kind}
        util.initializer {{
          %value = tensor.empty() : {kind}
          %kept = util.optimization_barrier %value : {kind}
          util.global.store %kept, @{name} : {kind}
          util.return
        }}
        util.func private @load() -> {kind} {{
          %value = util.global.load immutable @{name} : {kind}
          util.return %value : {kind}
        }}""")
    declaration, initializer, function = declarations.body.operations
    declaration.clone(ir.InsertionPoint.at_block_begin(block))
    initializer = initializer.clone(ir.InsertionPoint(block))
    *_, stand_in, barrier, _, _ = initializer.regions[0].blocks[0].operations
    copies: dict[Any, Any] = {}
    for each in [*(_ops_computing(_inputs(op)) or ()), op]:
        copy = each.clone(ir.InsertionPoint(barrier))
        for inner in find_ops(copy, lambda _: True):
            for index, operand in enumerate(inner.operands):
                inner.operands[index] = copies.get(operand, operand)
        copies |= zip(each.results, copy.results, strict=True)
    barrier.operands[0] = copies[op.result]
    stand_in.erase()
    load = function.regions[0].blocks[0].operations[0].clone(ir.InsertionPoint(op))
    op.result.replace_all_uses_with(load.result)
    op.erase()
    return load.result
