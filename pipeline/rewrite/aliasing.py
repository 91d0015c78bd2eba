"""Finds calls in which the tensor that a task updates is also another of its operands."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from iree.compiler import ir

from ..ir.values import CALLS, FUNCTIONS, find_ops, producer
from ..ir.work.interface import Interface, LeftToCompilerError

_VIEWS = (
    *("tensor.expand_shape", "tensor.collapse_shape", "tensor.reshape", "tensor.cast"),
    *("tensor.extract_slice", "tensor.bitcast", "flow.tensor.reshape", "flow.tensor.slice"),
)


class Aliasing:
    def __init__(self, module: Any) -> None:
        self._calls = defaultdict(list)
        for call in find_ops(module, lambda op: op.name in CALLS):
            self._calls[str(call.attributes["callee"])].append(call)

    def require_own_buffers(self, function: Any, interface: Interface) -> None:
        for call in self._callers(function):
            named = zip(interface.arguments, call.operands, strict=True)
            roots = {name: set(self._roots(operand)) for name, operand in named}
            for name in roots.keys() & interface.results.keys():
                if any(roots[name] & roots[other] for other in roots.keys() - {name}):
                    raise LeftToCompilerError("a call passes the tensor that it updates twice")

    def _callers(self, function: Any) -> list[Any]:
        return self._calls[str(ir.FlatSymbolRefAttr.get(function.attributes["sym_name"].value))]

    def _roots(self, value: Any) -> Iterator[Any]:
        """The values that this one may be a view of, in its own function or in its callers."""
        pending, seen = [value], set()
        while pending:
            value = pending.pop()
            while view := producer(value, *_VIEWS):
                value = view.operands[0]
            if value not in seen:
                seen.add(value)
                yield value
                if function := _function_of(value):
                    pending += [call.operands[value.arg_number] for call in self._callers(function)]


def _function_of(value: Any) -> Any:
    """The function that a value is an argument of, or None."""
    if not isinstance(value, ir.BlockArgument):
        return None
    owner = value.owner.owner.operation
    return owner if owner.name in FUNCTIONS and value.owner == owner.regions[0].blocks[0] else None
