"""The handlers of ops and of library routines. Each reads its op once, and returns what runs it."""

import re
from collections.abc import Callable
from typing import Any

from .errors import UnmodelledError
from .parsing import Op

# Takes the core and the operands' values. It returns the result, or a sequence of several.
Action = Callable[..., Any]
# Takes the op, and the groups of its pattern.
Handler = Callable[..., Action]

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
            return handler(op, *parts.groups())
    raise UnmodelledError(name.lstrip("@"))


def require_mode(op: Op, holds: object) -> None:
    if not holds:
        raise UnmodelledError(f"this mode of {op}")
