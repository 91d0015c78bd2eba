"""Finds the line of a value in a TOML file, which no TOML parser keeps."""

import uuid
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.items import AoT, Item, Table

Keys = tuple[str | int, ...]

# tomlkit needs seconds for more, and the keys alone still name the place.
_MAX_CHARACTERS = 200_000


def describe_place(path: Path, text: str, keys: Keys) -> str:
    line = _find_line(text, keys) if keys and len(text) < _MAX_CHARACTERS else None
    dotted = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in keys)
    return f"{path}{f':{line}' if line else ''}: {dotted.removeprefix('.')}"


def _find_line(text: str, keys: Keys) -> int | None:
    """Mark the value in a copy that keeps its layout, and look for the mark."""
    mark = uuid.uuid4().hex
    document = tomlkit.parse(text)
    parent: Any = document
    for key in keys[:-1]:
        parent = parent[key]
    item = parent[keys[-1]]
    # These have no line of their own, but their first member has.
    while isinstance(item, AoT) or (isinstance(item, Table) and item.is_super_table()):
        item = item[0] if isinstance(item, AoT) else next(iter(item.values()))
    if isinstance(item, Table):
        item.comment(mark)
    elif isinstance(item, Item | bool):
        parent[keys[-1]] = mark
    before, found, _ = document.as_string().partition(mark)
    return before.count("\n") + 1 if found else None
