"""Finds the line of a value in a TOML file, which no TOML parser keeps."""

import contextlib
import uuid
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import AoT, Item, Table

from .nesting import count_dots

Keys = tuple[str | int, ...]

# tomlkit needs seconds for more, and the keys alone still name the place.
_MAX_CHARACTERS = 200_000
# Its time grows with the square of the number of dotted keys.
_MAX_DOTS = 500


def describe_place(path: Path, text: str, keys: Keys) -> str:
    line = None
    # tomlkit cannot edit every layout that tomllib reads, and the keys still name the place.
    with contextlib.suppress(TOMLKitError, LookupError, TypeError, ValueError, StopIteration):
        if keys and len(text) < _MAX_CHARACTERS and count_dots(text) < _MAX_DOTS:
            line = _find_line(text, keys)
    dotted = "".join(f"[{x}]" if isinstance(x, int) else f".{repr(x)[1:-1]:.100}" for x in keys)
    return f"{path}{f':{line}' if line else ''}: {dotted.removeprefix('.')}"


def _find_line(text: str, keys: Keys) -> int | None:
    """Mark the value in a copy that keeps its layout, and look for the mark."""
    mark = uuid.uuid4().hex
    document = tomlkit.parse(text)
    item: Any = document
    for key in keys:
        # A single table stands for a list of one.
        if isinstance(key, str) or isinstance(item, list):
            parent, name, item = item, key, item[key]
    # These have no line of their own, but their first member has.
    while isinstance(item, AoT) or (isinstance(item, Table) and item.is_super_table()):
        item = item[0] if isinstance(item, AoT) else next(iter(item.values()))
    if isinstance(item, Table):
        item.comment(mark)
    elif isinstance(item, Item | bool):
        parent[name] = mark
    before, found, _ = document.as_string().partition(mark)
    return before.count("\n") + 1 if found else None
