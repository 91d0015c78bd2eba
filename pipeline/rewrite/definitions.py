"""Checks that a marked function still computes what the kernel that it names does."""

from typing import Any

from iree.compiler import ir

from ..ir.matching.task import is_task
from ..ir.modules import run_passes
from ..ir.values import find_ops
from ..ir.work.interface import Kernel, LeftToCompilerError


def require_definition(function: Any, kernel: Kernel) -> None:
    """Names, comments, locations and whatever canonicalisation removes make no difference."""
    definition = ir.Module.parse(kernel.definition_mlir() or "")
    defined = find_ops(definition, is_task)
    if not defined or not any(_body(function, x) == _body(defined[0], x) for x in (False, True)):
        raise LeftToCompilerError("its body is not the one that the ukernel it names computes")


def _body(function: Any, canonical: bool) -> list[str] | None:
    module = ir.Module.create()
    copy = function.clone(ir.InsertionPoint(module.body))
    try:
        if canonical:
            run_passes(module, "canonicalize,cse")
    except ir.MLIRError:
        # It refers to a symbol of its own module, which no definition does.
        return None
    text = copy.operation.get_asm(print_generic_op_form=True, use_local_scope=True)
    # The first and the last line hold the function's name and attributes.
    return str(text).strip().splitlines()[1:-1]
