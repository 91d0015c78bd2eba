"""The handlers of ops and of library routines. Each reads its op once, and returns what runs it."""

import re
from collections.abc import Callable
from typing import Any

from .errors import FaultError, UnmodelledError
from .parsing import Op

# Takes the core and the operands' values. It returns the result, or a sequence of several.
Action = Callable[..., Any]
# Takes the op, and the groups of its pattern.
Handler = Callable[..., Action]

_C_TYPES = {"float": "f32", "half": "f16", "bfloat16_t": "bf16", "bool": "i1"}
_C_TYPES |= {f"int{bits}_t": f"i{bits}" for bits in (8, 16, 32, 64)}
_HANDLERS: list[tuple[re.Pattern[str], Handler]] = []


def handles(pattern: str) -> Callable[[Handler], Handler]:
    """The pattern is for an op's name, or for `@` and a routine's."""

    def register(handler: Handler) -> Handler:
        _HANDLERS.append((re.compile(pattern), handler))
        return handler

    return register


def action_of(op: Op) -> Action:
    name = f"@{op.callee}" if op.name == "func.call" else op.name
    for pattern, handler in _HANDLERS:
        if parts := pattern.fullmatch(name):
            return _mistyped(op, name) or handler(op, *parts.groups())
    raise UnmodelledError(name.lstrip("@"))


def _mistyped(op: Op, name: str) -> Action | None:
    """A routine takes its operands to be of the types in its name, whatever the IR declares."""
    named = re.findall(rf"_({'|'.join(_C_TYPES)})(?=_|$)", name) if name[0] == "@" else []
    absent = [x for x in named if not re.search(rf"(?<!b){_C_TYPES[x]}\b", op.operand_types)]

    def fail(*_: object) -> None:
        raise FaultError(f"none of its operands is {_C_TYPES[absent[0]]}")

    return fail if absent else None


def require_mode(op: Op, holds: object) -> None:
    if not holds:
        raise UnmodelledError(f"this mode of {op}")
