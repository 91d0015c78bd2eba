"""Reads cases from a CSV file, as spreadsheets save it."""

import csv
import io
import itertools
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from ...core.dtypes import DTYPE_ALIASES, ELEMENT_TYPES
from ...core.errors import UsageError
from ...core.files import read_limited
from ...core.parameters import find_parameter
from ...matrix.adding import Candidate
from ...workloads import find_op
from ...workloads.cases import COUNT, NAME, expand_table, expand_text, parameters_of
from ...workloads.imported import escape

_MAX_BYTES = 16 << 20
_MAX_TITLE_LINES = 50
_DELIMITERS = ",;\t"
_HEADINGS = {"data_type": "dtype", "datatype": "dtype", "precision": "dtype", "calls": "count"}
# What a header holds at the least, for rows that name no op.
_IMPLIED_OPS = {"matmul": [{"m", "n", "k"}], "attention": [{"s", "d"}, {"sq", "sk", "d"}]}


def read_spreadsheet(path: Path, dtype: str | None) -> tuple[list[Candidate], list[str]]:
    """Also returns what it leaves out."""
    content = read_limited(path, _MAX_BYTES)
    # Sizes are ASCII in any code page, so a title or a note need not be readable.
    header, rows = _table(content.decode(json.detect_encoding(content), "replace"), path)
    candidates, used = list[Candidate](), {"op", "case", ""}
    for line, cells in rows:
        try:
            if any(cells[len(header) :]):
                raise UsageError(f"it has {len(cells)} cells, and the header {len(header)}")
            given = {name: cell for name, cell in zip(header, cells, strict=False) if name and cell}
            if " " in given.get("case", ""):
                # A report of ours, or a list of cases as they are typed.
                cases, used = expand_text(given["case"], path.parent), {*header}
            else:
                table = _parameters(given, header, dtype)
                cases, used = expand_table(table, path.parent), used | table.keys()
        except UsageError as error:
            raise UsageError(f"{path}:{line}: {error}") from None
        candidates += map(Candidate, cases)
    if not candidates:
        raise UsageError(f"{path} has no row below its header")
    filled = {name for _, cells in rows for name, cell in zip(header, cells, strict=False) if cell}
    return candidates, [f"the column {name}" for name in header if name in filled - used]


def _table(text: str, path: Path) -> tuple[list[str], list[tuple[int, list[str]]]]:
    """The header is the first line that names an op's sizes, or else the first that names an op."""
    for needs_sizes, delimiter in itertools.product((True, False), _DELIMITERS):
        rows = _rows(text, delimiter, path)
        for _, (line, cells) in zip(range(_MAX_TITLE_LINES), rows, strict=False):
            header = [re.sub(r"[\s-]+", "_", cell.lower()) for cell in cells]
            header = [_HEADINGS.get(name, name) for name in header]
            if _implied_op(header) if needs_sizes else {"op", "case"} & {*header}:
                below = [*rows]
                header = _by_content(header, [own for _, own in below])
                if twice := [name for name in header if name and header.count(name) > 1]:
                    raise UsageError(f"{path}:{line}: there are two columns for {twice[0]}")
                return header, below
    raise UsageError(f"{path} has no header that names M, N and K, or S and D, or an op")


def _by_content(header: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    """Beside the sizes, people head a column of their own labels Op, Case, Type or Layer too."""
    names = [*header]
    for index, name in enumerate(header if _implied_op(header) else ()):
        words = {row[index].lower().partition(" ")[0] for row in rows if index < len(row)}
        if name == "type" and words & {*ELEMENT_TYPES, *DTYPE_ALIASES} and "dtype" not in names:
            names[index] = "dtype"
        elif name in ("type", "layer") or (name in ("op", "case") and not any(map(_is_op, words))):
            names[index] = f"`{name}`" if "name" in names or name == "type" else "name"
    return names


def _is_op(word: str) -> bool:
    try:
        find_op(word)
    except UsageError:
        return False
    return True


def _rows(text: str, delimiter: str, path: Path) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield reader.line_num, cells
    except csv.Error as error:
        raise UsageError(f"{path}:{reader.line_num}: {error}") from None


def _implied_op(names: Sequence[str]) -> str | None:
    found = (op for op, sets in _IMPLIED_OPS.items() if any(x <= {*names} for x in sets))
    return next(found, None)


def _parameters(
    given: dict[str, str], header: Sequence[str], dtype: str | None
) -> dict[str, object]:
    op = given.get("op") or _implied_op([*given]) or _implied_op(header)
    if op is None:
        raise UsageError("it names no op")
    known, table = (*parameters_of(find_op(op)), NAME, COUNT), dict[str, object](op=op)
    for name, cell in {**({"dtype": dtype} if dtype else {}), **given}.items():
        try:
            parameter = find_parameter("parameter", name, known)
        except UsageError:
            continue
        if "\ufffd" in cell:
            raise UsageError(f"its {name} is not UTF-8; save the file as CSV UTF-8")
        table[name] = (
            escape(cell) if parameter is NAME else _plain(name, cell, parameter.takes_list)
        )
    return table


def _plain(name: str, cell: str, takes_list: bool) -> object:
    """A cell holds one value, so what parts its digits in threes is a thousands separator."""
    if takes_list:
        return re.split(r"[,;\s]+", cell.strip("[]"))
    if re.fullmatch(r"[1-9][0-9]{0,2}\.000", cell):
        raise UsageError(f"{name}={cell} may be {cell[:-4]} or {cell.replace('.', '')}")
    if re.fullmatch(r"[1-9][0-9]{0,2}([,.'\s][0-9]{3})+", cell) and name != "tolerance":
        return re.sub(r"\D", "", cell)
    return re.sub(r"(?<=[0-9])[.,]0+$", "", cell)
