"""Edits the `cases` of a matrix, and leaves the rest of its text as it was.

tomlkit only puts a mark at each place, and the marks are then replaced as text. Its own edits drop
the comment beside a value, and take time in the square of a list's length.
"""

import re
import uuid
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import tomlkit
from tomlkit.items import AoT, Array, InlineTable, Table

from .nesting import comments_in
from .places import Keys

# One entry of `cases`.
Entry = str | Mapping[str, object]

_INDENT = "    "
_HEADER = r"""^[ \t]*\[[^\n=\#]*cases["']?[ \t]*\]\]?"""


class NewEntry(NamedTuple):
    """The same case in both forms, since the matrix's layout decides which one it takes."""

    text: str
    table: Mapping[str, object]
    comment: str


def append_entries(text: str, suite: str, entries: Sequence[NewEntry]) -> str:
    """The suite is created if it is new."""
    plain, mark = _with_plain_line_ends(text), uuid.uuid4().hex
    document = tomlkit.parse(plain)
    suites: Any = document.get("suites", {})
    if isinstance(suites, InlineTable):
        suites.setdefault(suite, tomlkit.inline_table())
    elif suite not in suites:
        # As text: tomlkit misplaces a new table among ones that are scattered over the file.
        header = f"[suites.{tomlkit.key(suite).as_string()}]"
        document = tomlkit.parse(f"{plain.rstrip()}\n\n{header}\n")
        suites = document["suites"]
    table = suites[suite]
    if not isinstance(table.get("cases"), Array | AoT):
        listed = tomlkit.array().multiline(True)
        listed.extend([table["cases"]] if "cases" in table else [])
        table["cases"] = listed
    if isinstance(listed := table["cases"], AoT):
        for entry in entries:
            item = tomlkit.item(dict(entry.table))
            listed.append(item.comment(_one_line(entry.comment)) if entry.comment else item)
        return _with_line_ends_of(text, document.as_string())
    listed.append(mark)
    before, _, after = document.as_string().partition(f'"{mark}"')
    return _with_line_ends_of(text, _with_lines(before, entries, after))


def _with_lines(before: str, entries: Sequence[NewEntry], after: str) -> str:
    """A list that is on one line stays so, if all that it gains is one entry."""
    head, _, indent = before.rpartition("\n")
    if indent.strip():
        if len(entries) == 1 and not entries[0].comment:
            return before + _value(entries[0].text) + after
        head, indent = before.rstrip(), _INDENT
    lines = [
        f"{indent}{_value(x.text)},{f'  # {_one_line(x.comment)}' if x.comment else ''}"
        for x in entries
    ]
    return "\n".join([head, *lines, re.sub(r"\A,?([ \t]*\n)?", "", after)])


def replace_entries(text: str, replacements: Mapping[Keys, Sequence[Entry]]) -> str:
    """Put any number of entries in the place of each of some. Every comment stays."""
    document, mark = tomlkit.parse(_with_plain_line_ends(text)), uuid.uuid4().hex
    places, new = [*replacements], [*replacements.values()]
    for number, (*parents, last) in enumerate(places):
        parent: Any = document
        for key in parents:
            parent = parent[key]
        if isinstance(parent[last], Table):
            parent[last][f"{mark}_{number}"] = 0
        else:
            parent[last] = f"{mark}-{number}"

    def for_value(found: re.Match[str]) -> str:
        number = int(found["number"])
        values = [*map(_value, new[number])]
        if isinstance(places[number][-1], int):
            return _in_list(found, values)
        alone = values[0] if len(values) == 1 else f"[{', '.join(values)}]"
        return found[0].replace(f'"{mark}-{number}"', alone)

    def for_table(found: re.Match[str]) -> str:
        tables, header = new[int(found["number"])], found["header"]
        if len(tables) > 1 and not header.endswith("]]"):
            header = f"[{header.strip()}]"
        comments = "".join(f"{comment}\n" for comment in comments_in(found[0]))
        bodies = (tomlkit.dumps(table) for table in tables if not isinstance(table, str))
        return comments + "\n".join(f"{header}\n{body}" for body in bodies)

    value = rf"""
        (?P<indent> ^[ \t]* )? "{mark}-(?P<number>\d+)"
        (?: (?P<gap> (?:\s|\#.*)*+ ) , )? (?P<space> [ \t]* ) (?P<end> \r?\n )?
    """
    table = rf"""
        (?P<header> {_HEADER} ) .*\n (?: (?! [ \t]*\[ ) .*\n )*?
        [ \t]* {mark}_(?P<number>\d+) .*\n?
    """
    edited = re.sub(value, for_value, document.as_string(), flags=re.VERBOSE | re.MULTILINE)
    edited = re.sub(table, for_table, edited, flags=re.VERBOSE | re.MULTILINE)
    return _with_line_ends_of(text, edited)


def _in_list(found: re.Match[str], values: Sequence[str]) -> str:
    """`found` is one element with its comma. A line that it had to itself goes with it."""
    indent, end = found["indent"] or "", found["end"] or ""
    starts_line = found["indent"] is not None
    if values:
        comma = "" if found["gap"] is None else f"{found['gap']},"
        joined = (f",\n{indent}" if starts_line else ", ").join(values)
        return f"{indent}{joined}{comma}{found['space']}{end}"
    gap = found["gap"] or ""
    return "" if starts_line and end and not gap.strip() else f"{indent}{gap}{end}"


def _value(entry: Entry) -> str:
    if isinstance(entry, str):
        return tomlkit.string(entry).as_string()
    table = tomlkit.inline_table()
    table.update(entry)
    return f"{{ {table.as_string()[1:-1]} }}"


def _one_line(comment: str) -> str:
    """A line break or a control character would end a comment."""
    return " ".join("".join(x if x.isprintable() else " " for x in comment).split())


def _is_crlf(text: str) -> bool:
    return 0 < text.count("\r\n") == text.count("\n")


def _with_plain_line_ends(text: str) -> str:
    return text.replace("\r\n", "\n") if _is_crlf(text) else text


def _with_line_ends_of(original: str, text: str) -> str:
    return text.replace("\n", "\r\n") if _is_crlf(original) else text
