"""Refuses TOML that is nested so deeply that a parser would take minutes, or overflow its stack."""

import re
from pathlib import Path

from ..core.errors import UsageError

# About twice what the deepest matrix needs.
MAX_DEPTH = 16
# A string that is never closed still matches, so that no character is looked at twice.
_TOKENS = re.compile(
    r"""
      "{3} (?: [^"\\] | \\. | "(?!"{2}) )*+ "{0,5}
    | '{3} (?: [^'] | '(?!'{2}) )*+ '{0,5}
    | " (?: [^"\\\n] | \\. )*+ "?
    | ' [^'\n]*+ '?
    | \# [^\n]*+
    | (?P<open> [\[{] ) | (?P<close> [\]}] ) | (?P<dot> \. ) | (?P<end> [=,\n] )
    """,
    re.VERBOSE | re.DOTALL,
)


def require_shallow(text: str, path: Path) -> None:
    depth = dots = 0
    for token in _TOKENS.finditer(text):
        if kind := token.lastgroup:
            depth = max(depth + (kind == "open") - (kind == "close"), 0)
            dots = dots + 1 if kind == "dot" else 0
        if depth > MAX_DEPTH or dots >= MAX_DEPTH:
            line = text.count("\n", 0, token.start()) + 1
            what = "brackets nest" if depth > MAX_DEPTH else "a dotted key nests"
            raise UsageError(f"{path}:{line}: {what} deeper than the limit of {MAX_DEPTH}")


def count_dots(text: str) -> int:
    """Those outside strings and comments."""
    return sum(token.lastgroup == "dot" for token in _TOKENS.finditer(text))


def comments_in(text: str) -> list[str]:
    return [token[0].rstrip() for token in _TOKENS.finditer(text) if token[0].startswith("#")]
