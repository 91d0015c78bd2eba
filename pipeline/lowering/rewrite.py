"""Replaces each contraction that a target has a ukernel for with a dispatch of it."""

import itertools
from collections.abc import Callable
from typing import Any, TypeVar

from iree.compiler import ir

from .contraction import Contraction, Kernel, LeftToCompilerError
from .matching import describe, find_contractions
from .modules import line_suffix, parse_module

K = TypeVar("K", bound=Kernel)


def rewrite(
    content: bytes, choose: Callable[[Contraction], K], generic_form: bool
) -> tuple[str, dict[str, K], list[str]]:
    """Return the new module, its kernels by symbol, and why each other contraction was left."""
    symbols: dict[tuple[Any, K], str] = {}
    left = []
    with ir.Context(), ir.Location.unknown():
        module = parse_module(content, "source.mlir")
        for op in find_contractions(module):
            try:
                kernel = choose(describe(op))
            except LeftToCompilerError as reason:
                left.append(f"{op.name} (source.mlir{line_suffix(op.location)}): {reason}")
                continue
            scope = _enclosing_module(op)
            is_new = (scope, kernel) not in symbols
            if is_new:
                symbols[scope, kernel] = _free_symbol(kernel.name, scope, set(symbols.values()))
            wrapper = ir.Module.parse(kernel.dispatch_mlir(symbols[scope, kernel]))
            executable, call = wrapper.body.operations
            if is_new:
                executable.clone(ir.InsertionPoint.at_block_begin(scope.regions[0].blocks[0]))
            _replace(op, call.regions[0].blocks[0].operations[0], kernel.contraction.swapped)
        module.operation.verify()
        text = module.operation.get_asm(print_generic_op_form=generic_form)
    return text, {symbol: kernel for (_, kernel), symbol in symbols.items()}, left


def _enclosing_module(op: Any) -> Any:
    while op.name != "builtin.module":
        op = op.parent
    return op


def _free_symbol(name: str, scope: Any, taken: set[str]) -> str:
    table = ir.SymbolTable(scope)
    candidates = itertools.chain([name], (f"{name}_{index}" for index in itertools.count(2)))
    return next(
        each for each in candidates if each not in taken and f"{each}_executable" not in table
    )


def _replace(op: Any, template: Any, swapped: bool) -> None:
    a, b, c = op.operands
    dispatch = template.clone(ir.InsertionPoint(op))
    operands = [b, a, c] if swapped else [a, b, c]
    for index in range(len(dispatch.operands)):
        dispatch.operands[index] = operands[index]
    op.results[0].replace_all_uses_with(dispatch.results[0])
    op.erase()
