"""The two ways things go wrong: bad input stops a command, a failure costs one row."""

import difflib
from collections.abc import Mapping
from typing import Literal, TypeVar

T = TypeVar("T")

Status = Literal[
    "ok",
    "wrong",
    "compile-error",
    "run-error",
    "timeout",
    "compiled",
    "unsupported",
    "unavailable",
    "known-failure",
]


class UsageError(Exception):
    """Bad usage or bad input. The message names the place and the cause."""


class RowError(Exception):
    """One row cannot go on. The others are not affected."""

    def __init__(self, status: Status, message: str, log: str = "") -> None:
        super().__init__(status, message, log)
        # All that a tool printed, where no row's folder holds it yet.
        self.log = log
        self.status: Status = status
        self.message = message

    def __str__(self) -> str:
        return self.message


def look_up(
    kind: str, given: object, table: Mapping[str, T], aliases: Mapping[str, str] | None = None
) -> T:
    """Find a name or its alias, in any letter case and with `-` or `_`."""

    def fold(name: object) -> str:
        return str(name).strip().lower().replace("-", "_")

    if isinstance(given, str) and given in table:
        return table[given]
    names = {fold(alias): name for alias, name in (aliases or {}).items() if name in table}
    names |= {fold(name): name for name in table}
    if fold(given) in names:
        return table[names[fold(given)]]
    close = difflib.get_close_matches(fold(given), names, n=1, cutoff=0.6)
    suggestion = f" Did you mean {names[close[0]]!r}?" if close else ""
    valid = ", ".join(table) or "none"
    raise UsageError(f"unknown {kind} {given!r:.200}.{suggestion} Valid: {valid}")
